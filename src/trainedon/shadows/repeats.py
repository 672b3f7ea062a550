"""Rows that repeat others, exactly or nearly.

A repeat is no new evidence. Within an origin, it has a reference scored on a row that it trained
on, so that present origins seem easy to find. Across origins, it lends one the other's status.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from trainedon.data import similar_texts
from trainedon.shadows.learner import Rows
from trainedon.shadows.vectors import as_texts, standardised

_COMMON = 4  # repeats are natural if most rows turn up at this many origins
_SAMPLE, _FEWEST_PAIRS, _NEIGHBOURS = 400, 20, 8
_NEAREST, _FARTHEST = 0.01, 0.2  # limits on a near repeat, as shares of the usual distance
_APART = 1e4  # a distance that no two standardised rows reach


@dataclass(frozen=True)
class Repeats:
    within: np.ndarray  # (N,) the row repeats an earlier one of its origin
    across: np.ndarray  # (N,) another origin holds it too
    natural: bool  # rows are too coarse to tell a copy from a coincidence, so repeats stay


def find_repeats(rows: Rows, vectors: np.ndarray, proxy: np.ndarray, min_rows: int) -> Repeats:
    """`proxy` marks origins. Rows are sorted by origin."""
    origin, points = rows.origin, vectors
    if rows.labels.ndim == 1 or rows.labels.dtype.kind == "f":  # not a text's own tokens
        points = np.column_stack([vectors, standardised(rows.labels)])
    classes = rows.labels if rows.labels.ndim == 1 else np.zeros_like(origin)
    table = pd.DataFrame({"origin": origin, "cluster": _clusters(rows, points, classes)})
    copies = table.groupby(["origin", "cluster"]).cluster
    turn, count = copies.cumcount().to_numpy(), copies.transform("size").to_numpy()
    first, cluster = turn == 0, table.cluster.to_numpy()
    holders, queried = (np.bincount(cluster, w)[cluster] for w in (first, first & ~proxy[origin]))
    if first.all() and holders.max() == 1:
        return Repeats(~first, ~first, False)
    close, elsewhere = _near_misses(points[first], origin[first])
    common = np.median(holders[first]) >= _COMMON
    few = np.median(np.bincount(origin, first)) < min_rows
    if not first.all() and (common or few or 2 * close > np.mean(count[first] > 1)):
        # Even so, a table's every row does not come twice or thrice by chance.
        in_proxy = proxy[origin]
        times = np.where(in_proxy, np.gcd.reduce(count[in_proxy]), np.gcd.reduce(count[~in_proxy]))
        return Repeats(turn % times > 0, np.zeros_like(first), True)
    across = (holders > 1) & (not common and 2 * elsewhere <= np.mean(holders[first] > 1))
    # Where the proxy has copied nearly all of a queried origin, only the proxy's copies go.
    emptied = ~proxy & (np.bincount(origin, first & ~across) < min_rows)
    return Repeats(~first, across & ~(emptied[origin] & (queried == 1)), False)


def _near_misses(points: np.ndarray, origin: np.ndarray) -> tuple[float, float]:
    """How many rows of its own origin, and of others, differ from a row in just a column or two.

    Rows that coincide by chance, as yes-or-no answers do, miss narrowly about as often.
    """
    most = 1 if points.shape[1] < 5 else 2  # one category can take two columns
    counts = []
    for row, shares in _sampled(points, "hamming"):
        narrow = (shares > 0) & (shares * points.shape[1] < most + 0.5)
        counts.append(np.bincount(origin[narrow] != origin[row], minlength=2))
    return tuple(np.mean(counts, axis=0))


def _sampled(points: np.ndarray, metric: str) -> Iterator[tuple[int, np.ndarray]]:
    """Some rows, each with its distance to every row."""
    sample = np.random.default_rng(0).permutation(len(points))[:_SAMPLE]
    for block in np.array_split(sample, len(sample) * len(points) // 10**6 + 1):
        yield from zip(block, cdist(points[block], points, metric), strict=True)


def _clusters(rows: Rows, points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(N,) a label that a row shares with its repeats."""
    origin = rows.origin
    content = pd.DataFrame(points)
    everywhere: list[np.ndarray] = []
    if (texts := as_texts(rows)) is not None:
        content["text"] = texts  # short ones can share a vector
        everywhere += similar_texts.near_pairs([_sketches(texts)], np.arange(len(texts)))
    hashes = pd.util.hash_pandas_object(content, index=False)
    _, firsts, exact = np.unique(hashes, return_index=True, return_inverse=True)
    everywhere.append(np.stack([np.arange(len(exact)), firsts[exact]]))
    distinct = np.unique(exact * (origin.max() + 1) + origin, return_index=True)[1]
    near, far = _radii(points[distinct], origin[distinct], classes[distinct])
    nearby = _pairs(np.column_stack([points, _APART * origin]), distinct, near)
    return _joined(len(exact), [*everywhere, nearby, _pairs(points, distinct, far)])


def _sketches(texts: np.ndarray) -> np.ndarray:
    blocks = np.array_split(texts, len(texts) // 2000 + 1)
    return np.concatenate([similar_texts.sketch(block.tolist()) for block in blocks])


def _radii(points: np.ndarray, origin: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
    """How close a near repeat is within an origin, and across origins; 0 where there are none."""
    usual = float(np.median(pdist(points[:: len(points) // _SAMPLE + 1])))
    within, across = [], []
    for row, distances in _sampled(points, "euclidean"):
        own, apart = origin == origin[row], distances > 0
        within.append(distances[own & apart & (classes == classes[row])])
        others = distances[~own & apart & (distances <= 2 * _FARTHEST * usual)]
        across.append(np.sort(others)[: 4 * _COMMON])
    near, far = np.concatenate(within), np.concatenate(across)
    # Rows that are alike because they share their origin and class are no repeats.
    limit = np.clip(np.median(near) / 2, _NEAREST * usual, _FARTHEST * usual) if len(near) else 0
    radius = _radius(far, _FARTHEST * usual)
    return _radius(near, limit), radius * ((far <= radius).sum() < _COMMON * len(across))


def _radius(distances: np.ndarray, limit: float) -> float:
    """The largest radius up to `limit` that a gap follows, or 0.

    Even along a line, twice the radius holds twice as many unrelated pairs. Only repeats crowd
    within one radius and leave the next nearly empty.
    """
    radii = limit * 0.8 ** np.arange(60)
    inside, twice = np.searchsorted(np.sort(distances), [radii, 2 * radii], side="right")
    return float(radii[(inside >= _FEWEST_PAIRS) & (twice <= 1.25 * inside)].max(initial=0))


def _pairs(points: np.ndarray, among: np.ndarray, radius: float) -> np.ndarray:
    """(2, P) each of the rows `among`, with its nearest few within `radius`."""
    if not radius:
        return np.empty((2, 0), int)
    found = KDTree(points[among]).query(points[among], _NEIGHBOURS, distance_upper_bound=radius)[1]
    row, place = np.nonzero(found < len(among))
    return among[np.stack([row, found[row, place]])]


def _joined(count: int, pairs: Iterable[np.ndarray]) -> np.ndarray:
    ends = np.hstack(list(pairs))
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
