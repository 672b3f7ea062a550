"""Whether vectors point one way."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainedon.stats.direction import common_direction


def test_false_alarms_are_at_their_level_and_a_shared_direction_is_found():
    rng = np.random.default_rng(0)
    scales = rng.exponential(size=20)
    null = [common_direction(scales * rng.standard_t(3, (24, 20)), rng)[1] for _ in range(300)]
    assert 0.02 <= np.mean(np.array(null) <= 0.05) <= 0.08
    for _ in range(20):
        share, p_value = common_direction(0.6 + rng.normal(size=(32, 20)), rng)
        assert share >= 0.9 and p_value <= 0.001


@given(st.integers(1, 12), st.integers(1, 5), st.integers(0, 99))
def test_lengths_play_no_part_and_zeros_point_no_way(count, width, seed):
    def measured(moves):
        return common_direction(moves, np.random.default_rng(0))

    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(count, width))
    assert measured(moves) == measured(moves * 2.0 ** rng.integers(-9, 9, (count, 1)))
    assert measured(0 * moves) == (0, 1)


def test_a_given_way_must_be_followed():
    assert common_direction(-np.ones((30, 1)), np.random.default_rng(0), upward=True)[0] == 0
