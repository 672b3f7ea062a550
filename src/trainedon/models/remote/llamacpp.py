"""llama.cpp's own routes. Started with `--pooling none`, it gives an embedding for each token."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from trainedon.models.encoder import Access, ModelOptions
from trainedon.models.remote.connection import Connection
from trainedon.models.remote.failures import NoRouteError
from trainedon.models.remote.replies import by_index, counted, numbers
from trainedon.models.remote.spelling import Spelling, words_of
from trainedon.models.remote.tokenizing import Tokenizing
from trainedon.models.text import WORD

# /tokenize passes numbers through, so these mark places in its answer.
_END_OF_WORD, _END_OF_TEXT = -1, -2


class LlamaCpp(Tokenizing):
    def __init__(self, connection: Connection, options: ModelOptions) -> None:
        self.root = connection.address.root("/v1/embeddings", "/embeddings", "/embedding", "/v1")
        self.model = {"model": options.served_name} if options.served_name else {}
        models = {}
        with suppress(NoRouteError):
            listed = connection.get(f"{self.root}/v1/models")["data"]
            models = {entry["id"]: entry.get("meta") or {} for entry in listed}
        super().__init__(connection, options, models)
        self.per_token = False
        self._start(options, next(iter(models.values())).get("n_ctx") if len(models) == 1 else None)
        self.offers = ("tokens", "pooled") if self.per_token else ("pooled",)

    def _post(self, route: str, **body: Any) -> Any:
        return self.connection.post(f"{self.root}/{route}", self.model | body)

    def _ids(self, text: str) -> list[int]:
        return self._post("tokenize", content=text)["tokens"]

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after a text."""
        ids = self._post("tokenize", content=self.mask, add_special=True)["tokens"]
        middle = ids.index(self.mask_id)
        return ids[:middle], ids[middle + 1 :]

    def _spell(self, texts: list[str]) -> list[Spelling]:
        """Each text is tokenized whole, and again word by word to show where its words end."""
        content: list[str | int] = []
        for text in texts:
            content += [text, _END_OF_TEXT]
            start = 0
            for word in WORD.finditer(text):
                content += [text[start : word.end()], _END_OF_WORD]
                start = word.end()
            content.append(_END_OF_TEXT)
        ids = np.array(self._post("tokenize", content=content, parse_special=False)["tokens"], int)
        parts = counted(np.split(ids, np.flatnonzero(ids == _END_OF_TEXT))[:-1], 2 * len(texts))
        return list(map(self._spelling, texts, parts[::2], parts[1::2]))

    def _spelling(self, text: str, whole: np.ndarray, marked: np.ndarray) -> Spelling:
        ids, real = whole[whole >= 0], marked >= 0
        words = np.cumsum(marked == _END_OF_WORD)[real]
        if not np.array_equal(ids, marked[real]):  # only WordPiece always spells words alike alone
            words = words_of(text, self._pieces(text))
        before, after = self._frame
        return Spelling(
            np.array([*before, *ids, *after]),
            np.pad(words, (len(before), len(after)), constant_values=-1),
        )

    def _pieces(self, text: str) -> list[bytes]:
        """A token that is not valid UTF-8 comes as a list of bytes."""
        reply = self._post("tokenize", content=text, parse_special=False, with_pieces=True)
        pieces = (token["piece"] for token in reply["tokens"])
        return [one.encode() if isinstance(one, str) else bytes(one) for one in pieces]

    def _embed(self, inputs: list[list[int]], output: Access) -> list[np.ndarray]:
        reply = self._post("embeddings", input=inputs, embd_normalize=-1)
        answers = [numbers(rows, rank=2) for rows in by_index(reply, len(inputs))]
        self.per_token |= len(answers[0]) > 1  # a server that pools sends one row
        return answers if output == "tokens" else [rows.mean(axis=0) for rows in answers]
