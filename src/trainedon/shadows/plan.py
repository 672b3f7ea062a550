"""Which rows are scored, which are trained on, and by which reference."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

FOLDS = 4


@dataclass(frozen=True)
class Plan:
    """The part that each row and origin plays. No model's output has any say in it."""

    proxy: np.ndarray  # (G,) True for a proxy origin, False for a queried one
    fold: np.ndarray  # (G,) what is learnt on proxy origins is applied to other folds
    scored: np.ndarray  # (N,) the target is scored on these rows
    fresh: np.ndarray  # (N,) the scored proxy rows that no reference trains on
    trained: np.ndarray  # (N,) the rows that a reference gets of each of its origins
    surplus: float  # those rows, over the fewest that an origin may have given the target


def make_plan(
    origin: np.ndarray,
    proxy: np.ndarray,
    most: int,
    rng: np.random.Generator,
    target_rows: int | None = None,
) -> Plan:
    """Plan for rows that are sorted by origin, and shuffled within each.

    A large proxy origin would sway a reference more than any origin swayed the target. So where
    `target_rows` is known, an origin gives only as many rows as the query suggests, or as half
    of the queried origins would need to make up the training set.
    """
    sizes = np.bincount(origin)
    place = np.arange(len(origin)) - (np.cumsum(sizes) - sizes)[origin]
    matched = _matched_sizes(sizes, proxy, rng)
    scored = np.minimum(matched, most)
    fresh = np.minimum(scored, sizes // 2) * proxy
    fold = np.zeros(len(sizes), dtype=int)
    for side in (proxy, ~proxy):
        fold[side] = rng.permutation(side.sum()) % FOLDS
    quota, asked = sizes, np.median(sizes[~proxy])
    if target_rows:
        enough = 2 * target_rows / sizes[~proxy].sum()
        quota = np.where(proxy, np.ceil(matched * max(enough, 1)), sizes)
        asked = min(asked, target_rows / (~proxy).sum())
    trained = (fresh[origin] <= place) & (place < (fresh + quota)[origin])
    surplus = max(float(np.median(np.bincount(origin, trained)[proxy]) / asked), 1)
    return Plan(proxy, fold, place < scored[origin], place < fresh[origin], trained, surplus)


def _matched_sizes(sizes: np.ndarray, proxy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows to score of each origin, so that both sides have one distribution of sizes.

    A score's spread depends on its number of rows, so only then can proxy origins stand for
    absent ones. Each origin is cut to the other side's size at its own quantile.
    """
    matched = sizes.copy()
    for side in (proxy, ~proxy):
        ranked = rng.permutation(np.flatnonzero(side))
        ranked = ranked[np.argsort(sizes[ranked], stable=True)]
        quantiles = (np.arange(len(ranked)) + 0.5) / len(ranked)
        others = np.quantile(sizes[~side], quantiles, method="inverted_cdf")
        matched[ranked] = np.minimum(sizes[ranked], others)
    return matched


def deal(pool: np.ndarray, hand: int, models: int, rng: np.random.Generator) -> np.ndarray:
    """(models, G) True where a model trains on an origin. Each gets `hand` of the `pool`.

    Origins are dealt like cards, with a new shuffle when none is left, so each is used equally
    often. With hands of at most half the pool, at least half the models (rounded down) miss each.
    """
    members = np.zeros((models, len(pool)), dtype=bool)
    if hand:
        hands_per_shuffle = int(pool.sum()) // hand
        for model in range(models):
            if (turn := model % hands_per_shuffle) == 0:
                deck = rng.permutation(np.flatnonzero(pool))
            members[model, deck[turn * hand : (turn + 1) * hand]] = True
    return members


def proxies_needed(alpha: float) -> int:
    """With fewer proxy origins than this, no p-value could be as small as alpha."""
    return max(math.ceil(round(1 / alpha, 9)) - 1, 4 * FOLDS)
