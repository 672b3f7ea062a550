import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from trainedon.stats import ranks

scores = st.lists(st.integers(-5, 5), min_size=1, max_size=20).map(np.array)


@given(scores, scores)
def test_p_values_count_the_null_scores_that_are_as_high(values, null):
    counted = [(1 + (null >= value).sum()) / (1 + len(null)) for value in values]
    assert ranks.rank_p_values(values, null) == pytest.approx(counted)


@given(scores, scores)
def test_auc_agrees_with_scikit_learn(higher, lower):
    labels = [1] * len(higher) + [0] * len(lower)
    assert ranks.auc(higher, lower) == pytest.approx(roc_auc_score(labels, [*higher, *lower]))


def test_nan_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        ranks.rank_p_values(np.array([np.nan]), np.zeros(30))


def test_hundreds_of_absent_origins_rarely_give_any_discovery():
    rng = np.random.default_rng(0)
    runs = [ranks.rank_p_values(rng.normal(size=300), rng.normal(size=5000)) for _ in range(200)]
    assert np.mean([ranks.discoveries(p, 0.05).any() for p in runs]) < 0.08


def test_an_origin_that_both_tests_reject_is_unsure():
    found = ranks.statuses(np.array([0.001, 1, 0.001, 1]), np.array([1, 0.001, 0.001, 1]), 0.05)
    assert found.tolist() == ["present", "missing", "unsure", "unsure"]


def test_a_rehearsal_is_made_as_noisy_as_the_target_and_no_stronger_than_the_facts():
    rng = np.random.default_rng(0)
    members, strangers, null = rng.normal([[6], [0], [1]], [[1], [1], [2]], (3, 4000))
    none, found = np.array([]), np.full(5, 3.0)
    present = ranks.transfer(members, strangers, null, none, 1.0)
    assert (present.mean(), present.std()) == pytest.approx((7, 2), abs=0.15)
    assert ranks.transfer(members, strangers, null, none, 0.5).mean() == pytest.approx(4, abs=0.15)
    assert ranks.transfer(members, strangers, null, found, 1.0).mean() == pytest.approx(3)


@pytest.mark.parametrize(
    ("lead", "present", "expected"),
    [(4, 100, [1, 1]), (2, 100, [0.5, 0.5]), (0.5, 200, [0.125, 0.125]), (4, 0, [0, 1])],
)
def test_a_lead_is_what_the_scores_show_or_else_what_is_trusted(lead, present, expected):
    null, rehearsed, scores = norm.ppf((np.arange(200) + 0.5) / 200) + np.array([[0], [4], [0]])
    scores[np.random.default_rng(0).permutation(200)[:present]] += lead
    found = ranks.supported_leads(scores, null, rehearsed, np.array([0, 1]))
    assert found == pytest.approx(expected, abs=0.08)
