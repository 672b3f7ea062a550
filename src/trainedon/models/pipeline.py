"""The settings of a sentence-transformers model. Each is applied, known to be idle, or refused."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from trainedon.errors import ModelError
from trainedon.models import hub

CURE = "Load it with sentence-transformers in Python, and pass its `encode` method as the model."
_OLDER_NAMES = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_TOKENIZER_KEYS = ("tokenizer_args", "processor_kwargs")
_LOADING_KEYS = ("model_args", "model_kwargs", "config_args", "config_kwargs")
_TOKENIZER_ARGS = ("do_lower_case", "strip_accents", "add_prefix_space", "model_max_length")
_IDLE_ARGS = ("trust_remote_code", "use_fast", "padding_side", "dtype", "torch_dtype")
_IDLE_MODEL_ARGS = (*_IDLE_ARGS, "attn_implementation", "add_pooling_layer", "use_cache")
_TRANSFORMER = ("max_seq_length", "do_lower_case", "unpad_inputs", *_TOKENIZER_KEYS, *_LOADING_KEYS)
_PLAIN_TRANSFORMER = {
    "transformer_task": ("feature-extraction", "sequence-classification"),
    "module_output_name": ("token_embeddings", "scores"),
    "modality_config": [
        {"text": {"method": "forward", "method_output_name": output}}
        for output in ("last_hidden_state", "logits")
    ],
}
_WHOLE = ("prompts", "default_prompt_name", "truncate_dim")
_IDLE = ("__version__", "requirements", "similarity_fn_name", "activation_fn")
_PLAIN_WHOLE = {"model_type": ("SentenceTransformer", "CrossEncoder")}


@dataclass(frozen=True)
class Reading:
    """How a pipeline reads a text, beyond what its tokenizer's files say."""

    lower: bool = False
    length: int | None = None
    prompt: str = ""
    tokenizer_args: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Pipeline:
    """A folder's or repository's settings; all empty for a model that has none."""

    name: str
    folder: str  # of the transformer and its tokenizer
    steps: list[tuple[str, str]]  # each one's class and sub-folder
    whole: dict[str, Any]
    transformer: dict[str, Any]

    @property
    def reading(self) -> Reading:
        with hub.loading(f"the settings of {self.name}", "Restore them as they were saved."):
            given = self._arguments(_TOKENIZER_KEYS)
            require_known(self.name, given, (*_TOKENIZER_ARGS, *_IDLE_ARGS))
            length = given.get("model_max_length") or self.transformer.get("max_seq_length")
            default = self.whole.get("default_prompt_name")
            return Reading(
                lower=bool(self.transformer.get("do_lower_case")),
                length=length and int(length),
                prompt=str((default and self.whole["prompts"][default]) or ""),
                tokenizer_args={key: given[key] for key in _TOKENIZER_ARGS if key in given},
            )

    def require_plain(self) -> None:
        """Stop unless the transformer runs as its own files say."""
        require_known(self.name, self.whole, (*_WHOLE, *_IDLE), _PLAIN_WHOLE)
        require_known(self.name, self.transformer, _TRANSFORMER, _PLAIN_TRANSFORMER)
        require_known(self.name, self._arguments(_LOADING_KEYS), _IDLE_MODEL_ARGS)

    def _arguments(self, keys: Collection[str]) -> dict[str, Any]:
        return {k: v for key in keys for k, v in (self.transformer.get(key) or {}).items()}


def read_pipeline(name: str) -> Pipeline:
    with hub.loading(f"the settings of {name}", "Restore them as they were saved."):
        steps = [(one["type"], one["path"]) for one in hub.read_json(name, "modules.json") or []]
        if any(PurePath(path).is_absolute() or ".." in PurePath(path).parts for _, path in steps):
            raise ValueError("modules.json names a path outside the model")
        folder = name
        if steps and steps[0][1] and hub.read_json(name, f"{steps[0][1]}/config.json"):
            folder = hub.find_folder(name, steps[0][1])
        files = [f"sentence_{one}_config.json" for one in ("bert", *_OLDER_NAMES)]
        found = (hub.read_json(folder, file) for file in (files if steps else files[:1]))
        whole = hub.read_json(name, "config_sentence_transformers.json") or {}
        transformer = dict(next(filter(None, found), {}))
        if steps and _saved_lower_case(folder):
            transformer["do_lower_case"] = True
        return Pipeline(name, folder, steps, dict(whole), transformer)


def _saved_lower_case(folder: str) -> bool:
    """Newer releases keep `do_lower_case` only here, where transformers' own classes ignore it."""
    normalizer = (hub.read_json(folder, "tokenizer.json") or {}).get("normalizer") or {}
    return normalizer.get("normalizers", [])[:1] == [{"type": "Lowercase"}]


def require_known(
    name: str,
    settings: Mapping[str, Any],
    free: Collection[str],
    fixed: Mapping[str, Collection[Any]] | None = None,
) -> None:
    """Stop at any setting but the `free` ones, and the `fixed` ones at the values listed."""
    usual: dict[str, list[Any]] = {
        key: [None, {}, [], *(fixed or {}).get(key, ())] for key in settings
    }
    if odd := [key for key in settings if key not in free and settings[key] not in usual[key]]:
        raise ModelError(
            f"{name} has sentence-transformers settings that trainedon cannot apply: "
            f"{hub.list_names(odd)}. {CURE}"
        )
