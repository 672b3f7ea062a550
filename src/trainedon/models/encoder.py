"""The one interface that methods see. An encoder never learns which set an item came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

Access = Literal["head", "tokens", "pooled"]
ACCESS_LEVELS: tuple[Access, ...] = ("head", "tokens", "pooled")  # strongest first


@dataclass(frozen=True)
class ModelOptions:
    """The user's options for opening a model, by their names in the command."""

    kind: Literal["text", "image"]  # of the data
    device: str | None = None
    processor: Any = None  # a name, a folder, or a live tokenizer or image processor
    trust_code: bool = False
    output_kind: str | None = None
    max_length: int | None = None
    family: str | None = None
    served_name: str | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    batch_size: int | None = None

    def shaping(self) -> dict[str, Any]:
        """The options that may change a score: all but those known not to."""
        return {k: v for k, v in vars(self).items() if k not in ("kind", "device", "batch_size")}


@dataclass(frozen=True, eq=False)
class Sample:
    """One item as a model takes it. L is the number of positions in its token output."""

    values: np.ndarray  # text: (L,) token ids; image: (3, H, W) float32, normalised
    cells: np.ndarray  # (L,) the word or patch that each position belongs to; -1: never hidden
    truncated: bool = False
    text: str | None = None  # for models that take strings


@dataclass(frozen=True, eq=False)
class Query:
    """One input through the model once.

    Hidden text positions become the mask token. Hidden patches become zero in the normalised
    image, except for the `head` output, where they are hidden as in the model's pre-training.
    """

    sample: Sample
    hidden: np.ndarray  # (L,) bool, True = hidden; all False is the clean pass


class Preparer(Protocol):
    """Turns texts or RGB images into samples."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that shapes a sample, as JSON values. It is part of the cache key."""

    def prepare(self, contents: Sequence[Any]) -> list[Sample]:
        """One sample each. One that the model cannot be asked about has no cell to hide."""


class Encoder(ABC):
    """A frozen model."""

    name: str  # for people; it holds no secret
    fingerprint: str  # of the weights, or of what a server says it serves
    preparer: Preparer
    offers: tuple[Access, ...]  # strongest first
    withheld: Mapping[Access, str] = {}  # levels whose weights are faulty, and what the fault is
    host: str | None = None  # set if items leave this process; nothing is sent before `run`
    opaque: bool = False  # True if the fingerprint can stay the same when the weights change
    whole_words: bool = False  # True if a mask must cover whole words
    mask_ratio: float | None = None  # the share hidden in pre-training, if known
    precision: str = "float32"

    @abstractmethod
    def run(self, queries: Sequence[Query], output: Access) -> list[np.ndarray]:
        """Answer any number of queries, in order, as float32; batching is the encoder's job.

        head: (H,) the pre-training loss at each hidden position, in position order.
        tokens: (L, D) the last layer, a row for each entry of the sample's `cells`.
        pooled: (D,) one embedding, or logits.
        """

    def extra_queries(self) -> int:
        """Inputs that the adapter itself put through the model, to check it."""
        return 0

    def doubts(self, texts: Sequence[str]) -> list[str]:
        """What can be seen to be wrong with it, with the cure. `texts` are some that it got."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release connections and memory."""
