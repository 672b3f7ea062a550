"""Rows of any kind as short vectors, so that they can be compared without a model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

from trainedon.data.similar_images import thumbnail
from trainedon.shadows.learner import Rows

WIDTH = 64  # anything wider is projected to this
_BLOCK = 1 << 22  # numbers converted at once


def as_vectors(rows: Rows) -> np.ndarray:
    """(N, at most WIDTH) float32, with columns of about unit spread. Equal rows stay equal."""
    inputs = rows.inputs
    if sparse.issparse(inputs):
        return standardised(_projected(inputs))
    if (texts := as_texts(rows)) is not None:
        words = HashingVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), n_features=1 << 18)
        return standardised(_projected(words.transform(texts)))
    if isinstance(np.asarray(inputs[:1]).flat[0], Image.Image):
        inputs = np.stack([np.frombuffer(thumbnail(image), np.uint8) for image in inputs])
    elif isinstance(inputs, pd.DataFrame) or inputs.dtype.kind in "OU":
        columns = [_numbers(cells) for _, cells in pd.DataFrame(inputs).infer_objects().items()]
        inputs = standardised(np.column_stack(columns))
    inputs = inputs.reshape(len(rows), -1)
    return standardised(inputs if inputs.shape[1] <= WIDTH else _projected(inputs))


def as_texts(rows: Rows) -> np.ndarray | None:
    """(N,) the inputs, if each is one text."""
    if sparse.issparse(rows.inputs) or np.size(rows.inputs) != len(rows):
        return None
    cells = np.asarray(rows.inputs, dtype=object).ravel()
    return cells if all(isinstance(cell, str) for cell in cells) else None


def standardised(columns: np.ndarray) -> np.ndarray:
    """A gap becomes an outlying value of its own."""
    values = np.ma.masked_invalid(columns.astype(np.float32)).astype(float)
    return ((values - values.mean(0)) / (values.std(0) + 1e-30)).filled(-3).astype(np.float32)


def _numbers(cells: pd.Series) -> np.ndarray:
    """Each category gets an arbitrary number."""
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(np.float32, na_value=np.nan)
    return pd.util.hash_array(cells.map(str).to_numpy(object)) / 2.0**64


def _projected(values: Any) -> np.ndarray:
    """Each column is added to one of WIDTH, with a random sign. That roughly keeps distances."""
    count, rng = values.shape[1], np.random.default_rng(0)
    places = np.arange(count), rng.permutation(count) % WIDTH
    fold = sparse.csr_array((rng.choice([-1.0, 1.0], count), places), shape=(count, WIDTH))
    if sparse.issparse(values):
        return (values @ fold).toarray()
    blocks = np.array_split(values, values.size // _BLOCK + 1)
    return np.concatenate([np.nan_to_num(block, posinf=0, neginf=0) @ fold for block in blocks])
