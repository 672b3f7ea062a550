"""What all served models share."""

from __future__ import annotations

import hashlib
import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainedon.errors import UsageError
from trainedon.models.encoder import Access, Encoder, ModelOptions, Query
from trainedon.models.faults import unchained
from trainedon.models.remote.address import Address
from trainedon.models.remote.batches import Batches
from trainedon.models.remote.connection import Connection
from trainedon.models.remote.replies import expecting_protocol, untrusted

BATCH_SIZE = 32
SENTENCE = "the people of a city read"  # for probes
_ROWS = 2048  # token embeddings in one reply
_HEAD_ROWS = 128  # these are as wide as the vocabulary
_VALUES = 2**19  # numbers in one request


class Served(Encoder):
    """A model behind a URL. A subclass speaks one protocol."""

    opaque = True

    def __init__(self, connection: Connection, options: ModelOptions, identity: Any) -> None:
        """`identity` is what the server says it serves, as JSON values."""
        self.connection = connection
        self.address = connection.address
        self.host = self.address.host
        self.name = self.address.name
        if options.served_name:
            self.name += f" ({self.address.quote(options.served_name)})"
        described = self.address.redact(json.dumps([self.name, identity], sort_keys=True))
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()
        self.batches = Batches(options.batch_size or BATCH_SIZE)
        self._widths: dict[Access, int] = {}
        self._probes = 0

    @abstractmethod
    def _ask(self, batch: Sequence[Query], output: Access) -> list[np.ndarray]:
        """The answers to one batch, in order."""

    @unchained()
    def run(self, queries: Sequence[Query], output: Access) -> list[np.ndarray]:
        if not queries:
            return []
        self.address.has_items = True
        most = _VALUES // max(query.sample.values.size or 1 for query in queries)
        if self.offers != ("pooled",):  # then even a pooled answer may arrive token by token
            rows = _HEAD_ROWS if output == "head" else _ROWS
            most = min(most, rows // max(len(query.hidden) or 1 for query in queries))
        return self.batches.run(lambda batch: self._checked(batch, output), queries, most)

    def probe(self, query: Query, output: Access = "pooled") -> np.ndarray:
        """The answer to one query of our own making."""
        self._probes += 1
        return self._checked([query], output)[0]

    def _checked(self, batch: Sequence[Query], output: Access) -> list[np.ndarray]:
        with expecting_protocol(self.address):
            answers = self._ask(batch, output)
        for answer in answers if output != "head" else []:
            width = self._widths.setdefault(output, answer.shape[-1])
            if answer.shape[-1] != width:
                raise untrusted(f"vectors of length {width}, then of length {answer.shape[-1]}")
        return answers

    def extra_queries(self) -> int:
        return self._probes

    def close(self) -> None:
        self.connection.close()


def only_name(names: Sequence[str], address: Address) -> str:
    """The model to audit where the user named none."""
    if len(names) != 1:
        raise UsageError(
            f"{address.host} lists {len(names)} models ({address.quote(', '.join(names))}). "
            "Name the one to audit with --served-name."
        )
    return names[0]
