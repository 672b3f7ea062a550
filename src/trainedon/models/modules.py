"""A torch module that is not a transformers model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from trainedon.errors import ModelError
from trainedon.models.encoder import Access, Encoder, ModelOptions, Query
from trainedon.models.functions import IDS, PIXELS, named_arrays, takes_mask
from trainedon.models.graph import Graph
from trainedon.models.processors import require_kind, with_default
from trainedon.models.sentence_models import SentenceModel, sentence_preparer
from trainedon.models.timm_models import timm_preparer
from trainedon.models.torch_encoder import TorchEncoder
from trainedon.models.weights import fingerprint, refuse_reinitialised


class ModuleEncoder(TorchEncoder):
    """Calls the module on pixels, or on token ids and, if it takes one, their attention mask."""

    opaque = True  # the fingerprint covers its weights, but not its code

    def __init__(
        self, module: nn.Module, name: str, options: ModelOptions, settings: str = ""
    ) -> None:
        linear = [min(m.weight.shape) for m in module.modules() if type(m) is nn.Linear]
        width = int(np.median(linear)) if len(linear) > 2 else 0
        super().__init__(module, name, options, width=width)
        self.fingerprint = fingerprint(module, settings)
        inputs = PIXELS if options.kind == "image" else IDS[: 1 + takes_mask(module.forward)]
        self._graph = Graph(inputs, (), self._call, options)
        with self._blamed():
            self._graph.probe()
        self._probes += 1
        self.preparer, self.offers = self._graph.preparer, self._graph.offers
        self._choose_precision()

    def _call(self, feed: dict[str, np.ndarray], _names: Sequence[str]) -> dict[str, Any]:
        with self._inference():
            return named_arrays(self.module(*map(self._tensor, feed.values())))

    def _answer(self, queries: Sequence[Query], output: Access) -> Sequence[np.ndarray]:
        return self._graph.answer(queries, output)

    def _failure(self, cause: str) -> ModelError:
        return ModelError(
            f"{self.name} failed on its input: {cause} A module receives pixels "
            "(batch, 3, height, width) as --processor prepares them, or token ids (batch, tokens) "
            "and their attention mask. Wrap one that takes anything else in a function."
        )


class _Timm(nn.Module):
    """Gives the last layer's tokens, and a classifier's logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        tokens = self.model.forward_features(pixels)
        logits = {"logits": self.model.forward_head(tokens)} if self.model.num_classes else {}
        return {"last_hidden_state": tokens, **logits}


def open_module(module: Any, options: ModelOptions, name: str | None = None) -> Encoder:
    """Models of timm and sentence-transformers bring their preprocessing; others need one."""
    name = name or type(module).__name__
    if hasattr(module, "pretrained_cfg") and hasattr(module, "forward_features"):
        require_kind(name, "image", options)
        refuse_reinitialised(name, module)
        return ModuleEncoder(_Timm(module), name, with_default(options, timm_preparer(module)))
    if hasattr(module, "tokenizer") and hasattr(module, "max_seq_length"):
        require_kind(name, "text", options)
        preparer = sentence_preparer(module, name, options)
        model = SentenceModel(module, preparer.prompt_length)
        return ModuleEncoder(model, name, replace(options, processor=preparer), model.settings)
    return ModuleEncoder(module, name, options)
