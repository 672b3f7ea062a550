"""What all models in this process share: batches sorted by length and sized for the device."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from trainedon.errors import ModelError, TrainedOnError, UsageError
from trainedon.models.encoder import Access, Encoder, Preparer, Query
from trainedon.models.faults import NoMemoryError, is_ours, lacks_memory, outline, unchained
from trainedon.models.hub import first_line
from trainedon.models.image import made_up_image

# Positions in one batch of a 768-wide model. A CPU is fastest while activations fit its cache.
_CPU_POSITIONS = 2048
_GPU_POSITIONS = 32768


class LocalEncoder(Encoder):
    """Answers queries batch by batch, halving the batch for good whenever memory runs out."""

    def __init__(
        self, name: str, batch_size: int | None, *, width: int = 768, on_cpu: bool = True
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UsageError(f"The batch size must be 1 or more, not {batch_size}.")
        self.name = name
        self.withheld: dict[Access, str] = {}
        self._batch_size = batch_size
        self._budget = (_CPU_POSITIONS if on_cpu else _GPU_POSITIONS) * 768 // max(width, 128)
        self._probes = 0

    @abstractmethod
    def _answer(self, queries: Sequence[Query], output: Access) -> Sequence[np.ndarray]:
        """One batch through the model."""

    def _length(self, query: Query, output: Access) -> int:
        """What the query costs, in positions. Queries of equal length take equal padding."""
        values = query.sample.values
        return max(len(query.hidden), values[0].size // 256 if values.ndim == 3 else 1)

    @unchained()
    def run(self, queries: Sequence[Query], output: Access) -> list[np.ndarray]:
        if output not in self.offers:
            why = self.withheld.get(output, "it has none")
            raise ModelError(
                f"{self.name} gives no {output} output: {why}. Use --access {self.offers[0]}."
            )
        lengths = [self._length(query, output) for query in queries]
        order = sorted(range(len(queries)), key=lambda index: -lengths[index])
        answers: dict[int, np.ndarray] = {}
        while len(answers) < len(order):
            longest = lengths[order[len(answers)]]
            size = self._batch_size or max(self._budget // longest, 1)
            batch = order[len(answers) : len(answers) + size]
            if self.precision == "bfloat16":  # whose rounding would depend on the padding
                batch = [index for index in batch if lengths[index] == longest]
            try:
                rows = self._answer([queries[index] for index in batch], output)
            except Exception as error:
                if is_ours(error):
                    raise
                if not lacks_memory(error):
                    self._retry_blank(queries[batch[0]], output)
                    raise self._failure(outline(error)) from None
                self._back_off(len(batch), longest)
            else:
                answers.update(zip(batch, rows, strict=True))
        return [answers[index] for index in range(len(order))]

    def _retry_blank(self, query: Query, output: Access) -> None:
        """Fail in the model's own words if a blank input of this size fails too.

        Code that is out of sight may have kept an item, so it is not asked.
        """
        if not self.opaque:
            blank = replace(query.sample, values=np.zeros_like(query.sample.values), text=None)
            with self._blamed():
                self._answer([Query(blank, query.hidden)], output)

    def _back_off(self, size: int, longest: int) -> None:
        if size == 1:
            raise NoMemoryError(
                f"{self.name} ran out of memory on a single input. Free some memory, "
                "choose another --device, or shorten texts with --max-length."
            )
        self._budget = size // 2 * longest
        self._batch_size = self._batch_size and size // 2

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Report whatever the model raises on a made-up input as its failure."""
        try:
            yield
        except TrainedOnError:
            raise
        except Exception as error:
            raise self._failure(first_line(error)) from error

    def _failure(self, cause: str) -> ModelError:
        return ModelError(
            f"{self.name} failed on its input: {cause} "
            "Check that --processor and --max-length suit it."
        )

    def extra_queries(self) -> int:
        return self._probes


def trial_query(preparer: Preparer, kind: str) -> Query:
    """A made-up input with a part hidden, for an adapter to try its model on."""
    text = "The old bridge was closed in May, so we took a boat to the city."
    [sample] = preparer.prepare([made_up_image((96, 96)) if kind == "image" else text])
    return Query(sample, (sample.cells >= 0) & (sample.cells % 4 == 0))
