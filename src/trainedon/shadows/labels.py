"""A table's cells as a model's labels and features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trainedon.data.cells import label_text
from trainedon.errors import InputError
from trainedon.models.hub import list_names
from trainedon.shadows.learner import Learner

_TRUTH = {"true": 1.0, "false": 0.0}
_GAPS = ("na", "n/a", "#n/a", "null", "none", "missing", "unknown", "-", "?", ".")
_MOST_CLASSES, _LONGEST_CLASS, _FEWEST_OF_A_CLASS = 20, 30, 10


def encode_labels(learner: Learner, labels: Sequence[str]) -> np.ndarray:
    """Class numbers (N,), or values (N, 1)."""
    codes, distinct = pd.factorize(np.asarray(labels, dtype=object))
    if learner.classes is None:
        values = np.array([_number(text) for text in distinct], dtype=np.float32)
        if not (finite := np.isfinite(values)).all():
            raise InputError(
                f"The model predicts a number, but {_shown(distinct, codes, ~finite)} are none. "
                "Name the right column with --label, and write numbers with a decimal point."
            )
        return values[codes, None]
    names = [label_text(name) for name in learner.classes]
    known: dict[str | float, int] = {n: n for n in range(len(names))} if learner.numbered else {}
    known |= {_number(name): index for index, name in enumerate(names)}
    known |= {name: index for index, name in enumerate(names)}
    numbers = np.array([known.get(text, known.get(_number(text), -1)) for text in distinct])
    if (numbers < 0).any():
        raise InputError(
            f"The model does not know {_shown(distinct, codes, numbers < 0)}. "
            f"Its classes are {list_names(names, 20)}. Name the right column with --label, or "
            "for a torch module list its classes in order with --classes."
        )
    return numbers[codes]


def _shown(distinct: np.ndarray, codes: np.ndarray, wrong: np.ndarray) -> str:
    """The wrong labels by name, but only if they are a few classes and not some rows' content."""
    counts = np.bincount(codes)[wrong]
    short = all(len(name) <= _LONGEST_CLASS for name in distinct[wrong])
    if short and len(distinct) <= _MOST_CLASSES and counts.min() >= _FEWEST_OF_A_CLASS:
        return f"the labels {list_names(distinct[wrong].tolist(), _MOST_CLASSES)}"
    return f"the labels of {counts.sum():,} rows"


def typed_column(cells: pd.Series) -> pd.Series:
    """Numbers as numbers, however the file stored them; anything else as it is."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    if isinstance(next(iter(cells.dropna()), None), np.ndarray | list):
        return cells
    codes, distinct = pd.factorize(cells)
    numbers = np.array([*(_number(str(cell)) for cell in distinct), np.nan])  # a gap is code -1
    wrong = [
        cell
        for cell, number in zip(distinct, numbers, strict=False)
        if np.isnan(number) and str(cell).strip().lower() not in ("nan", "")
    ]
    if not wrong:
        return pd.Series(numbers[codes], index=cells.index)
    if 2 * len(wrong) < len(distinct):
        word = next((repr(cell) for cell in wrong if str(cell).lower() in _GAPS), "other text")
        raise InputError(
            f"The column {cells.name!r} holds numbers, but also {word}, first in row "
            f"{(cells == wrong[0]).argmax() + 1:,} (counting the query's rows, then the proxy's). "
            "Leave a cell empty where its value is missing, and write numbers with a decimal point."
        )
    return cells.where(cells.notna(), np.nan)


def _number(text: str) -> float:
    """NaN, which equals nothing, if the text is no number."""
    try:
        return float(_TRUTH.get(text.strip().lower(), text))
    except ValueError:
        return float("nan")
