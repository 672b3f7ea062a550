"""The built-in reference: how hard an item is for a small model that never saw it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from trainedon.controls.description import Description
from trainedon.controls.inpainter import Inpainter
from trainedon.controls.ngrams import NGrams
from trainedon.controls.word_order import word_order
from trainedon.data.items import Content

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Reference:
    """A model fitted once for each fold of units, on the other folds, blind to the sets."""

    _model: NGrams | Inpainter
    _digests: np.ndarray
    _folds: np.ndarray

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """A row for each described item: `difficulty`, then the parts that it is made of.

        A regression on all columns predicts a given model's loss better than `difficulty` alone.
        """
        return self._model.score(self._digests, self._folds, None)

    @property
    def difficulty(self) -> np.ndarray:
        """(N,) for the described items; higher is harder."""
        return self.covariates["difficulty"].to_numpy()

    def word_order(self) -> pd.DataFrame | None:
        """How clumsy each described text is. Images have no such measure."""
        is_text = isinstance(self._model, NGrams)
        return word_order(self._digests, self._folds, FOLDS) if is_text else None

    def of(
        self,
        contents: Sequence[Content],
        units: np.ndarray,
        hidden: Sequence[np.ndarray] | None = None,
    ) -> pd.DataFrame:
        """`covariates` for any items, described or not, with units numbered as in the fit.

        `hidden` says for each item how much each part counts in the suspect's score, such as how
        often it was hidden: (words,) for a text, or (rows, columns) of patches for an image.
        """
        return self._model.score(self._model.digest(contents), _folds(units), hidden)


def builtin_reference(description: Description, units: np.ndarray) -> Reference:
    """Fit on the described items, both sets pooled. `units` numbers each row's unit."""
    folds = _folds(units)
    model = NGrams if description.kind == "text" else Inpainter
    return Reference(model(description.digests, folds, FOLDS), description.digests, folds)


def _folds(units: np.ndarray) -> np.ndarray:
    return np.asarray(units, dtype=np.int64) % FOLDS
