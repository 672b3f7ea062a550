"""Texts that differ only in case, spacing, punctuation or a few words."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

BINS = 62  # with the two words of the letters' hash, a sketch takes 256 bytes
LONGEST = 1_000_000  # characters of a text that are compared
BOILERPLATE = 16  # a phrase in more texts than this says nothing about any two of them
FEWEST_SHARED = 6
LEAST_OVERLAP = 0.55
LEAST_OVERLAP_IN_TEMPLATE = 0.85

_GAP, _LETTER, _WORD = 0, 1, 2
_EMPTY = np.iinfo(np.uint32).max
_UNSPACED = ((0x0E00, 0x109F), (0x1780, 0x17FF), (0x2E80, 0x9FFF), (0x20000, 0x3FFFF))
_BLOCK = 50_000
_QUOTED = 2 / 3  # of a text's phrases
_FEWEST_QUOTED = 3  # words; shorter texts turn up by chance


def sketch(texts: Sequence[str]) -> np.ndarray:
    """(N, 2 + BINS) uint32: a hash of the letters alone, then a sample of the three-word phrases.

    Each phrase is hashed to a bin, and each bin keeps its lowest hash (one-permutation MinHash;
    Li, Owen and Zhang, 2012). A short text keeps most of its phrases.
    """
    sketches = np.full((len(texts), 2 + BINS), _EMPTY, np.uint32)
    if texts:
        letters, phrases, owners = _hashes(texts)
        sketches[:, :2] = letters.view(np.uint32).reshape(-1, 2)
        bins = ((phrases >> 32) % BINS).astype(np.int64)
        np.minimum.at(sketches.ravel(), owners * (2 + BINS) + 2 + bins, phrases.astype(np.uint32))
    return sketches


def _hashes(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hash of each text's letters (0 for none), a hash of each phrase, and each phrase's text."""
    plain = [unicodedata.normalize("NFKC", text[:LONGEST]).casefold() for text in texts]
    codes = np.frombuffer(" ".join(plain).encode("utf-32-le"), np.uint32)
    classes = _classes(codes)
    starts_word = (classes == _WORD) | (classes != np.r_[np.uint8(_GAP), classes[:-1]])
    kept = np.flatnonzero(classes)
    bounds = np.searchsorted(kept, np.cumsum([0] + [len(text) + 1 for text in plain]))
    codes, word_starts = codes[kept].astype(np.uint64), np.flatnonzero(starts_word[kept])

    lettered = np.flatnonzero(np.diff(bounds))
    letters = np.zeros(len(texts), np.uint64)
    letters[lettered] = _hash_runs(codes, bounds[lettered])

    owners = np.searchsorted(bounds, word_starts, side="right") - 1
    return letters, _phrases(_hash_runs(codes, word_starts), owners), owners


def _classes(codes: np.ndarray) -> np.ndarray:
    """Whether each character is a gap, part of a word, or a word in itself."""
    table = np.zeros(int(codes.max()) + 1, np.uint8)
    table[codes] = _LETTER
    for code in np.flatnonzero(table).tolist():
        category = unicodedata.category(chr(code))
        if category[0] in "PZC" or category == "Sk":
            table[code] = _GAP
        elif category[0] == "S" or any(low <= code <= high for low, high in _UNSPACED):
            table[code] = _WORD
    return table[codes]


def _mix(values: np.ndarray) -> np.ndarray:
    """The last step of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _hash_runs(codes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """One hash for each run of characters, from its start to the next one's."""
    places = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    return np.add.reduceat(_mix(codes + (places.astype(np.uint64) << 21)), starts)


def _phrases(words: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """A hash of each word with its two neighbours in the same text."""
    joined = owners[1:] == owners[:-1]
    before, after = np.zeros_like(words), np.zeros_like(words)
    before[1:], after[:-1] = words[:-1] * joined, words[1:] * joined
    return _mix(_mix(_mix(before) + words) + after)


def near_pairs(sketches: Sequence[np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (2, P) positions in `rows` of near-copies; `rows` counts over all the sketches."""

    def column(index: int) -> np.ndarray:
        return np.concatenate([part[:, index] for part in sketches])[rows]

    letters = column(0).astype(np.uint64) << 32 | column(1)
    _, firsts, same = np.unique(letters, return_index=True, return_inverse=True)
    yield np.stack([np.arange(len(rows)), firsts[same]])[:, letters != 0]

    rows = rows[firsts]
    sizes, telling = np.zeros((2, len(rows)), np.int32)
    blocks = []
    for index in range(2, 2 + BINS):
        values = column(index)
        filled = np.flatnonzero(values != _EMPTY).astype(np.int32)
        _, phrase, counts = np.unique(values[filled], return_inverse=True, return_counts=True)
        sizes[filled] += 1
        telling[filled] += counts[phrase] <= BOILERPLATE
        shared = (counts > 1) & (counts <= BOILERPLATE)
        used = shared[phrase]
        places = (np.cumsum(shared, dtype=np.int32)[phrase[used]] - 1, filled[used])
        ones = np.ones(used.sum(), np.int8)
        blocks.append(sparse.csr_array((ones, places), shape=(shared.sum(), len(rows))))
    texts_of = sparse.vstack(blocks, format="csr")
    phrases_of = texts_of.T.tocsr()

    for start in range(0, len(rows), _BLOCK):
        common = (phrases_of[start : start + _BLOCK] @ texts_of).tocoo()
        enough = (common.data >= FEWEST_SHARED) & (common.row + start < common.col)
        a, b = common.row[enough] + start, common.col[enough]
        overlap = common.data[enough] / ((telling[a] + telling[b]) / 2)
        templated = telling[a] + telling[b] < 0.75 * (sizes[a] + sizes[b])
        near = overlap >= np.where(templated, LEAST_OVERLAP_IN_TEMPLATE, LEAST_OVERLAP)
        yield firsts[np.stack([a[near], b[near]])]


def phrase_counts(sketches: np.ndarray) -> np.ndarray:
    """How many phrases each sketch holds: for a short text, about one a word."""
    return (sketches[:, 2:] != _EMPTY).sum(axis=1)


class Quotes:
    """Finds the sketched texts that other texts repeat, among whatever else those hold."""

    def __init__(self, sketches: np.ndarray) -> None:
        letters = np.ascontiguousarray(sketches[:, :2]).view(np.uint64).ravel()
        worded = np.flatnonzero(phrase_counts(sketches) >= _FEWEST_QUOTED)
        self._letters, firsts = np.unique(letters[worded], return_index=True)
        self._rows = worded[firsts]  # one for all that have the same letters
        parts = []  # each key is a phrase, then a place in `_rows`
        for index in range(2, 2 + BINS):
            values = sketches[self._rows, index]
            places = np.flatnonzero(values != _EMPTY)
            _, phrase, counts = np.unique(values[places], return_inverse=True, return_counts=True)
            places = places[counts[phrase] <= BOILERPLATE]
            parts.append(values[places].astype(np.uint64) << 32 | places.astype(np.uint64))
        self._keys = np.concatenate(parts)
        del parts
        self._keys.sort()
        telling = np.bincount(self._keys.astype(np.uint32), minlength=len(self._rows))
        # Within a longer text, the first and the last word have other neighbours.
        self._needed = np.maximum(
            np.clip(telling - 2, _FEWEST_QUOTED, FEWEST_SHARED), telling * _QUOTED
        )

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """(2, P): a position in `texts`, and the row of a sketched text that it repeats."""
        letters, phrases, owners = _hashes(texts)
        first, last = (np.searchsorted(self._letters, letters, side) for side in ("left", "right"))
        whole = np.flatnonzero(last > first)

        asked = np.unique(phrases << 32 | owners.astype(np.uint64))
        starts = np.searchsorted(self._keys, asked >> 32 << 32)
        counts = np.searchsorted(self._keys, asked | np.uint64(_EMPTY), "right") - starts
        hits = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        pairs = np.repeat(asked << 32, counts) | self._keys[hits].astype(np.uint32)
        pairs, shared = np.unique(pairs, return_counts=True)
        pairs = pairs[shared >= self._needed[pairs.astype(np.uint32)]]
        places = np.r_[first[whole], pairs.astype(np.uint32)]
        return np.stack([np.r_[whole, (pairs >> 32).astype(np.int64)], self._rows[places]])
