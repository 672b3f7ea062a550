"""Do the two sets differ, whatever the suspect was trained on?"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from trainedon import controls, progress
from trainedon.controls.telling_words import telling_words
from trainedon.controls.word_order import PLACING
from trainedon.data.pool import Pool
from trainedon.models.masks import keyed_rng
from trainedon.results.verify import Controls, WordOrder
from trainedon.stats.adjust import unit_means
from trainedon.stats.permutation import Gap, permutation_p_value, two_sample_gap

_CONTROLLED = 5_000  # items a side that the controls look at
# Wrong words in right places move a model further than they move any of the word order measures:
# a standard deviation on those counts as so many times the displacing of all long words.
_SUBTLER = 4
_PROSE = 0.8  # standard deviations by which displacing all long words moves the placing of prose


def controlled_entries(pool: Pool) -> np.ndarray:
    sizes = np.bincount(pool.units)
    return pool.entries(*(side[sizes[side].cumsum() <= _CONTROLLED] for side in pool.sides))


def control(
    pool: Pool, seed: int, *, with_order: bool = True
) -> tuple[controls.Reference, Controls | None]:
    """The built-in reference and what the controls find. Twins need no controls."""
    entries = controlled_entries(pool)
    with progress.task("Running the controls"):
        description = controls.describe(pool.kind, pool.load, entries, pool.storage(entries))
        reference = controls.builtin_reference(description, pool.units[entries])
        if pool.paired:
            return reference, None
        labels = pool.published[entries], pool.units[entries], pool.strata[entries]
        order = reference.word_order() if with_order else None
        rng = keyed_rng(seed, "controls")
        found = run_controls(description, reference.difficulty, order, *labels, rng)
        if found.differing and pool.kind == "text":
            words = telling_words([*map(str, pool.load(entries))], *labels)
            found = replace(found, differing=words + found.differing)
        return reference, found


def run_controls(
    description: controls.Description,
    difficulty: np.ndarray,
    order: pd.DataFrame | None,
    published: np.ndarray,
    units: np.ndarray,
    strata: np.ndarray,
    rng: np.random.Generator,
) -> Controls:
    """Do the sets differ to a blind classifier, to the built-in reference, or in word order?"""

    def compared(values: np.ndarray, smallest: float) -> tuple[Gap, float]:
        means, rows = unit_means(values, units)
        labels = published[rows], strata[rows]
        p_value = permutation_p_value(means, *labels, two_sided=True, smallest=smallest, rng=rng)
        return two_sample_gap(means, *labels), p_value

    blind = controls.blind_test(description, published, units, strata, rng)
    gap, p_value = compared(difficulty, 0.005)
    found = Controls(blind.auc, blind.p_value, blind.differing, gap.effect, gap.error, p_value)
    if order is None:
        return found
    tests = {name: compared(order[name].to_numpy(), 0.001) for name in order}
    clearest, p_value = min(tests.values(), key=lambda test: test[1])
    gaps = {name: gap for name, (gap, _) in tests.items()}
    middle = order[PLACING].groupby(published).mean().mean()
    p_value = min(p_value * len(tests), 1.0)
    return replace(found, order=WordOrder(clearest.effect, p_value, *_unseen(gaps, middle)))


def _unseen(gaps: dict[str, Gap], middle: float) -> tuple[float, float]:
    """A `WordOrder`'s `displaced` and `spoilt`. `middle` lies between the sets' mean placings."""
    most = abs(gaps[PLACING].effect) + 2 * gaps[PLACING].error
    whole = -middle / gaps[PLACING].spread  # the gap, were all long words displaced
    subtler = _SUBTLER * max(abs(gap.effect) for gap in gaps.values())
    displaced = max(most / whole if whole > 0 else 1.0, subtler)
    spoilt = max(most / max(whole + most / 2, _PROSE), subtler / 2)
    return float(min(displaced, 1.0)), float(min(spoilt, 1.0))
