"""A small pre-training loop, for the demo and the benchmarks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trainedon import progress
from trainedon.errors import ModelError

Loss = Callable[[Tensor], Tensor]  # a batch of items to one number
_EPOCHS_PER_CHECKPOINT = 10


@dataclass(frozen=True)
class Schedule:
    """AdamW, with a linear warm-up and a cosine decay."""

    epochs: int
    learning_rate: float
    batch_size: int = 32
    weight_decay: float = 0.01
    warmup: float = 0.05  # share of all steps

    def rate(self, done: float) -> float:
        """The learning rate when the share `done` of the steps is over."""
        return self.learning_rate * min(done / self.warmup, (1 + math.cos(math.pi * done)) / 2)


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Make torch's draws in this block depend on `key` alone, and then restore its generators."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        yield


def train(
    model: nn.Module,
    loss: Loss,
    items: Tensor,
    schedule: Schedule,
    *,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> list[float]:
    """Train `model` in place on the rows of `items`, and return each epoch's mean loss.

    `loss` may draw masks from torch's generator. A run that resumes from `checkpoint` ends with
    the same weights as one that was never interrupted.
    """
    device = next(model.parameters()).device
    optimizer = _optimizer(model, schedule)
    history = _resume(checkpoint, model, optimizer) if checkpoint else []
    model.train()
    with progress.task("Training", schedule.epochs - len(history)) as advance:
        for epoch in range(len(history), schedule.epochs):
            with seeded(seed, epoch):
                batches = torch.randperm(len(items)).split(schedule.batch_size)
                total = 0.0
                for step, rows in enumerate(batches):
                    rate = schedule.rate((epoch + (step + 0.5) / len(batches)) / schedule.epochs)
                    total += _step(model, loss, items[rows].to(device), optimizer, rate)
            history.append(total / len(batches))
            if checkpoint and len(history) % _EPOCHS_PER_CHECKPOINT == 0:
                _save(checkpoint, model, optimizer, history)
            advance(1)
    model.zero_grad()
    model.eval()
    return history


def _optimizer(model: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


def _step(
    model: nn.Module, loss: Loss, batch: Tensor, optimizer: torch.optim.Optimizer, rate: float
) -> float:
    with torch.autocast(batch.device.type, torch.bfloat16, enabled=_has_bfloat16(batch.device)):
        value = loss(batch)
    if not value.isfinite():
        raise ModelError("Training diverged: the loss is not finite. Lower the learning rate.")
    optimizer.zero_grad()
    value.backward()
    foreach = True if batch.is_cpu else None  # MPS has no such kernels, so torch chooses there
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=foreach)
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.step()
    return value.item()


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only the hardware's own counts."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _save(
    checkpoint: Path, model: nn.Module, optimizer: torch.optim.Optimizer, history: list[float]
) -> None:
    partial = checkpoint.with_suffix(".partial")
    torch.save((model.state_dict(), optimizer.state_dict(), history), partial)
    partial.replace(checkpoint)


def _resume(checkpoint: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    if not checkpoint.exists():
        return []
    weights, moments, history = torch.load(checkpoint, map_location="cpu", weights_only=True)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    return history
