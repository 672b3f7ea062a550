"""Finds the adapter for whatever the user gives as a model. Each is imported when needed."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from trainedon.errors import InputError, ModelError, UsageError
from trainedon.models import hub
from trainedon.models.encoder import Encoder, ModelOptions
from trainedon.models.faults import needing_memory
from trainedon.models.outputs import check_kind

_SERVERS = ("tei:", "openai:", "llamacpp:", "kserve:")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_ENDINGS = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".onnx", ".tar")
_FOLDER_FILES = ("model.safetensors", "pytorch_model.bin", "config.json")
_OTHER_FORMATS = {
    ".gguf": "Serve it with llama.cpp and give llamacpp:URL.",
    ".skops": "A scikit-learn model is audited with `trainedon origins`.",
    ".h5": "Export it to ONNX.",
    ".keras": "Export it to ONNX.",
}


@needing_memory("opening the model")
def open_model(model: object, options: ModelOptions) -> Encoder:
    """Open a name, folder, file, server, live module or function. An `Encoder` passes through."""
    check_kind(options.output_kind)
    if isinstance(model, Encoder):
        return model
    if isinstance(model, str | os.PathLike):
        return _open_spec(os.fspath(model), options)
    if _is_instance(model, "peft", "PeftModel"):
        model = _unwrap_mae(model)
    if _is_instance(model, "transformers.modeling_utils", "PreTrainedModel"):
        from trainedon.models.huggingface import open_live

        return open_live(model, options)
    if _is_instance(model, "torch.nn", "Module"):
        from trainedon.models.modules import open_module

        return open_module(model, options)
    if callable(model):
        from trainedon.models.functions import open_function

        return open_function(model, options)
    raise InputError(
        f"A {type(model).__name__} is not a model. Give a Hugging Face name or folder, "
        "a checkpoint or ONNX file, a server, a torch module or a function."
    )


def _unwrap_mae(peft_model: Any) -> Any:
    """MAE must be run layer by layer; PEFT has put the adapters into those layers."""
    inner = peft_model.get_base_model()
    is_mae = getattr(getattr(inner, "config", None), "model_type", None) == "vit_mae"
    return inner if is_mae and not peft_model.active_peft_config.is_prompt_learning else peft_model


def _open_spec(spec: str, options: ModelOptions) -> Encoder:
    if spec.startswith(_SERVERS):
        from trainedon.models.remote import open_server

        return open_server(spec, options)
    if "://" in spec:  # never repeated in the message: a URL can hold a key
        raise UsageError(f"Put the server's protocol before its URL: {', '.join(_SERVERS)}")
    if spec.startswith("timm:"):
        return _open_timm(spec.removeprefix("timm:"), options)
    path = Path(spec).expanduser()
    if path.name in _FOLDER_FILES and (path.parent / "config.json").is_file() and path.is_file():
        path = _folder_of(path) if options.family is None else path
    if path.is_file():
        return _open_file(path, options)
    is_folder = bool(spec) and path.is_dir()
    if not is_folder and (spec.endswith(_FILE_ENDINGS) or not _HUB_NAME.fullmatch(spec)):
        raise InputError(f"There is no model file or folder at {spec!r}. Check the path.")
    return _open_named(str(path) if is_folder else spec, options)


def _folder_of(file: Path) -> Path:
    """The folder stands for the file, unless other weights there would be loaded instead."""
    if file.suffix == ".bin" and any(file.parent.glob("model.safetensors*")):
        raise ModelError(
            f"The safetensors weights beside {file} would be loaded in its place. "
            "Name the folder to audit those, or move them away to audit this file."
        )
    return file.parent


def _open_named(name: str, options: ModelOptions) -> Encoder:
    config = hub.read_json(name, "config.json")
    if isinstance(config, dict) and "pretrained_cfg" in config:
        hub.refuse_adapters(name)
        return _open_timm(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", options)
    from trainedon.models.huggingface import open_named

    return open_named(name, options)


def _open_timm(name: str, options: ModelOptions) -> Encoder:
    from trainedon.models.modules import open_module
    from trainedon.models.timm_models import load_timm

    return open_module(load_timm(name), options, f"timm:{name}")


def _open_file(path: Path, options: ModelOptions) -> Encoder:
    if cure := _OTHER_FORMATS.get(path.suffix.lower()):
        raise InputError(f"{path} cannot be opened as an encoder. {cure}")
    hub.refuse_adapters(str(path), (one.name for one in path.parent.glob("adapter_*")))
    if path.suffix.lower() == ".onnx":
        from trainedon.models.onnx_file import OnnxEncoder

        return OnnxEncoder(path, options)
    from trainedon.models.families.checkpoint import open_weights
    from trainedon.models.families.files import read_checkpoint

    content = read_checkpoint(path, trust_code=options.trust_code)
    if not _is_instance(content, "torch.nn", "Module"):
        return open_weights(content, path, options)
    encoder = open_model(content, options)
    encoder.name = str(path)
    return encoder


def _is_instance(model: object, module: str, class_name: str) -> bool:
    """`isinstance`, without the seconds that importing the class would take."""
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], class_name))
