"""A module's weights: a private copy to run, a fingerprint, and signs of re-initialisation."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import nn

from trainedon.errors import ModelError
from trainedon.models.faults import needing_memory
from trainedon.models.hub import first_line, list_names


@needing_memory("copying the model")
def frozen_copy(module: nn.Module, device: torch.device, *, bfloat16: bool = False) -> Any:
    """A float32 copy in eval mode, so that the original keeps its flags, config and device.

    Weights that need no conversion are shared, not copied. With `bfloat16`, only the linear
    layers' weights take that type, for use under autocast.
    """
    if packed := [
        name
        for name, weight in module.named_parameters()
        if weight.is_meta or (type(weight) is not nn.Parameter and _is_packed(weight))
    ]:
        raise ModelError(
            f"The module's weights are quantised or offloaded, so it cannot be copied for scoring: "
            f"{list_names(packed)}. Put it in eval mode and pass a function that calls it."
        )
    linear = {id(p) for m in module.modules() if type(m) is nn.Linear for p in m.parameters()}
    linear -= {id(m.weight) for m in module.modules() if isinstance(m, nn.Embedding)}  # tied
    copies: dict[int, Any] = {}
    for weight in module.parameters():
        dtype = torch.bfloat16 if bfloat16 and id(weight) in linear else torch.float32
        moved = weight.detach().to(device, dtype if weight.is_floating_point() else None)
        copies[id(weight)] = nn.Parameter(moved, requires_grad=False)
    for buffer in module.buffers():
        kind = torch.float32 if buffer.is_floating_point() else None
        copies[id(buffer)] = buffer.detach().to(device, kind, copy=True)
    try:
        return copy.deepcopy(module, copies).eval()
    except (TypeError, RuntimeError) as error:
        raise ModelError(
            f"The module cannot be copied for scoring: {first_line(error)} "
            "Put it in eval mode and pass a function that calls it."
        ) from error


def _is_packed(weight: torch.Tensor) -> bool:
    return hasattr(weight, "quant_state") or not weight.is_floating_point()


def fingerprint(module: nn.Module, settings: str = "", skip: Collection[str] = ()) -> str:
    """SHA-256 over `settings` and every weight's name, shape and value, but for those to `skip`."""
    digest = hashlib.sha256((settings + _adapters_in_use(module)).encode())
    for name, tensor in sorted(module.state_dict().items()):
        if isinstance(tensor, torch.Tensor) and name not in skip:
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(tensor.detach().float().cpu().contiguous().numpy().reshape(-1).data)
    return digest.hexdigest()


def _adapters_in_use(module: nn.Module) -> str:
    """Which of a live model's PEFT adapters are on, unless that is just the default one."""
    layers = (one for one in module.modules() if hasattr(type(one), "adapter_layer_names"))
    states = {(one.disable_adapters, *one.active_adapters) for one in layers}  # type: ignore[misc]
    return repr(sorted(states)) if states - {(False, "default")} else ""


def untrained(weights: Iterable[torch.Tensor]) -> bool:
    """Whether there are biases or norm scales, and all still hold one value, as when made."""
    vectors = [weight for weight in weights if weight.ndim == 1 and len(weight) > 1]
    return bool(vectors) and all(bool((vector == vector[0]).all()) for vector in vectors)


def refuse_reinitialised(name: str, encoder: nn.Module) -> None:
    """Stop if some blocks of a trained encoder are as they were before any training."""
    blocks = {
        f"{path}.{index}": untrained(block.parameters())
        for path, stack in encoder.named_modules()
        if isinstance(stack, nn.ModuleList)
        for index, block in enumerate(stack)
        if any(isinstance(part, nn.LayerNorm) for part in block.modules())
    }
    fresh = [path for path, is_fresh in blocks.items() if is_fresh]
    if 0 < len(fresh) < len(blocks):
        raise ModelError(
            f"Some layers of {name} were re-initialised, or never loaded: {list_names(fresh)}. "
            "Give the complete, unedited checkpoint."
        )
