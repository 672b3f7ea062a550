"""Is one set's wording clumsier? A suspect feels that far more than word counts show it.

Each word is reduced to its shape, which stands in for its part of speech: a short word is itself,
and a longer one its ending. Pairs of shapes can be learnt from a few hundred texts.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from trainedon.controls.ngrams import WordPairs, flatten
from trainedon.controls.text_features import is_long
from trainedon.models.text import WORD

FLOW, PLACING = "flow", "placing"
_TURNS = 4


def word_order(texts: np.ndarray, folds: np.ndarray, n_folds: int) -> pd.DataFrame:
    """A row for each text, from the counts that leave out its fold. Higher is clumsier.

    `flow` is how badly all words fit their neighbours. `placing` is how much worse the long words
    fit than they would in each other's places, so it is about zero once they are displaced.
    """
    records, rows = flatten(texts)
    shapes, places = records["shape"], np.flatnonzero(records["long"])
    pairs = WordPairs(shapes, rows, folds[rows], n_folds)

    def misfit(words: np.ndarray) -> np.ndarray:
        alone, left, right = pairs.chances(words, rows, folds[rows])
        total = np.bincount(rows, np.log(alone**2 / (left * right)), len(texts))
        return total / np.maximum(np.bincount(rows, minlength=len(texts)), 1)

    counts = np.bincount(rows[places], minlength=len(texts))[rows[places]]
    rank = np.arange(len(places)) - np.searchsorted(rows[places], rows[places])
    flow, displaced = misfit(shapes), []
    for turn in range(_TURNS):
        step = 1 + turn % np.maximum(counts - 1, 1)
        words = shapes.copy()
        words[places] = shapes[places[np.arange(len(places)) - rank + (rank + step) % counts]]
        displaced.append(misfit(words))
    return pd.DataFrame({FLOW: flow, PLACING: flow - np.mean(displaced, axis=0)})


def roughened(text: str) -> str:
    """The text with each long word in the place of the one before."""
    long = [word for word in WORD.findall(text) if is_long(word)]
    moved = iter(long[1:] + long[:1])
    return WORD.sub(lambda word: next(moved) if is_long(word[0]) else word[0], text)
