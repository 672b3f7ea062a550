"""Strict, quiet loading from a Hugging Face name or folder."""

from __future__ import annotations

import json
import logging
import os
import pickle
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from trainedon.errors import ModelError, TrainedOnError
from trainedon.models.faults import needing_memory
from trainedon.models.leftovers import MERGE, adapter_files, dropped_weights, is_adapter

# Unless set, transformers asks the hub to open a public pull request on a model with .bin weights.
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_DEPTH = 3  # of the sub-folders that are searched for adapters
_QUANTISED = ("quantization_config", "quantization", "compression_config")


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the logs, bars and warnings of the Hugging Face libraries, then restore them."""
    from transformers.utils import logging as hf_logging

    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in (hf_logging.get_logger(), logging.getLogger("huggingface_hub")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if hf_logging.is_progress_bar_enabled():
            undo.callback(hf_logging.enable_progress_bar)
            hf_logging.disable_progress_bar()
        if _NO_CONVERSION not in os.environ:
            undo.callback(os.environ.pop, _NO_CONVERSION)
            os.environ[_NO_CONVERSION] = "1"
        yield


@contextmanager
def loading(what: str, cure: str) -> Iterator[None]:
    """Load quietly, and turn whatever a library raises on a bad file into a `ModelError`."""
    try:
        with needing_memory(f"loading {what}"), quiet():
            yield
    except TrainedOnError:
        raise
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError):
            raise ModelError(
                f"Cannot load {what}: its weights are damaged, or a pickle that would run code. "
                "Convert them to safetensors, or add --trust-code if you trust their source."
            ) from error
        if "trust_remote_code" in str(error):
            raise _needs_trust(what) from error
        raise ModelError(f"Cannot load {what}: {first_line(error)} {cure}") from error


def first_line(error: BaseException) -> str:
    """The gist of another library's error, as a sentence."""
    lines = [line.strip() for line in str(error).strip().splitlines()] or [type(error).__name__]
    gist = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    return gist[:300].rstrip(".: ") + "."


def load_config(name: str, *, trust_code: bool = False) -> Any:
    """The model's `PreTrainedConfig`."""
    refuse_adapters(name)
    cure = "Give a Hugging Face name, a folder that holds config.json, or a checkpoint file."
    with loading(f"the model {name}", cure):
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(name, trust_remote_code=trust_code)
    if any(getattr(config, key, None) for key in _QUANTISED):
        raise ModelError(
            f"{name} is quantised, and trainedon runs only plain weights. Give the model that it "
            "was made from, save it again after dequantize(), or pass a function that calls it."
        )
    config._attn_implementation = None  # a config can name a kernel to download and run
    return config


def load_tokenizer(name: str, *, trust_code: bool = False, **arguments: Any) -> Any:
    """The tokenizer saved under `name`."""
    cure = "Name the model's tokenizer with --processor."
    with loading(f"a tokenizer from {name}", cure):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_code, **arguments)
    refuse_own_code(name, tokenizer.init_kwargs.get("auto_map"), trust_code)
    # Without vocabulary files, transformers makes a tokenizer that turns every word into [UNK].
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ModelError(f"{name} holds no tokenizer vocabulary. {cure}")
    return tokenizer


def load_weights(
    loader: Any, name: str, *, trust_code: bool = False, config: Any = None
) -> tuple[Any, set[str]]:
    """A float32 model in eval mode, and the weights that its files lack or hold in another shape.

    `loader` is a transformers class such as `AutoModel`. The caller decides which gaps matter.
    """
    import torch

    config = config or load_config(name, trust_code=trust_code)
    own = own_classes(config)
    refuse_own_code(name, own, trust_code)
    if own and loader.__name__.startswith("Auto") and loader.__name__ not in own:
        raise ModelError(
            f"The code that comes with {name} has no class for {loader.__name__}. "
            "Load the model in Python and pass that."
        )
    cure = "Check that its weights are there, whole, and belong to its config.json."
    with loading(f"the model {name}", cure), torch.random.fork_rng(devices=[]):
        model, found = loader.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            trust_remote_code=trust_code,
            weights_only=not trust_code,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    patterns = {_unnumbered(key) for key in model.base_model.state_dict()}
    prefix = f"{model.base_model_prefix}."
    if extra := [
        key for key in found["unexpected_keys"] if _unnumbered(key.removeprefix(prefix)) in patterns
    ]:
        raise ModelError(
            f"{name} holds layers that its config.json leaves out: {list_names(extra)}. "
            "Use the config.json that was saved with these weights."
        )
    missing = {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}
    if extra := dropped_weights(model, found["unexpected_keys"]):
        if not any(map(is_adapter, extra)):  # then they may only have been renamed
            refuse_missing(name, [key for key in missing if key.startswith(prefix)])
        raise ModelError(
            f"{name} holds weights that a {config.model_type} model has no place for: "
            f"{list_names(extra)}. {MERGE}"
        )
    return model, missing


def load_model(loader: Any, name: str, *, trust_code: bool = False, config: Any = None) -> Any:
    """As `load_weights`, but every weight must be there."""
    model, missing = load_weights(loader, name, trust_code=trust_code, config=config)
    refuse_missing(name, missing)
    return model


def refuse_missing(name: str, missing: Collection[str]) -> None:
    """Stop if any weight is named, because a library would fill it in at random."""
    if missing:
        raise ModelError(
            f"{name} lacks weights that it needs, or holds them in another shape: "
            f"{list_names(missing)}. Give the complete, unedited checkpoint."
        )


def own_classes(config: Any) -> list[str]:
    """The transformers loaders for which a model brings its own code."""
    return [key for key in getattr(config, "auto_map", None) or () if key.startswith("AutoModel")]


def refuse_own_code(name: str, classes: object, trust_code: bool) -> None:
    """Where it can, transformers puts a class of its own in the place of untrusted code."""
    if classes and not trust_code:
        raise _needs_trust(name)


def _needs_trust(what: str) -> ModelError:
    return ModelError(
        f"Cannot load {what} without running code that comes with it. "
        "Add --trust-code if you trust its source."
    )


def refuse_adapters(name: str, files: Iterable[str] | None = None) -> None:
    """Stop if an adapter is among the model's `files`: by default, all that `name` holds."""
    if found := adapter_files(_list_files(name) if files is None else files):
        raise ModelError(
            f"{name} comes with an adapter that the audit would leave out: {list_names(found)}. "
            f"{MERGE} To audit the weights without it, give them a folder of their own."
        )


def _list_files(name: str) -> list[str]:
    folder: Path | None = Path(name)
    if not Path(name).is_dir():
        from huggingface_hub import list_repo_files

        with suppress(Exception), quiet():
            return list_repo_files(name)
        found = find_file(name, "adapter_config.json") or find_file(name, "config.json")
        folder = found and found.parent  # offline, what is in the cache is all that can be known
    patterns = ["[!.]*/" * depth + "*" for depth in range(_DEPTH + 1)]
    return [str(f.relative_to(folder)) for one in patterns if folder for f in folder.glob(one)]


def list_names(names: Collection[str], most: int = 8) -> str:
    """The first few names, and how many follow."""
    shown = ", ".join(sorted(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def find_file(name: str, filename: str) -> Path | None:
    """A file of the model's folder or repository, if it has one."""
    with loading(f"{filename} from {name}", "Check the name and the connection."):
        from transformers.utils import cached_file

        path = cached_file(name, filename, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def find_folder(name: str, path: str) -> str:
    """A sub-folder of the model's folder or repository."""
    from huggingface_hub import snapshot_download

    root = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=f"{path}/*")
    return str(Path(root, path))


def read_json(name: str, filename: str) -> Any:
    """A JSON file of the model's folder or repository; None if it has none."""
    path = find_file(name, filename)
    with loading(f"{filename} from {name}", "Restore the file as it was saved."):
        return json.loads(path.read_bytes()) if path else None


def _unnumbered(key: str) -> str:
    return re.sub(r"\.\d+\.", ".N.", key)
