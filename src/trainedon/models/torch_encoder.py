"""Runs a private copy of a torch module, in bfloat16 where that is faster and agrees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from trainedon.errors import ModelError, UsageError
from trainedon.models.device import has_bfloat16, pick_device
from trainedon.models.encoder import ModelOptions
from trainedon.models.local import LocalEncoder, trial_query
from trainedon.models.weights import frozen_copy, untrained

_WIDE = 512  # narrower models gain too little from bfloat16
_AGREEMENT = 0.05  # the error that bfloat16 may add, as a share of an output's size


class TorchEncoder(LocalEncoder):
    """A subclass sets `fingerprint`, `preparer` and `offers`, then calls `_choose_precision`."""

    def __init__(self, module: nn.Module, name: str, options: ModelOptions, *, width: int) -> None:
        if options.precision not in ("auto", "float32", "bfloat16"):
            raise UsageError("The precision must be auto, float32 or bfloat16.")
        self.device = pick_device(options.device)
        super().__init__(name, options.batch_size, width=width, on_cpu=self.device.type == "cpu")
        self.module = frozen_copy(module, self.device)
        self._options = options
        self._width = width

    @contextmanager
    def _inference(self) -> Iterator[None]:
        half = self.precision == "bfloat16"
        # Not inference_mode: BEiT caches tensors per process, and the user's training would fail.
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, half):
            yield

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.device)

    def _choose_precision(self) -> None:
        wanted = self._options.precision
        if wanted == "bfloat16":
            self._use_bfloat16()
        elif wanted == "auto" and self._width >= _WIDE and has_bfloat16(self.device):
            exact, module = self._trial(), self.module
            self._use_bfloat16()
            try:
                agrees = all(map(_agree, exact, self._trial()))
            except ModelError:  # it has an operation without a bfloat16 kernel
                agrees = False
            if not agrees:
                self.module, self.precision = module, "float32"

    def _trial(self) -> list[np.ndarray]:
        query = trial_query(self.preparer, self._options.kind)
        self._probes += len(self.offers)
        return [self.run([query], output)[0] for output in self.offers]

    def _use_bfloat16(self) -> None:
        self.module = frozen_copy(self.module, self.device, bfloat16=True)
        self.precision = "bfloat16"
        # Adding a branch to a float32 residual keeps it float32; Swin's merges start a new one.
        for path, layer in self.module.named_modules():
            if path.endswith(("downsample", "patch_embeddings.projection", "patch_embed.proj")):
                layer.register_forward_hook(_to_float32)

    def doubts(self, texts: Sequence[str]) -> list[str]:
        doubt = "The model's weights are as before any training. Load its checkpoint."
        return [doubt] * untrained(self.module.parameters())

    def close(self) -> None:
        self.module = None


def _to_float32(_layer: nn.Module, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
    return output.float()


def _agree(exact: np.ndarray, rounded: np.ndarray) -> bool:
    # Tokens often share a large offset, which carries nothing and would hide the error.
    signal = exact - exact.mean(axis=0) if exact.ndim == 2 else exact
    return bool(np.linalg.norm(rounded - exact) <= _AGREEMENT * np.linalg.norm(signal))
