"""Sends queries in concurrent batches, and learns how large a batch the server takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool

import numpy as np

from trainedon.models.encoder import Query
from trainedon.models.remote.failures import RefusedError

IN_FLIGHT = 4
Answer = Callable[[Sequence[Query]], list[np.ndarray]]


class Batches:
    def __init__(self, size: int) -> None:
        self.size = max(1, size)  # it only shrinks

    def run(self, answer: Answer, queries: Sequence[Query], most: int) -> list[np.ndarray]:
        """Answer the queries in order, with at most `most` of them in a request."""
        step = max(1, min(self.size, most))

        def work(start: int) -> tuple[int, list[np.ndarray]]:
            return start, list(self._split(answer, queries[start : start + step]))

        starts = range(0, len(queries), step)
        # This pool's threads are daemons, so an error or Ctrl-C does not wait for a slow server.
        with ThreadPool(IN_FLIGHT) as pool:
            done = dict(pool.imap_unordered(work, starts))
        return [one for start in starts for one in done[start]]

    def _split(self, answer: Answer, batch: Sequence[Query]) -> Iterator[np.ndarray]:
        while batch:
            part = batch[: self.size]
            try:
                yield from answer(part)
                batch = batch[len(part) :]
            except RefusedError as error:
                if len(part) == 1:
                    raise RefusedError(f"{error} {_describe(part[0])}") from None
                self.size = min(self.size, (len(part) + 1) // 2)


def _describe(query: Query) -> str:
    if query.sample.text is None:
        return "It refused a single image. Check --processor and the server's limit on requests."
    return (
        f"It refused a single text, of {len(query.sample.text):,} characters. If that is too long "
        "for it, give a lower --max-length; otherwise see the server's log."
    )
