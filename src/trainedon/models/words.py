"""Texts as words, for a model whose tokenizer is not at hand."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from trainedon.models.encoder import Preparer, Query, Sample
from trainedon.models.text import WORD

MASKS = ("[MASK]", "<mask>")
SPECIALS = 2  # tokens that a model adds around a text
_BYTES_PER_TOKEN = 4  # an estimate on the safe side for English
_VOCABULARY = 2**20


@dataclass(frozen=True)
class WordPreparer:
    """One position a word, for as many words as should fit in `max_length` tokens."""

    max_length: int

    @property
    def settings(self) -> dict[str, Any]:
        return {"tokenizer": "words", "max_length": self.max_length}

    def prepare(self, contents: Sequence[str]) -> list[Sample]:
        return [self._sample(text) for text in contents]

    def _sample(self, text: str) -> Sample:
        room = max(self.max_length - SPECIALS, 0)
        found = list(islice(WORD.finditer(text), room + 1))
        words = [word.group().lower().encode() for word in found]
        spent = np.cumsum([-(-len(word) // _BYTES_PER_TOKEN) for word in words])
        fit = int((spent <= room).sum())
        hashes = np.array([zlib.crc32(word) % _VOCABULARY for word in words[:fit]], np.int64)
        kept = text[: found[fit - 1].end()] if fit else ""
        return Sample(hashes, np.arange(fit), truncated=fit < len(words), text=kept)


@dataclass(frozen=True)
class WithoutLiteralMasks:
    """Leaves nothing to hide in a text where the model would read a mask that is not ours."""

    inner: Preparer
    mask: str

    @property
    def settings(self) -> dict[str, Any]:
        return self.inner.settings | {"mask": self.mask}

    def prepare(self, contents: Sequence[str]) -> list[Sample]:
        return [
            replace(sample, cells=np.full_like(sample.cells, -1))
            if self.mask in text_of(sample)
            else sample
            for sample in self.inner.prepare(contents)
        ]


def text_of(sample: Sample) -> str:
    return sample.text or ""


def masked_text(query: Query, mask: str) -> str:
    """The query's text with each hidden word replaced."""
    hidden, numbers = set(query.sample.cells[query.hidden].tolist()), count()
    return WORD.sub(
        lambda word: mask if next(numbers) in hidden else word.group(), text_of(query.sample)
    )
