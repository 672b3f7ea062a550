"""Links the words of a sample to the tokens that a server makes of them."""

from __future__ import annotations

import copy
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from trainedon.models.text import WORD


@dataclass(frozen=True, eq=False)
class Spelling:
    """A text in the server's tokens."""

    ids: np.ndarray  # (T,)
    words: np.ndarray  # (T,) the word that each token belongs to; -1 for CLS and the like

    def within(self, limit: int) -> Spelling:
        """At most `limit` tokens: where the estimate was low, the last words keep one each."""
        optional = (self.words >= 0) & (np.diff(self.words, prepend=-1) == 0)
        keep = ~optional | (np.cumsum(optional) <= limit - np.count_nonzero(~optional))
        return Spelling(self.ids[keep], self.words[keep])

    def masked(self, hidden: np.ndarray, mask_id: int) -> np.ndarray:
        return np.where((self.words >= 0) & hidden[self.words], mask_id, self.ids)

    def by_word(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The mean of each word's token rows, (count, D).

        A word without a token of its own, such as the second dot of "...", borrows the next one.
        """
        owned = self.words == np.arange(count)[:, None]  # (count, T)
        for word in np.flatnonzero(~owned.any(axis=1)):
            later = np.flatnonzero(self.words > word)
            owned[word, later[0] if later.size else self.words.argmax()] = True
        return (owned / owned.sum(axis=1, keepdims=True)).astype(np.float32) @ rows


def respeller(tokenizer: Any) -> Callable[[list[int]], list[int]]:
    """What ids become when they are decoded and tokenized again. Threads may share it."""
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = False
    return lambda ids: backend.encode(backend.decode(ids, False), add_special_tokens=False).ids


def places(these: Sequence[Hashable], those: Sequence[Hashable]) -> np.ndarray:
    """For each of these, its place among those, or the nearest if it is not among them."""
    found = np.arange(len(these))
    if these != those:
        matcher = SequenceMatcher(None, these, those, autojunk=False)
        for _, start, stop, first, end in matcher.get_opcodes():
            found[start:stop] = np.minimum(first + np.arange(stop - start), max(end - 1, 0))
    return found


def words_of(text: str, pieces: Sequence[bytes]) -> np.ndarray:
    """The word that each token ends in, for a server that tells only how its tokens are spelt."""
    words = [_bare(word.group()) for word in WORD.finditer(text)]
    owners = np.repeat(np.arange(len(words)), [len(word) for word in words])
    # A character can be split over tokens; it counts in each, from its first byte on.
    spelt = b"".join(pieces).decode(errors="surrogateescape")
    sizes = [len(sign.encode(errors="surrogateescape")) for sign in spelt]
    signs = [_bare(sign) for sign in spelt]
    starts = np.repeat(np.cumsum(sizes) - sizes, [len(sign) for sign in signs])
    last = np.searchsorted(starts, np.cumsum([len(piece) for piece in pieces])) - 1
    last += [piece.isspace() for piece in pieces]  # a space goes with the next word, if any
    found = places("".join(signs) + " ", "".join(words) + " ")
    return np.append(owners, len(words) - 1)[found[last.clip(0)]]


def _bare(text: str) -> str:
    """Without what tokenizers may change: case, accents, compatibility forms and spaces."""
    signs = unicodedata.normalize("NFKD", text).casefold()
    return "".join(sign for sign in signs if not (sign.isspace() or unicodedata.combining(sign)))
