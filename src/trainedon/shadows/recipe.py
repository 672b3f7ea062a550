"""The default way to train a torch module, and fresh starting points for it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trainedon.shadows.learner import Rows

_BATCHES_SORTED_TOGETHER = 16  # texts of like length need less padding


@dataclass(frozen=True)
class Recipe:
    """AdamW with a linear decay to zero, and gradients clipped to norm 1."""

    epochs: int
    learning_rate: float
    batch_size: int

    def train(
        self, model: nn.Module, rows: Rows, loss: Callable[[nn.Module, Rows], Tensor]
    ) -> None:
        """Train in place, drawing from torch's generator."""
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, self.learning_rate, fused=True)
        steps = self.epochs * math.ceil(len(rows) / self.batch_size)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
        foreach = weights[0].device.type == "cpu" or None  # elsewhere, torch knows what works
        model.train()
        with torch.enable_grad():
            for _ in range(self.epochs):
                for batch in self._batches(rows):
                    loss(model, rows.take(batch)).backward()
                    nn.utils.clip_grad_norm_(weights, 1.0, foreach=foreach)
                    optimizer.step()
                    optimizer.zero_grad()
                    decay.step()

    def _batches(self, rows: Rows) -> list[np.ndarray]:
        order = torch.randperm(len(rows)).numpy()
        if rows.lengths is not None:
            stretch = np.arange(len(rows)) // (self.batch_size * _BATCHES_SORTED_TOGETHER)
            order = order[np.lexsort((rows.lengths[order], stretch))]
        # Even batches: a last one of a single row would break batch normalisation.
        batches = np.array_split(order, math.ceil(len(rows) / self.batch_size))
        return [batches[index] for index in torch.randperm(len(batches)).tolist()]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and then restore its generators."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def trainable_copy(module: nn.Module) -> nn.Module:
    """A float32 copy. Frozen parts stay frozen, unless the whole module was."""
    module = copy.deepcopy(module).float()
    if not any(weight.requires_grad for weight in module.parameters()):
        module.requires_grad_(True)
    return module


@torch.no_grad()
def reinitialise(module: nn.Module) -> None:
    """Forget all that training taught. Frozen weights, such as a backbone, are kept."""
    for part in module.modules():
        own = list(part.parameters(recurse=False))
        if own and not any(weight.requires_grad for weight in own):
            continue
        if reset := getattr(part, "reset_parameters", getattr(part, "_reset_parameters", None)):
            reset()
            continue
        for weight in own:
            if weight.ndim > 1:
                weight.normal_(0, min(float(weight.std(correction=0)), weight.shape[-1] ** -0.5))
            else:
                weight.fill_(float(weight.mean()))
