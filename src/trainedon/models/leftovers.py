"""Tells which of the files and weights that loading leaves out are part of the model."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any

MERGE = (
    "Merge any adapter into its base (in PEFT, merge_and_unload() and then save_pretrained() to an "
    "empty folder), or load the whole model in Python and pass that."
)
_ADAPTER = re.compile(r"(?<![a-z])(adapters?|lora|peft|ia3|prompts?|prefix)(?![a-z])", re.I)
_WEIGHT_FILES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
# What checkpoints call the parts that come after an encoder, or beside it in training.
_OUTSIDE = re.compile(
    r"[^.]*(head|neck|classifier|predict|project|pool|decoder|regress|outputs|logits|summary|loss"
    r"|teacher|student|target|momentum)|(cls|score|fpn|layernorm|ema|data_preprocessor)\.|vocab_"
)
# Tables that models compute for themselves, and weights that public files hold but never use.
_IDLE = re.compile(
    r"(position_ids|token_type_ids|position_index|inv_freq|attn_mask|num_batches_tracked|mask_token"
    r"|\.attn\.(masked_)?bias|_embeddings\._weight|embeddings_project\.(weight|bias))$"
)


def adapter_files(names: Iterable[str]) -> list[str]:
    return [
        str(path)
        for path in map(PurePath, names)
        if path.name == "adapter_config.json"
        or (path.suffix in _WEIGHT_FILES and is_adapter(path.name))
    ]


def is_adapter(name: str) -> bool:
    return bool(_ADAPTER.search(name))


def is_spare(key: str) -> bool:
    """Whether an encoder is known to compute the same without the weight of this name."""
    return not is_adapter(key) and bool(_OUTSIDE.match(key) or _IDLE.search(key))


def dropped_weights(model: Any, unexpected: Collection[str]) -> list[str]:
    """Of the weights that a transformers model had no place for, those that may matter."""
    weights = (key for key in model.state_dict() if key.endswith(".weight"))
    layers = tuple(key.removesuffix("weight") for key in weights)
    return [
        key
        for key in unexpected
        if not is_spare(key.removeprefix(f"{model.base_model_prefix}."))
        or (key.startswith(layers) and not _IDLE.search(key))
    ]
