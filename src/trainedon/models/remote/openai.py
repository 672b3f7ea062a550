"""The `/v1/embeddings` route of OpenAI and the servers that copy it: one vector an input."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainedon.models.encoder import Access, ModelOptions, Preparer, Query
from trainedon.models.processors import text_preparer
from trainedon.models.remote.connection import Connection
from trainedon.models.remote.failures import NoRouteError, RefusedError
from trainedon.models.remote.replies import by_index, numbers
from trainedon.models.remote.served import SENTENCE, Served, only_name
from trainedon.models.remote.spelling import respeller
from trainedon.models.remote.window import fit_window
from trainedon.models.text import LONGEST, TextPreparer
from trainedon.models.words import MASKS, WithoutLiteralMasks, WordPreparer, masked_text

_SAME = 0.02  # relative distance that rounding on a GPU stays under
_UNMOVED = 0.1  # of the distance that masks make
_SHORT = 24  # tokens that any server takes
# Its rare words and signs are tokenized otherwise when a mask stands next to them.
_AWKWARD = "Quixotic zephyrs, unbeknownst to Wrexham's (sleepy) burghers, vexed 4096 jackdaws."


class OpenAi(Served):
    """Sends token ids if a tokenizer is given and the server reads them as sent, else strings."""

    offers = ("pooled",)

    def __init__(self, connection: Connection, options: ModelOptions) -> None:
        self.root = connection.address.root("/embeddings") if connection.address.path else "/v1"
        model = options.served_name or _only_model(connection, self.root)
        super().__init__(connection, options, model)
        self.model = {"model": model} if model else {}
        local = None if options.processor is None else text_preparer(options)
        length = local.max_length if local else options.max_length or LONGEST
        takes_ids = local is not None and self._reads_ids(local.tokenizer)
        self.whole_words = not (local and takes_ids and self._keeps_ids(local))
        if local and not self.whole_words:
            fit_window(self, local.cut_to, length)
            return
        self.mask = local.tokenizer.mask_token if local else min(MASKS, key=self._token_count)

        def preparer_for(length: int) -> Preparer:
            inner = local.cut_to(length) if local and takes_ids else WordPreparer(length)
            return WithoutLiteralMasks(inner, self.mask)

        fit_window(self, preparer_for, length)
        # A mask can add a token on each side, and this route would cut the end in silence.
        if takes_ids:
            self.preparer = preparer_for(self.preparer.settings["max_length"] // 2)

    def _post(self, inputs: list[Any]) -> Any:
        body = self.model | {"input": inputs, "encoding_format": "base64"}
        return self.connection.post(f"{self.root}/embeddings", body)

    def _embed(self, inputs: list[Any]) -> list[np.ndarray]:
        embeddings = by_index(self._post(inputs)["data"], len(inputs))
        return [numbers(_decoded(embedding), rank=1) for embedding in embeddings]

    def _token_count(self, text: str) -> int:
        """As billed; a model's own mask is one token."""
        self._probes += 1
        return (self._post([text]).get("usage") or {}).get("prompt_tokens") or 0

    def _reads_ids(self, tokenizer: Any) -> bool:
        self._probes += 2
        (from_text,) = self._embed([SENTENCE])
        try:
            (from_ids,) = self._embed([tokenizer(SENTENCE)["input_ids"]])
        except RefusedError:
            return False
        return bool(np.linalg.norm(from_ids - from_text) <= _SAME * np.linalg.norm(from_text))

    def _keeps_ids(self, local: TextPreparer) -> bool:
        """TEI decodes ids and tokenizes them again. With a default prompt, masks are then lost."""
        (sample,) = local.cut_to(min(local.max_length, _SHORT)).prepare([_AWKWARD])
        hidden = (sample.cells >= 0) & (np.arange(len(sample.cells)) % 2 == 1)
        sent = local.masked(Query(sample, hidden)).tolist()
        again = respeller(local.tokenizer)(sent)
        misread = [sample.values[~hidden].tolist()]
        if again != sent:
            misread.append(again)
        self._probes += 2 + len(misread)
        masked, clean, *others = (
            self._embed([ids])[0] for ids in (sent, sample.values.tolist(), *misread)
        )
        least = _UNMOVED * np.linalg.norm(masked - clean)
        return all(np.linalg.norm(masked - other) > least for other in others)

    def _ask(self, batch: Sequence[Query], output: Access) -> list[np.ndarray]:
        if isinstance(self.preparer, TextPreparer):
            return self._embed([self.preparer.masked(query).tolist() for query in batch])
        return self._embed([masked_text(query, self.mask) for query in batch])


def _decoded(embedding: Any) -> Any:
    """Some servers send a list of numbers whatever was asked for."""
    if isinstance(embedding, str):
        return np.frombuffer(base64.b64decode(embedding, validate=True), "<f4")
    return embedding


def _only_model(connection: Connection, root: str) -> str | None:
    try:
        names = [entry["id"] for entry in connection.get(f"{root}/models")["data"]]
    except NoRouteError:
        return None
    return only_name(names, connection.address) if names else None
