"""Servers that take token ids and can also tokenize, so that --processor is optional."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from trainedon.errors import ModelError
from trainedon.models.encoder import Access, ModelOptions, Preparer, Query
from trainedon.models.processors import text_preparer
from trainedon.models.remote.failures import NoRouteError
from trainedon.models.remote.replies import require_rows
from trainedon.models.remote.served import SENTENCE, Served
from trainedon.models.remote.spelling import Spelling
from trainedon.models.remote.window import fit_window
from trainedon.models.text import LONGEST, TextPreparer
from trainedon.models.words import MASKS, WordPreparer, text_of


class Tokenizing(Served):
    """With a tokenizer at hand a sample has a position for each token, else for each word.

    In the second case the server tokenizes each batch just before it embeds it, so nothing
    leaves before `run`.
    """

    @abstractmethod
    def _ids(self, text: str) -> list[int]:
        """The server's tokens for a text of ours, with none added around it."""

    @abstractmethod
    def _spell(self, texts: list[str]) -> list[Spelling]:
        """The server's tokens for each text, special ones included."""

    @abstractmethod
    def _embed(self, inputs: list[list[int]], output: Access) -> list[np.ndarray]:
        """For each input a row a token, or one vector."""

    def _start(self, options: ModelOptions, window: int | None) -> None:
        """Settle the tokenizer and the length, given the most tokens that the server admits to."""
        self._local = None if options.processor is None else text_preparer(options)
        length = options.max_length or LONGEST
        if self._local is None:
            self.mask, self.mask_id = self._find_mask()
        else:
            tokenizer, length = self._local.tokenizer, self._local.max_length
            self.mask, self.mask_id = tokenizer.mask_token, tokenizer.mask_token_id
            self._check_tokenizer(self._local)
        fit_window(self, self._preparer_for, min(length, window or length))

    def _preparer_for(self, length: int) -> Preparer:
        return self._local.cut_to(length) if self._local else WordPreparer(length)

    def _find_mask(self) -> tuple[str, int]:
        for mask in MASKS:
            if len(ids := self._ids(mask)) == 1:
                return mask, ids[0]
        raise ModelError(
            f"The tokenizer at {self.host} knows neither {' nor '.join(MASKS)}. Name it with "
            "--processor if its mask token is another; if it has none, use the server's "
            "`openai:` route, which takes masks as plain text."
        )

    def _check_tokenizer(self, local: TextPreparer) -> None:
        ours = local.tokenizer(SENTENCE, add_special_tokens=False)["input_ids"]
        with suppress(NoRouteError):
            if self._ids(SENTENCE) != ours:
                raise ModelError(
                    f"The tokenizer given with --processor is not the one at {self.host}: they "
                    "turn one sentence into different ids. Leave --processor out to use the "
                    "server's own."
                )

    def _ask(self, batch: Sequence[Query], output: Access) -> list[np.ndarray]:
        if self._local is not None:
            inputs = [np.where(q.hidden, self.mask_id, q.sample.values) for q in batch]
            return self._embed_whole(inputs, output)
        texts = list(dict.fromkeys(text_of(query.sample) for query in batch))
        spelt = dict(zip(texts, self._spell(texts), strict=True))
        limit = self.preparer.settings["max_length"]
        pairs = [(spelt[text_of(query.sample)].within(limit), query.hidden) for query in batch]
        answers = self._embed_whole([s.masked(hide, self.mask_id) for s, hide in pairs], output)
        if output != "tokens":
            return answers
        return [s.by_word(rows, len(hide)) for (s, hide), rows in zip(pairs, answers, strict=True)]

    def _embed_whole(self, inputs: list[np.ndarray], output: Access) -> list[np.ndarray]:
        answers = self._embed([ids.tolist() for ids in inputs], output)
        for ids, rows in zip(inputs, answers, strict=True):
            if output == "tokens":
                require_rows(rows, len(ids))
        return answers
