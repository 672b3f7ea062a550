"""Do many vectors point one way?"""

from __future__ import annotations

import numpy as np

_FLIPS = 3_999


def common_direction(
    moves: np.ndarray, rng: np.random.Generator, *, upward: bool = False
) -> tuple[float, float]:
    """The share of `moves` (N, D) that point the way of the others' sum, and a p-value.

    With `upward`, D is 1 and the way is given. The p-value is exact if each move is as likely as
    its opposite. Lengths play no part, and a move of zero points no way.
    """
    ways = moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-300)
    cosines = ways @ ways.T
    np.fill_diagonal(cosines, 0)
    signs = np.where(rng.bit_generator.random_raw((_FLIPS, len(ways))) & 1, 1.0, -1.0)
    as_aligned = ((signs @ cosines) * signs).sum(axis=1) >= cosines.sum() - 1e-9
    along = ways[:, 0] if upward else cosines.sum(axis=1)
    return float(np.mean(along > 0)), float((1 + as_aligned.sum()) / (1 + _FLIPS))
