"""The reference for text: how surprising is each word, given the words on either side?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trainedon.controls.text_features import WORD_RECORD, joined, split_words

_DISCOUNT = 0.85
_MOST_SURPRISE = 8.0  # nats; a tokenizer spells rarer words in pieces, each easier than that
_RARE = 1.5e-5  # the frequency under which a word is taken to be spelt in pieces


class NGrams:
    """Word pairs, counted once for each fold over the other folds."""

    def __init__(self, texts: np.ndarray, folds: np.ndarray, n_folds: int) -> None:
        records, rows = flatten(texts)
        self._pairs = WordPairs(records["key"], rows, folds[rows], n_folds)

    @staticmethod
    def digest(contents: Sequence[Any]) -> np.ndarray:
        return split_words(contents).by_text()

    def score(
        self, texts: np.ndarray, folds: np.ndarray, hidden: Sequence[np.ndarray] | None
    ) -> pd.DataFrame:
        """A row for each text, from the counts that leave out its fold."""
        records, rows = flatten(texts)
        words, folds = records["key"], folds[rows]
        count, total = self._pairs.counts(words, folds)
        alone, left, right = self._pairs.chances(words, rows, folds)
        # The two neighbours are taken as independent witnesses.
        surprise = np.minimum(np.log1p(alone / (left * right)), _MOST_SURPRISE)
        pieces = 1 + (count <= _RARE * total) * records["letters"] / 4
        weights = pieces * _weights(texts, hidden)
        by_word = {
            "difficulty": surprise,
            "surprise from one side": -np.log(left * right) / 2,
            "rarity": -np.log(alone),
            "help from repeats": surprise * recurs(words, rows),
            "word length": records["letters"],
        }
        sums = {name: np.bincount(rows, weights * v, len(texts)) for name, v in by_word.items()}
        return pd.DataFrame(sums).div(np.bincount(rows, weights, len(texts)) + 1e-9, axis=0)


class WordPairs:
    """Each array has an entry for each word, end to end: its key, its text and that one's fold."""

    def __init__(
        self, words: np.ndarray, rows: np.ndarray, folds: np.ndarray, n_folds: int
    ) -> None:
        self._words = _Counts(words, folds, n_folds)
        self._sides = {
            side: _Neighbours(_beside(words, rows, side), words, folds, n_folds) for side in (-1, 1)
        }

    def counts(self, words: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How often each word occurs outside its fold, and among how many."""
        outside = self._words.outside
        return outside[self._words.find(words), folds], outside.sum(axis=0)[folds]

    def chances(self, words: np.ndarray, rows: np.ndarray, folds: np.ndarray) -> list[np.ndarray]:
        """Each word's probability alone, given the word before, and given the word after."""
        count, total = self.counts(words, folds)
        alone = (count + 0.5) / (total + 1)
        sides = self._sides.items()
        return [
            alone,
            *(one.chance(_beside(words, rows, at), words, folds, alone) for at, one in sides),
        ]


class _Counts:
    """How often each key occurs outside each fold."""

    def __init__(self, keys: np.ndarray, folds: np.ndarray, n_folds: int) -> None:
        self.codes, distinct = pd.factorize(keys)
        self._index = pd.Index(distinct)
        cells = np.bincount(self.codes * n_folds + folds, minlength=(len(distinct) + 1) * n_folds)
        inside = cells.astype(np.int32).reshape(-1, n_folds)
        self.outside = inside.sum(axis=1, keepdims=True, dtype=np.int32) - inside

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Rows of `outside`. A key that was never seen gets the last row, which is all zero."""
        return self._index.get_indexer(keys)


class _Neighbours:
    """Which words are seen next to which, on one side."""

    def __init__(self, beside: np.ndarray, words: np.ndarray, folds: np.ndarray, n: int) -> None:
        self._seen = _Counts(beside, folds, n)
        self._pairs = _Counts(joined(beside, words), folds, n)
        owner = np.empty(len(self._pairs.outside) - 1, dtype=np.int64)
        owner[self._pairs.codes] = self._seen.codes
        self._variety = np.column_stack(
            [np.bincount(owner, c > 0, len(self._seen.outside)) for c in self._pairs.outside[:-1].T]
        )

    def chance(
        self, beside: np.ndarray, words: np.ndarray, folds: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        """Each word's probability given its neighbour, by absolute discounting towards `prior`."""
        rows = self._seen.find(beside)
        total, variety = self._seen.outside[rows, folds], self._variety[rows, folds]
        count = self._pairs.outside[self._pairs.find(joined(beside, words)), folds]
        return (np.maximum(count - _DISCOUNT, 0) + (_DISCOUNT * variety + 1) * prior) / (total + 1)


def flatten(texts: np.ndarray | list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All words end to end, and the text that each belongs to."""
    records = np.frombuffer(b"".join([text.tobytes() for text in texts]), dtype=WORD_RECORD)
    return records, np.repeat(np.arange(len(texts)), [len(text) for text in texts])


def recurs(words: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether each word occurs more than once in its own text."""
    in_text = pd.factorize(joined(words, rows.astype(np.uint64)))[0]
    return np.bincount(in_text)[in_text] > 1


def _beside(words: np.ndarray, rows: np.ndarray, side: int) -> np.ndarray:
    """The word before (-1) or after (1) each word; 0 beyond the ends of its text."""
    return np.roll(words, -side) * (np.roll(rows, -side) == rows)


def _weights(texts: np.ndarray, hidden: Sequence[np.ndarray] | None) -> np.ndarray | float:
    """A weight for every word; those past the end of `hidden` were never shown to the suspect."""
    if hidden is None:
        return 1.0
    weights = [np.zeros(len(text)) for text in texts]
    for weight, given in zip(weights, hidden, strict=True):
        weight[: len(given)] = given[: len(weight)]
    return np.concatenate([[], *weights])
