"""Reads the tensors of a checkpoint file without running its code."""

from __future__ import annotations

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from trainedon.errors import ModelError
from trainedon.models import hub
from trainedon.models.leftovers import MERGE, is_adapter

# Training scripts save their settings and logs beside the weights. None of their code is needed.
_OBJECTS = (
    "argparse.Namespace",
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "pathlib._local.PosixPath",
    "pathlib._local.WindowsPath",
)
_MAPPINGS = ("yacs.config.CfgNode", "mmengine.config.config.ConfigDict")
_WRAPPERS = ("model", "state_dict", "model_state_dict", "module", "teacher", "student")


class _Inert:
    """Stands in for a pickled class or function, and only keeps its state."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_checkpoint(path: Path, *, trust_code: bool) -> Any:
    """What the file holds. Only with `trust_code` can that be a whole module."""
    stand_ins: list[Any] = [(_Inert, name) for name in _OBJECTS]
    stand_ins += [(OrderedDict, name) for name in _MAPPINGS]
    cure = "Check that it is a whole PyTorch or safetensors checkpoint."
    with hub.loading(f"the checkpoint {path}", cure):
        try:
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError) as error:
            code = re.search(r"GLOBAL ([\w.]+)|TorchScript", str(error))
            if code and trust_code:
                return torch.load(path, map_location="cpu", weights_only=False)
            if code:
                raise ModelError(
                    f"Loading {path} would run code ({code[1] or code[0]}). Save only its "
                    "state_dict, or add --trust-code if you trust its source."
                ) from error
            raise ModelError(f"Cannot load the checkpoint {path}. {cure}") from error


def state_dict_of(content: Any, path: Path) -> dict[str, torch.Tensor]:
    """The named weights, out of the wrappers that training scripts put around them."""
    if found := [name for name in _tensor_names(content) if is_adapter(name)]:
        raise ModelError(f"{path} holds an adapter's weights: {hub.list_names(found)}. {MERGE}")
    while isinstance(content, Mapping):
        wrapper = next((key for key in _WRAPPERS if isinstance(content.get(key), Mapping)), None)
        if wrapper is None:
            break
        content = content[wrapper]
    entries = content.items() if isinstance(content, Mapping) else ()
    weights = {
        re.sub(r"^(module\.|_orig_mod\.)+", "", str(key)): value
        for key, value in entries
        if isinstance(value, torch.Tensor)
    }
    if not weights:
        raise ModelError(
            f"{path} holds no weights, at its top or under {', '.join(_WRAPPERS)}. "
            "Give a file that holds the model's state_dict."
        )
    return weights


def training_option(content: Any, name: str) -> Any:
    """An option of the training script, if the file keeps those under `args`."""
    args = content.get("args")
    args = args if isinstance(args, Mapping) else getattr(args, "__dict__", {})
    args = args.get("state", args)
    return args.get(name) if isinstance(args, Mapping) else None


def _tensor_names(content: Any, depth: int = 4) -> Iterator[str]:
    for key, value in content.items() if depth and isinstance(content, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield str(key)
        yield from (f"{key}.{name}" for name in _tensor_names(value, depth - 1))
