"""A few fixed inputs, whose answers show whether a model is steady and still the same model."""

from __future__ import annotations

from itertools import permutations

import numpy as np
from PIL import Image

from trainedon.models.encoder import Preparer, Query
from trainedon.models.masks import draw_masks, keyed_rng

QUERIES = 4
OTHER_ORDER = (1, 2, 0, 3)  # no reversal, rotation or sorting of a batch goes unseen in it
_TEXTS = [
    "The ferry left the harbour before dawn, and nobody on the quay saw it go.",
    "Add two cups of flour to the warm milk, then wait until the dough has risen.",
]


def probe_queries(preparer: Preparer, kind: str) -> list[Query]:
    """Two made-up items, each clean and masked. None of the user's data is in them."""
    rng = keyed_rng("probe")
    blobs = rng.integers(256, size=(2, 7, 7, 3), dtype=np.uint8)
    images = [Image.fromarray(blob).resize((64, 64), Image.Resampling.BILINEAR) for blob in blobs]
    return [
        Query(sample, hidden)
        for sample in preparer.prepare(_TEXTS if kind == "text" else images)
        for hidden in (np.zeros(len(sample.cells), bool), draw_masks(sample.cells, 1, 0.5, rng)[0])
    ]


def signature(answers: list[np.ndarray]) -> np.ndarray:
    """(QUERIES, D) one vector an answer."""
    return np.stack([np.atleast_2d(answer).mean(axis=0) for answer in answers])


def change(before: np.ndarray, after: np.ndarray) -> float:
    """How far the answers moved, as a share of how much they differ from input to input."""
    if before.shape != after.shape:
        return np.inf
    moved = np.sqrt(np.mean((after - before) ** 2, dtype=np.float64))
    return float(moved / (np.sqrt(before.var(axis=0, dtype=np.float64).mean()) + 1e-12))


def is_reordered(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether these are the same answers, given to other inputs."""
    nearest = min(change(before, after[list(order)]) for order in permutations(range(QUERIES)))
    return change(before, after) > max(4 * nearest, 0.05)
