"""What can be said of a text without a model: its length, characters and words."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from trainedon.controls.components import main_components
from trainedon.models.text import WORD

LONGEST = 2_500  # characters looked at: about the 512 tokens that a model reads
_TERMS = 3_000  # the commonest words, word pairs and characters that are compared one by one
_BUCKETS = 512
_CLASSES = {
    "capital letters": ("Lu",),
    "digits": ("N",),
    "punctuation and symbols": ("P", "S"),
    "spaces": ("Z",),
    "line breaks and invisible characters": ("C",),
}
# A word as the reference sees it. Case is dropped, and `key` is the same in every process.
WORD_RECORD = np.dtype([("key", "u8"), ("letters", "u1"), ("shape", "u8"), ("long", "?")])


@dataclass(frozen=True)
class Words:
    """The W words of N texts, end to end."""

    texts: list[str]  # cut to the part that is looked at
    lengths: np.ndarray  # (N,) characters before the cut
    counts: np.ndarray  # (N,) words
    records: np.ndarray  # (W,) WORD_RECORD

    def by_text(self) -> np.ndarray:
        """(N,) objects, each a text's own records."""
        ends = np.cumsum(self.counts).tolist()
        pieces = (self.records[a:b] for a, b in zip([0, *ends], ends, strict=False))
        return np.fromiter(pieces, dtype=object, count=len(ends))


def split_words(texts: Sequence[Any]) -> Words:
    """Find the words that masks are drawn over."""
    cut = [text[:LONGEST] for text in texts]
    found = [WORD.findall(text) for text in cut]
    codes, distinct = pd.factorize(np.fromiter(chain.from_iterable(found), dtype=object))
    records = np.empty(len(distinct), dtype=WORD_RECORD)
    records["key"] = pd.util.hash_array(np.array([w.lower() for w in distinct], dtype=object))
    records["letters"] = [len(word) for word in distinct]
    records["shape"] = pd.util.hash_array(np.array([*map(_shape, distinct)], dtype=object))
    records["long"] = [*map(is_long, distinct)]
    lengths, counts = (np.array([len(one) for one in many], dtype=int) for many in (texts, found))
    return Words(cut, lengths, counts, records[codes])


def is_long(word: str) -> bool:
    """Whether it is likely to carry meaning rather than grammar, and is no name."""
    return word.isalpha() and not word[0].isupper() and (len(word) > 4 or word >= "\u3400")


def _shape(word: str) -> str:
    return word.lower() if len(word) < 4 else f"{word[0].isupper():d}-{word[-2:].lower()}"


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One 64-bit key for each ordered pair of keys."""
    return (first ^ (first >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + second


def features(words: Words) -> tuple[pd.DataFrame, list[tuple[str, Any]]]:
    """The measures and profiles of a `Description`."""
    n = len(words.texts)
    points = np.frombuffer("".join(words.texts).encode("utf-32-le"), dtype=np.uint32)
    point_rows = np.repeat(np.arange(n, dtype=np.int32), [len(text) for text in words.texts])
    codes, alphabet = pd.factorize(points)
    characters = _counts(point_rows, codes, n)

    rows = np.repeat(np.arange(n), words.counts)
    keys = words.records["key"]
    singles = _counts(rows, pd.factorize(keys)[0], n)
    inside = rows[1:] == rows[:-1]
    pairs = _counts(rows[1:][inside], pd.factorize(joined(keys[:-1], keys[1:])[inside])[0], n)

    per_word = 1 / np.maximum(words.counts, 1)
    measures = {
        "length in characters": words.lengths,
        "length in words": words.counts,
        "length of the words": np.bincount(rows, words.records["letters"], n) * per_word,
        "rarity of the words": singles @ -np.log(singles.sum(axis=0)) * per_word,
        "repeated words": 1 - np.diff(singles.indptr) * per_word,
    } | _character_shares(characters, alphabet)
    terms = _commonest(sparse.hstack([singles, pairs], format="csr"), _TERMS)
    profiles = [
        ("choice of words", terms),
        ("choice of words", main_components(terms)),
        ("choice of characters", _commonest(characters, _TERMS // 10)),
        ("spelling and punctuation", main_components(_trigrams(points, point_rows, n))),
    ]
    return pd.DataFrame(measures), profiles


def _counts(rows: np.ndarray, codes: np.ndarray, n: int) -> sparse.csr_array:
    """(N, distinct codes): how often each text holds each code."""
    ones = np.ones(len(rows), dtype=np.float32)
    return sparse.csr_array((ones, (rows, codes)), shape=(n, codes.max(initial=-1) + 1))


def _commonest(counts: sparse.csr_array, limit: int) -> sparse.csr_array:
    """1 where a text holds one of the terms that most texts hold."""
    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = np.argsort(-holders, kind="stable")[:limit]
    return counts[:, kept[holders[kept] >= 3]].sign()


def _character_shares(counts: sparse.csr_array, alphabet: np.ndarray) -> dict[str, np.ndarray]:
    categories = [unicodedata.category(chr(point)) for point in alphabet]
    members = {
        name: np.array([category.startswith(prefixes) for category in categories])
        for name, prefixes in _CLASSES.items()
    } | {"characters outside ASCII": alphabet > 127}
    total = np.maximum(counts.sum(axis=1), 1)
    return {f"share of {name}": counts @ member / total for name, member in members.items()}


def _trigrams(points: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """(N, buckets): the square root of each text's share of hashed character trigrams."""
    mixed = points[:-2] * np.uint32(0x9E3779B1) + points[1:-1] * np.uint32(0x85EBCA77)
    mixed += points[2:] * np.uint32(0xC2B2AE3D)
    cells = rows[2:] * np.int64(_BUCKETS) + (mixed >> np.uint32(16)) % np.uint32(_BUCKETS)
    counts = np.bincount(cells[rows[2:] == rows[:-2]], minlength=n * _BUCKETS)
    shares = counts.reshape(n, _BUCKETS).astype(np.float32)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    return np.sqrt(shares, out=shares)
