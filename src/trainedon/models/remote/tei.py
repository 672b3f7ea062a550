"""Hugging Face's Text Embeddings Inference."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from trainedon.errors import ModelError
from trainedon.models.encoder import Access, ModelOptions, Preparer, Query
from trainedon.models.remote.connection import Connection
from trainedon.models.remote.failures import NoRouteError, UnableError
from trainedon.models.remote.replies import counted, numbers, require_rows
from trainedon.models.remote.spelling import Spelling, places, respeller
from trainedon.models.remote.tokenizing import Tokenizing
from trainedon.models.text import WORD
from trainedon.models.words import WithoutLiteralMasks


class Tei(Tokenizing):
    """TEI turns ids back into text and tokenizes that, so it may not read the ids it was sent."""

    whole_words = True

    def __init__(self, connection: Connection, options: ModelOptions) -> None:
        self.root = connection.address.root("/embed_all", "/embed", "/info")
        info = connection.get(f"{self.root}/info")
        identity = [info.get(key) for key in ("model_id", "model_sha", "model_dtype", "model_type")]
        super().__init__(connection, options, identity)
        kind = info.get("model_type") or {"embedding": {}}
        if "embedding" not in kind:
            raise ModelError(
                f"{self.host} serves a classifier or a reranker, which TEI gives no embeddings "
                "for. Audit the model's files, or serve it as an embedding model."
            )
        self.offers = ("pooled",)
        self.precision = self.address.quote(info.get("model_dtype", "float32"))
        self.batches.size = min(self.batches.size, max(1, info["max_client_batch_size"]))
        self._refuse_default_prompt()
        window = info["max_input_length"]
        self._start(options, window if self._ignores_spaces() else window * 3 // 4)
        self._respell = respeller(self._local.tokenizer) if self._local else None
        if kind["embedding"].get("pooling") != "splade" and self._gives_tokens():
            self.offers = ("tokens", "pooled")

    def _gives_tokens(self) -> bool:
        """TEI's Python backend does not, and says so only when asked."""
        (sample,) = self.preparer.prepare(["a a a"])
        with suppress(UnableError, NoRouteError):
            self.probe(Query(sample, sample.cells == 1), "tokens")
            return True
        return False

    def _ignores_spaces(self) -> bool:
        """WordPiece does. With other tokenizers, each mask can add a token to what TEI reads."""
        with suppress(NoRouteError):
            return self._ids("a , a") == self._ids("a,a")
        return False

    def _refuse_default_prompt(self) -> None:
        with suppress(NoRouteError):
            if 2 * len(self._ids("a")) > len(self._ids("a a")):
                raise ModelError(
                    f"{self.host} puts a default prompt before every text, and TEI then drops the "
                    "masks from token ids. Start it without one, or write `openai:` for `tei:`."
                )

    def _preparer_for(self, length: int) -> Preparer:
        return WithoutLiteralMasks(super()._preparer_for(length), self.mask)

    def _post(self, route: str, count: int, **body: Any) -> list[Any]:
        return counted(self.connection.post(f"{self.root}/{route}", body), count)

    def _tokenize(self, texts: list[str], *, specials: bool) -> list[list[dict[str, Any]]]:
        return self._post("tokenize", len(texts), inputs=texts, add_special_tokens=specials)

    def _ids(self, text: str) -> list[int]:
        return [token["id"] for token in self._tokenize([text], specials=False)[0]]

    def _spell(self, texts: list[str]) -> list[Spelling]:
        return list(map(_spelling, texts, self._tokenize(texts, specials=True)))

    def _embed(self, inputs: list[list[int]], output: Access) -> list[np.ndarray]:
        if output != "tokens":
            reply = self._post("embed", len(inputs), inputs=inputs, truncate=False, normalize=False)
            return [numbers(vector, rank=1) for vector in reply]
        reply = self._post("embed_all", len(inputs), inputs=inputs, truncate=False)
        answers = [numbers(rows, rank=2) for rows in reply]
        # Tokens can shift although their number stays the same, so every reply is matched back.
        for i, read in enumerate(self._as_read(inputs, [len(rows) for rows in answers])):
            require_rows(answers[i], len(read))
            answers[i] = answers[i][places(inputs[i], read)]
        return answers

    def _as_read(self, inputs: list[list[int]], counts: list[int]) -> list[list[int]]:
        """The ids that the model got. The server is asked unless our tokenizer can tell."""
        if self._respell and list(map(len, read := list(map(self._respell, inputs)))) == counts:
            return read
        texts = self._post("decode", len(inputs), ids=inputs, skip_special_tokens=False)
        return [[t["id"] for t in tokens] for tokens in self._tokenize(texts, specials=False)]


def _spelling(text: str, tokens: list[dict[str, Any]]) -> Spelling:
    """TEI's offsets count bytes. A token belongs to the word that its last byte is in."""
    bytes_before = np.cumsum([0, *(len(sign.encode()) for sign in text)])
    starts = bytes_before[[word.start() for word in WORD.finditer(text)]]
    stops = [0 if token["special"] else token["stop"] for token in tokens]
    words = np.searchsorted(starts, stops, side="left") - 1
    return Spelling(np.array([token["id"] for token in tokens]), words)
