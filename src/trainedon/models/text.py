"""Texts as token ids, with each token assigned to its word."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainedon.errors import ModelError
from trainedon.models.encoder import Query, Sample
from trainedon.models.faults import outline, unchained

LONGEST = 512  # tokens kept of a text, unless --max-length says otherwise
# A word, a sign, or one character of a script that is written without spaces.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]{1,24}|\S")
_CHARACTERS_PER_TOKEN = 64  # far above any real ratio; it spares tokenising a whole book
_TOKENIZING = threading.Lock()


class TextPreparer:
    """Keeps a text's first `max_length` tokens, special tokens included.

    A `prompt` goes before each text, and is never hidden.
    Words are found without the tokenizer, so two models hide the same words under one mask.
    """

    def __init__(self, tokenizer: Any, max_length: int, prompt: str = "") -> None:
        if tokenizer.mask_token_id is None:
            raise ModelError(
                "The tokenizer has no mask token, so this is not a masked language model. "
                "Give a masked model, or name its tokenizer with --processor."
            )
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.prompt = prompt
        ids = self._tokenized(prompt)["input_ids"] if prompt else []
        # As sentence-transformers counts it: with the opening special token, without the last.
        self.prompt_length = len(ids) - (bool(ids) and ids[-1] in tokenizer.all_special_ids)

    def cut_to(self, max_length: int) -> TextPreparer:
        return TextPreparer(self.tokenizer, max_length, self.prompt)

    @cached_property
    def settings(self) -> dict[str, Any]:
        vocabulary = repr(sorted(self.tokenizer.get_vocab().items()))
        probe = self._tokenized("A Naïve test, 12.")["input_ids"]  # shows casing and accent rules
        digest = hashlib.sha256(f"{vocabulary}{probe}".encode()).hexdigest()
        prompt = {"prompt": self.prompt} if self.prompt else {}
        return {"tokenizer": digest[:32], "max_length": self.max_length, **prompt}

    @unchained()
    def prepare(self, contents: Sequence[str]) -> list[Sample]:
        texts = [text[: self.max_length * _CHARACTERS_PER_TOKEN] for text in contents]
        if not texts:
            return []
        try:
            batch = self._tokenized(
                [self.prompt + text for text in texts],
                truncation=True,
                max_length=self.max_length,
                split_special_tokens=True,
            )
        except Exception as error:  # noqa: BLE001
            raise ModelError(
                f"The tokenizer failed on a text: {outline(error)} Check --processor."
            ) from None
        return [self._sample(text, one) for text, one in zip(texts, batch.encodings, strict=True)]

    def _tokenized(self, texts: str | list[str], **options: Any) -> Any:
        """One call at a time: each sets the tokenizer's truncation, for other threads too."""
        with _TOKENIZING:
            return self.tokenizer(texts, **options)

    def _sample(self, text: str, encoding: Any) -> Sample:
        ends = np.array([end for _, end in encoding.offsets], dtype=np.int64) - len(self.prompt)
        kept = text[: ends.max(initial=0)]
        starts = [word.start() for word in WORD.finditer(kept)]
        cells = np.searchsorted(starts, ends - 1, side="right") - 1
        cells[np.array(encoding.special_tokens_mask, dtype=bool)] = -1
        ids = np.array(encoding.ids, dtype=np.int64)
        return Sample(ids, cells, truncated=bool(encoding.overflowing), text=kept)

    def masked(self, query: Query) -> np.ndarray:
        """The query's token ids, (L,)."""
        return np.where(query.hidden, self.tokenizer.mask_token_id, query.sample.values)

    def batch(
        self, queries: Sequence[Query], length: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Token ids padded on the right, and the attention mask (1 = real); (B, L) each."""
        lengths = np.array([len(query.hidden) for query in queries])
        real = np.arange(length or lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, self.tokenizer.pad_token_id or 0, dtype=np.int64)
        ids[real] = np.concatenate([self.masked(query) for query in queries])
        return ids, real.astype(np.int64)
