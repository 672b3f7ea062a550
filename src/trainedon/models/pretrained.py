"""What the text and image models of the transformers library share: which outputs are real."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from trainedon.errors import TrainedOnError
from trainedon.models.encoder import ACCESS_LEVELS, Access, ModelOptions, Query
from trainedon.models.hub import list_names, refuse_missing
from trainedon.models.pipeline import Reading
from trainedon.models.pooling import Pooling
from trainedon.models.torch_encoder import TorchEncoder
from trainedon.models.weights import fingerprint, refuse_reinitialised, untrained

Task = Literal["masked", "classifier", "encoder"]
_BOOKKEEPING = ("_name_or_path", "architectures", "dtype", "transformers_version")


@dataclass(frozen=True)
class Pretrained:
    """A transformers model and what is known of it."""

    model: Any
    name: str
    origin: str | None = None  # where its tokenizer or image processor is
    missing: Collection[str] = ()  # weights that were not loaded
    pooling: nn.Module = field(default_factory=Pooling)
    reading: Reading | None = None
    queries: int = 0  # inputs that went through it while it was loaded


def task_of(architecture: str) -> Task:
    """What a transformers class is for, by its name."""
    if architecture.endswith(("ForMaskedLM", "MAEForPreTraining")):
        return "masked"
    # BEiT's head predicts the codes of a tokenizer that its checkpoints do not include.
    if architecture.endswith("MaskedImageModeling") and not architecture.startswith("Beit"):
        return "masked"
    if architecture.endswith(("ForSequenceClassification", "ForImageClassification")):
        return "classifier"
    return "encoder"


class PretrainedEncoder(TorchEncoder):
    """Offers the head, or a classifier's logits, only if their weights are real."""

    def __init__(self, found: Pretrained, options: ModelOptions) -> None:
        model = found.model
        tasks = (task_of(cls.__name__) for cls in type(model).__mro__)
        self.task = next((task for task in tasks if task != "encoder"), "encoder")
        inside = "" if model.base_model is model else f"{model.base_model_prefix}."
        body = {inside + key for key in model.base_model.state_dict() if "pooler" not in key}
        refuse_missing(found.name, body.intersection(found.missing))
        refuse_reinitialised(found.name, model.base_model)

        parts = nn.ModuleDict({"model": model, "pooling": found.pooling})
        width = getattr(model.config, "hidden_size", 768)
        super().__init__(parts, found.name, options, width=width)
        config = {k: v for k, v in model.config.to_dict().items() if k not in _BOOKKEEPING}
        settings = json.dumps([config, repr(found.pooling)], sort_keys=True, default=str)
        self.fingerprint = fingerprint(parts, settings, {f"model.{key}" for key in found.missing})
        self._probes += found.queries
        self._origin, self._reading = found.origin, found.reading
        if self.task != "encoder" and (fault := _head_fault(found)):
            self.withheld["head" if self.task == "masked" else "pooled"] = fault
        levels = ACCESS_LEVELS if self.task == "masked" else ACCESS_LEVELS[1:]
        self.offers = tuple(level for level in levels if level not in self.withheld)

    @property
    def model(self) -> Any:
        return self.module["model"]

    def doubts(self, texts: Sequence[str]) -> list[str]:
        doubts = super().doubts(texts)
        with suppress(TrainedOnError):  # it has no processor of its own
            if self._options.processor is not None and not self._prepares_as_its_own(texts):
                doubts.append(
                    "--processor prepares these items otherwise than the model's own does. Leave "
                    "it out, or if the model's own is wrong, replace that in its folder."
                )
        return doubts

    @abstractmethod
    def _prepares_as_its_own(self, texts: Sequence[str]) -> bool:
        """Whether the given processor does what the one beside the weights does."""

    @abstractmethod
    def _forward(self, queries: Sequence[Query], output: Access) -> torch.Tensor:
        """head: every query's losses end to end; tokens: (B, L, D), padded; pooled: (B, D)."""

    def _answer(self, queries: Sequence[Query], output: Access) -> Sequence[np.ndarray]:
        with self._inference():
            values = self._forward(queries, output).float().cpu().numpy()
        if output == "head":
            return np.split(values, np.cumsum([query.hidden.sum() for query in queries])[:-1])
        if output == "tokens":
            return [row[: len(query.hidden)] for row, query in zip(values, queries, strict=True)]
        return list(values)


def _head_fault(found: Pretrained) -> str | None:
    if found.missing:
        return f"it lacks the weights {list_names(found.missing)}"
    body = set(found.model.base_model.parameters())
    head = {key: weight for key, weight in found.model.named_parameters() if weight not in body}
    if untrained(head.values()) and not untrained(body):
        return f"the weights {list_names(head)} are newly initialised"
    return None
