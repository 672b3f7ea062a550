"""Is one set's wording clumsier? A suspect feels that far more than word counts show it.

Each word is reduced to its shape, which stands in for its part of speech: a short word is itself,
and a longer one its ending. Pairs of shapes can be learnt from a few hundred texts.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from trainedon.controls.ngrams import WordPairs, flatten, recurs
from trainedon.controls.text_features import is_long
from trainedon.models.text import WORD

PLACING = "placing"
_TURNS = 3
_FIRST_WORDS = 128  # of each text; more would cost time and add little


def word_order(texts: np.ndarray, folds: np.ndarray, n_folds: int) -> pd.DataFrame:
    """A row for each text, from the counts that leave out its fold. Higher is clumsier.

    `flow` is how badly all words fit their neighbours. `straying` is the share of long words that
    a text uses only once: one that makes sense returns to its subject. The others are how much
    worse some words fit than in each other's places: about zero, once those are displaced.
    """
    records, rows = flatten([text[:_FIRST_WORDS] for text in texts])
    shapes, keys, long = records["shape"], records["key"], records["long"]
    lengths = np.maximum(np.bincount(rows, minlength=len(texts)), 1)

    def misfit(words: np.ndarray, pairs: WordPairs) -> np.ndarray:
        alone, left, right = pairs.chances(words, rows, folds[rows])
        return np.bincount(rows, np.log(alone**2 / (left * right)), len(texts)) / lengths

    def displaced(
        words: np.ndarray, pairs: WordPairs, moving: np.ndarray, among: np.ndarray
    ) -> Any:
        turns = (_rotated(words, moving, among, turn) for turn in range(_TURNS))
        return np.mean([misfit(one, pairs) for one in turns], axis=0)

    by_shape, by_word = (WordPairs(one, rows, folds[rows], n_folds) for one in (shapes, keys))
    flow, wording = misfit(shapes, by_shape), misfit(keys, by_word)
    short = (records["letters"] > 1) & (records["letters"] < 5)
    recurring = np.bincount(rows, long & recurs(keys, rows), len(texts))
    return pd.DataFrame(
        {
            "flow": flow,
            "straying": 1 - recurring / np.maximum(np.bincount(rows, long, len(texts)), 1),
            PLACING: flow - displaced(shapes, by_shape, long, rows),
            "choice of long words": wording - displaced(keys, by_word, long, shapes),
            "choice of short words": wording - displaced(keys, by_word, short, rows),
        }
    )


def _rotated(words: np.ndarray, moving: np.ndarray, among: np.ndarray, turn: int) -> np.ndarray:
    """Each `moving` word takes the place of another that has the same value of `among`."""
    places = np.flatnonzero(moving)
    places = places[np.argsort(among[places], kind="stable")]
    first = np.searchsorted(among[places], among[places])
    counts = np.searchsorted(among[places], among[places], side="right") - first
    step = 1 + turn % np.maximum(counts - 1, 1)
    moved = words.copy()
    moved[places] = words[places[first + (np.arange(len(places)) - first + step) % counts]]
    return moved


def roughened(text: str) -> str:
    """The text with each long word in the place of the one before."""
    long = [word for word in WORD.findall(text) if is_long(word)]
    moved = iter(long[1:] + long[:1])
    return WORD.sub(lambda word: next(moved) if is_long(word[0]) else word[0], text)
