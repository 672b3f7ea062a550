"""Exact tests of whether published units score lower than private ones.

Shuffles use a generator's raw bits, the only stream that NumPy keeps the same in every release, so
that a stored p-value can be recomputed years later.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_ENOUGH = 25  # shuffles at least as extreme as the data, after which the p-value is known
_BLOCK = 1 << 21  # array entries shuffled at once


@dataclass(frozen=True)
class Gap:
    """How much lower the published units score, in standard deviations of a unit's score."""

    effect: float
    error: float  # its standard error
    freedom: float  # degrees of freedom of that error
    spread: float = 1.0  # that standard deviation, in the scores' own units


def two_sample_gap(scores: np.ndarray, published: np.ndarray, strata: np.ndarray) -> Gap:
    """The difference of means within strata, with an error that allows unequal variances."""
    side = _centred(np.where(published, 0.0, 1.0), strata)  # (N,)
    values = _centred(scores, strata)
    weight = side @ side
    if weight == 0:
        return Gap(0.0, np.inf, 1)
    difference = side @ values / weight
    residuals = values - difference * side
    freedom = max(len(values) - len(np.unique(strata)) - 1, 1)
    spread = _floored(np.sqrt(residuals @ residuals / freedom), difference)
    error = np.sqrt(side**2 @ residuals**2 * len(values) / freedom) / weight
    smaller = min(published.sum(), (~published).sum())
    freedom = max(min(freedom, smaller - 1), 1)
    return Gap(float(difference / spread), float(error / spread), freedom, float(spread))


def paired_gap(differences: np.ndarray) -> Gap:
    """The same for private minus published twins, in standard deviations of those differences."""
    mean, count = differences.mean(), len(differences)
    return Gap(float(mean / _floored(differences.std(ddof=1), mean)), count**-0.5, count - 1)


def permutation_p_value(
    scores: np.ndarray,
    published: np.ndarray,
    strata: np.ndarray,
    *,
    two_sided: bool,
    smallest: float,
    rng: np.random.Generator,
) -> float:
    """Test a studentised difference of means by shuffling the labels within strata.

    Exact if the labels are exchangeable within strata, whatever the scores' distribution.
    `smallest` is the level that the p-value will be compared with.
    """
    order = np.argsort(strata, kind="stable")
    values, labels = _centred(scores, strata)[order], published[order].astype(np.float64)
    blocks = np.split(labels, np.flatnonzero(np.diff(strata[order])) + 1)
    moments = np.stack([values, values**2], axis=1)  # (N, 2)
    n_published, n_private = labels.sum(), len(labels) - labels.sum()

    def statistic(chosen: np.ndarray) -> np.ndarray:  # (B, N) 1 = published -> (B,)
        sums = chosen @ moments
        ours, theirs = sums / n_published, (moments.sum(axis=0) - sums) / n_private
        variance = (ours[:, 1] - ours[:, 0] ** 2) / n_published
        variance += (theirs[:, 1] - theirs[:, 0] ** 2) / n_private
        return (theirs[:, 0] - ours[:, 0]) / np.sqrt(np.maximum(variance, 1e-300))

    def shuffled(count: int) -> np.ndarray:
        parts = [_subsets(len(block), int(block.sum()), count, rng) for block in blocks]
        return statistic(np.hstack(parts, dtype=np.float64))

    return _monte_carlo(statistic(labels[None])[0], shuffled, len(labels), two_sided, smallest)


def sign_flip_p_value(
    differences: np.ndarray, *, two_sided: bool, smallest: float, rng: np.random.Generator
) -> float:
    """Test private minus published twins by tossing each unit's coin again."""
    values = differences / (np.linalg.norm(differences) or 1.0)

    def flipped(count: int) -> np.ndarray:
        return np.where(rng.bit_generator.random_raw((count, len(values))) & 1, 1.0, -1.0) @ values

    return _monte_carlo(values.sum(), flipped, len(values), two_sided, smallest)


def _subsets(total: int, chosen: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, total) bool, with `chosen` random entries of each row set."""
    if chosen == total:
        return np.ones((count, total), dtype=bool)
    keys = rng.bit_generator.random_raw((count, total))
    return keys < np.partition(keys, chosen, axis=1)[:, chosen, None]


def _monte_carlo(
    observed: float, draw: Callable[[int], np.ndarray], width: int, two_sided: bool, smallest: float
) -> float:
    """Besag and Clifford's (1991) sequential p-value: valid, never zero, and quick when large."""
    fold = np.abs if two_sided else np.asarray
    bar = fold(observed) - 1e-9 * (1 + abs(observed))  # ties count against the finding
    most = int(np.ceil(_ENOUGH / smallest))
    drawn = hits = 0
    while drawn < most:
        count = min(max(drawn, 4 * _ENOUGH), max(_BLOCK // width, 1), most - drawn)
        extreme = np.flatnonzero(fold(draw(count)) >= bar)
        if hits + len(extreme) >= _ENOUGH:
            return float(_ENOUGH / (drawn + extreme[_ENOUGH - hits - 1] + 1))
        drawn, hits = drawn + count, hits + len(extreme)
    return (hits + 1) / (most + 1)


def _centred(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    _, index, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    return values - (np.bincount(index, values) / sizes)[index]


def _floored(spread: float, difference: float) -> float:
    """Keep an effect finite when the scores within each set are all equal."""
    return max(spread, abs(difference) / 1e3) or 1.0
