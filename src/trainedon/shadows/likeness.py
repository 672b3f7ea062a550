"""Can the proxy origins stand for absent queried ones? Every status assumes so.

The two tables are compared on their rows and on references that saw neither origin. The target
has no say, since it is meant to treat present origins differently.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from trainedon.results.common import Check
from trainedon.shadows.references import Audit
from trainedon.shadows.vectors import as_vectors, standardised

LIKENESS = "likeness"
_LEVEL = 0.002
_LEVEL_IN_DOUBT = 0.02  # where another check has found something amiss on the proxy
_SHUFFLES = 2000
_MOST_ORIGINS, _MOST_ROWS = 500, 100  # compared of each table, and of each origin
_CLASSES = 8  # more share their columns


def likeness(audit: Audit, hardness: np.ndarray, in_doubt: bool) -> Check:
    """A permutation test, exact if origins were dealt to the tables at random.

    `hardness` is each origin's error under references that never saw it.
    """
    rng, proxy, origin = np.random.default_rng(0), audit.plan.proxy, audit.scored.origin
    sides = [rng.permutation(np.flatnonzero(side))[:_MOST_ORIGINS] for side in (proxy, ~proxy)]
    chosen = np.sort(np.concatenate(sides))
    place = np.arange(len(origin)) - np.searchsorted(origin, origin)
    rows = audit.scored.take(np.isin(origin, chosen) & (place < _MOST_ROWS))
    traits = [*_traits(as_vectors(rows), rows.labels, np.searchsorted(chosen, rows.origin))]
    traits.append(("how hard their rows are to predict", hardness[chosen, None]))

    dealt = np.vstack([proxy[chosen], rng.permuted(np.tile(proxy[chosen], (_SHUFFLES, 1)), axis=1)])
    gaps = np.column_stack(
        [np.linalg.norm(dealt.astype(np.float32) @ _whitened(trait), axis=1) for _, trait in traits]
    )
    gaps = standardised(gaps)
    p_value = float(np.mean(gaps.max(1) >= gaps[0].max()))
    if p_value > (_LEVEL_IN_DOUBT if in_doubt else _LEVEL):
        return Check(LIKENESS, True, p_value, "The proxy origins are like the queried ones.")
    detail = (
        f"The proxy origins differ from the queried ones in {traits[gaps[0].argmax()][0]} "
        f"(p = {p_value:.2g}), so a score may reflect that and not training. No origin is called "
        "present or missing. Take the proxy from the same source and period as the query, and "
        "prepare both alike."
    )
    return Check(LIKENESS, False, p_value, detail)


def _traits(
    vectors: np.ndarray, labels: np.ndarray, origin: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Ways in which origins differ, each (G, D). Rows are sorted by `origin`."""
    sizes = np.bincount(origin)
    mean = sparse.csr_array((1 / sizes[origin], (origin, np.arange(len(origin)))))
    vectors = np.clip(vectors, -4, 4)
    yield "their features", mean @ vectors
    yield "the spread of their features", mean @ np.abs(vectors)
    if labels.ndim == 1:
        weights = np.equal.outer(labels % _CLASSES, np.unique(labels % _CLASSES)).astype(np.float32)
    elif labels.dtype.kind == "f":
        weights = np.clip(standardised(labels), -4, 4)
    else:  # a text's own tokens
        weights = standardised((labels >= 0).sum(1, keepdims=True))
    yield "their labels" if labels.ndim == 1 else "their labels or lengths", mean @ weights
    joint = np.hstack([mean @ (vectors * weight[:, None]) for weight in weights.T])
    yield "how features go with labels", joint
    yield "how far one stands from the next", np.linalg.norm(joint - joint.mean(0), axis=1)[:, None]
    nearest = []
    for own in np.split(vectors, np.cumsum(sizes)[:-1]):
        nearest.append(np.sort(cdist(own, own), axis=1)[:, 1].mean())
    yield "how nearly their rows repeat each other", np.array(nearest)[:, None]


def _whitened(trait: np.ndarray) -> np.ndarray:
    """Centred and partly decorrelated, so that columns which move together count once."""
    directions, spreads, _ = np.linalg.svd(standardised(trait), full_matrices=False)
    return directions * spreads / np.sqrt(spreads**2 + np.mean(spreads**2) + 1e-30)
