"""What the paper's three baselines share. None of them hides any part of an item."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from trainedon.errors import InputError
from trainedon.methods.base import Item, Items, Method, PaperTest
from trainedon.models.encoder import Query
from trainedon.models.suspect import Suspect
from trainedon.results.defaults import MAX_QUERIES
from trainedon.stats.paper import redraw_p_value


class Unmasked(Method):
    """A higher score means less like training data."""

    default_budget = MAX_QUERIES

    def masks(self, item: Item) -> np.ndarray:
        """Every part counts in the score, and so in the controls that go with it."""
        return (item.sample.cells >= 0)[None]


def require_images(suspect: Suspect, method: str) -> None:
    if suspect.kind != "image":
        raise InputError(
            f"--method {method} works on images only. For texts use auto, dov4mm or di4ssl."
        )


def ask_about(suspect: Suspect, images: Sequence[Image.Image]) -> list[np.ndarray]:
    """The model's answers for whole images that a method has made."""
    samples = suspect.encoder.preparer.prepare(images)
    return suspect.ask([Query(one, np.zeros(len(one.cells), dtype=bool)) for one in samples])


def unit_vectors(answers: Sequence[np.ndarray]) -> np.ndarray:
    """(N, D) each answer pooled, if it has a row a token, and scaled to length one."""
    vectors = np.stack([np.atleast_2d(one).mean(axis=0, dtype=float) for one in answers])
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)


def t_test(sides: Sequence[tuple[Items, np.ndarray]]) -> PaperTest:
    """One-sided, on each item's mean score: do the private items score higher?"""
    return PaperTest(redraw_p_value(*(scores.mean(axis=1) for _, scores in sides)))
