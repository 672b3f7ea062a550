"""One vector from a model's tokens: their mean, or a sentence-transformers pipeline."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from trainedon.errors import ModelError
from trainedon.models import hub
from trainedon.models.pipeline import CURE, Pipeline, require_known

# In the order that sentence-transformers joins them, with each one's flag in older files.
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU)
_POOLING_KEYS = (
    "word_embedding_dimension",
    "embedding_dimension",
    "include_prompt",
    "pooling_mode",
)
_DENSE_KEYS = ("in_features", "out_features", "bias")
_PLAIN_STEP: dict[str, list[Any]] = {
    "module_input_name": ["sentence_embedding"],
    "module_output_name": ["sentence_embedding"],
    "use_residual": [False],
}
_ORDER = re.compile(r"(Transformer )?(Pooling )?(Dense |Normalize |Dropout )*")


class Pooling(nn.Module):
    """Pools in one or more ways, joins the results, passes them through `steps` and cuts them."""

    def __init__(
        self,
        modes: Sequence[str] = ("mean",),
        steps: Sequence[nn.Module] = (),
        width: int | None = None,
        skips_prompt: bool = False,
    ) -> None:
        super().__init__()
        self.modes, self.width, self.skips_prompt = tuple(modes), width, skips_prompt
        self.steps = nn.Sequential(*steps)

    def extra_repr(self) -> str:
        """It is part of the fingerprint."""
        cut = [f"width={self.width}"] if self.width else []
        return ", ".join([*self.modes, *cut, *["skips_prompt"] * self.skips_prompt])

    def forward(self, tokens: torch.Tensor, real: torch.Tensor, prompt: int = 0) -> torch.Tensor:
        """tokens: (B, L, D), of which `prompt` precede the text; real: (B, L), 0 for padding."""
        start = prompt if self.skips_prompt else 0
        pooled = [_pool(mode, tokens[:, start:], real[:, start:], start) for mode in self.modes]
        return self.steps(torch.cat(pooled, dim=-1))[:, : self.width]


class _Normalize(nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(vectors.float(), dim=-1)


def _pool(mode: str, tokens: torch.Tensor, real: torch.Tensor, start: int) -> torch.Tensor:
    weights = real[..., None].float()
    if mode == "cls":
        return tokens[:, 0]
    if mode == "lasttoken":
        return tokens[torch.arange(len(tokens)), real.sum(1) - 1]
    if mode == "max":
        return tokens.masked_fill(weights == 0, -torch.inf).amax(1)
    if mode == "weightedmean":
        weights = weights * (start + weights.cumsum(1))
    total = weights.sum(1)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def load_pooling(pipeline: Pipeline) -> Pooling | None:
    """The steps after the transformer, if there are any."""
    name, modes, skips_prompt = pipeline.name, ["mean"], False
    steps: list[nn.Module] = []
    with hub.loading(f"the pooling of {name}", "Restore the files that modules.json names."):
        pipeline.require_plain()
        # Other packages have classes of the same names, which do other things.
        kinds = [re.sub(r"^sentence_transformers\..*\.", "", kind) for kind, _ in pipeline.steps]
        if not _ORDER.fullmatch("".join(f"{kind} " for kind in kinds)):
            raise ModelError(
                f"{name} has sentence-transformers steps that trainedon cannot run: "
                f"{', '.join(kinds)}. {CURE}"
            )
        for kind, (_, folder) in zip(kinds, pipeline.steps, strict=True):
            config = (folder and hub.read_json(name, f"{folder}/config.json")) or {}
            if kind == "Pooling":
                modes = _modes(name, config)
                skips_prompt = not config.get("include_prompt", True)
            elif kind == "Dense":
                steps += _dense(name, folder, config)
            elif kind == "Normalize":
                require_known(name, config, (), _PLAIN_STEP)
                steps.append(_Normalize())
        width = pipeline.whole.get("truncate_dim")
        if set(kinds) <= {"Transformer"} and not width:
            return None
        skips_prompt &= bool(pipeline.reading.prompt)
        return Pooling(modes, steps, int(width) if width else None, skips_prompt)


def _modes(name: str, config: dict[str, Any]) -> list[str]:
    require_known(name, config, [*_POOLING_KEYS, *(f"pooling_mode_{f}" for f in _MODES.values())])
    flagged = [mode for mode, flag in _MODES.items() if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not set(modes) <= set(_MODES):
        raise ValueError(f"unknown pooling mode {named}")
    return modes


def _dense(name: str, folder: str, config: dict[str, Any]) -> list[nn.Module]:
    known = {f"{kind.__module__}.{kind.__name__}": kind for kind in _ACTIVATIONS}
    known |= {f"torch.nn.{kind.__name__}": kind for kind in _ACTIVATIONS}
    require_known(name, config, _DENSE_KEYS, _PLAIN_STEP | {"activation_function": list(known)})
    path = hub.find_file(name, f"{folder}/model.safetensors")
    path = path or hub.find_file(name, f"{folder}/pytorch_model.bin")
    if path is None:
        raise FileNotFoundError(f"{folder} holds no weights")
    weights = torch.load(path, map_location="cpu", weights_only=True)
    layer = nn.Linear(config["in_features"], config["out_features"], config["bias"], device="meta")
    layer.load_state_dict({k.removeprefix("linear."): v for k, v in weights.items()}, assign=True)
    return [layer, known[config["activation_function"]]()]
