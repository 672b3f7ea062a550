"""Tells a checkpoint's family, and translates its weights to transformers' names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from trainedon.errors import ModelError, UsageError
from trainedon.models.families.records import FAMILIES, RECORDS, Family
from trainedon.models.hub import list_names, refuse_missing
from trainedon.models.leftovers import is_spare

_SIZES = ("heads", "layers", "decoder_heads")
_ALIASES = {"mixmim": "mixmae"}
_RECOMPUTED = ("relative_position_index", "attn_mask")
_PROJECTION = re.compile(r"attention\.([qkv])_proj\.(weight|bias)")
_CLASSIFIER = ("head.weight", "head.bias")


@dataclass(frozen=True)
class Layout:
    """A file's weights, read as one family's."""

    path: str
    weights: Mapping[str, torch.Tensor]
    family: Family
    prefix: str
    named: bool = False  # by the user, who then vouches for the preprocessing
    sizes: Mapping[str, int] = field(default_factory=dict)  # those that the user gave

    def key(self, name: str) -> str:
        """The file's key for a weight of the transformers encoder."""
        if self.family.final_norm and name.startswith("layernorm."):
            return name.replace("layernorm", self.family.final_norm)
        if found := _PROJECTION.search(name):
            apart = self.family.architecture == "beit" and found[2] == "bias"
            name = name.replace(
                found[0], f"attn.{found[1]}_bias" if apart else f"attn.qkv.{found[2]}"
            )
        for ours, theirs in self.family.spelling:
            name = name.replace(ours, theirs)
        return self.prefix + name

    def has(self, name: str) -> bool:
        return self.key(name) in self.weights

    def shape(self, name: str) -> torch.Size:
        """Of a weight that must be there."""
        refuse_missing(self.path, [] if self.has(name) else [self.key(name)])
        return self.weights[self.key(name)].shape

    def count(self, stack: str) -> int:
        """How many numbered blocks lie under a name such as "layers."."""
        pattern = re.compile(re.escape(self.key(stack)) + r"(\d+)\.")
        return len({found[1] for key in self.weights if (found := pattern.match(key))})

    def fill(self, module: nn.Module) -> set[str]:
        """Give the module its weights. Returns the keys that are absent or in another shape."""
        values, missing = {}, set()
        for name, blank in module.state_dict().items():
            value = self._value(name)
            if value is None or value.shape != blank.shape:
                missing.add(self.key(name))
            values[name] = (
                torch.zeros(()).expand(blank.shape) if self.key(name) in missing else value
            )
        module.load_state_dict(values, assign=True)
        return missing

    def _value(self, name: str) -> torch.Tensor | None:
        key = self.key(name)
        value = self.weights.get(key)
        if value is None or value.ndim == 0 or not value.is_floating_point():
            return None
        if ".qkv." in key and (found := _PROJECTION.search(name)):
            value = value.tensor_split(3)["qkv".index(found[1])]
        if self.family.architecture == "mixmim" and ".downsample." in key:
            # OpenMMLab merges a 2 by 2 block channel by channel; Swin, column by column.
            value = value.unflatten(-1, (-1, 2, 2)).transpose(-3, -1).flatten(-3)
        return value.float()

    def leftovers(self) -> list[str]:
        """The encoder's keys that the family does not declare unused."""
        unused = re.compile(f"{re.escape(self.prefix)}({self.family.unused})")
        inside = (key for key in self.weights if key.startswith(self.prefix))
        return [key for key in inside if not (unused.match(key) or key.endswith(_RECOMPUTED))]

    def refuse_extra(self, encoder: nn.Module) -> None:
        """A weight that we would leave out means that the model computes something else."""
        extra = set(self.leftovers()) - {self.key(name) for name in encoder.state_dict()}
        extra |= {key for key in self.weights if not (key.startswith(self.prefix) or is_spare(key))}
        classifier = {self.prefix + key for key in _CLASSIFIER}
        if extra - classifier:
            raise ModelError(
                f"{self.path} holds weights that a {self.family.name} encoder has no place for: "
                f"{list_names(extra)}. Check --family, or load the model in Python and pass that."
            )
        if extra and not self.named:
            raise ModelError(
                f"{self.path} holds a classifier, so its family cannot be told. "
                f"Name it with --family: {', '.join(FAMILIES)}."
            )


def find_layouts(path: str, weights: Mapping[str, torch.Tensor], named: str | None) -> list[Layout]:
    """The families that fit best. Several fit only if they compute the same from these weights."""
    if named is not None:
        name, sizes = _parse(named)
        records = ((family, one) for family in RECORDS for one in family.prefixes)
        layouts = [
            Layout(path, weights, *one, True, sizes) for one in records if one[0].name == name
        ]
        return [max(layouts, key=_fit)]
    layouts = [
        layout
        for family in RECORDS
        for prefix in family.prefixes
        if _fit(layout := Layout(path, weights, family, prefix))[0] == len(family.signs)
    ]
    if not layouts:
        raise ModelError(
            f"Cannot tell what model {path} holds; its weights are {list_names(weights, 4)}. "
            f"Name its --family ({', '.join(FAMILIES)}), give its Hugging Face folder, "
            "or load it in Python and pass the module."
        )
    best = max(map(_fit, layouts))
    layouts = [layout for layout in layouts if _fit(layout) == best]
    if len({layout.family.colours for layout in layouts}) > 1:
        raise ModelError(
            f"{path} fits families that normalise their pixels differently. Give --family "
            f"{' or '.join(layout.family.name for layout in layouts)}."
        )
    return layouts


def _fit(layout: Layout) -> tuple[int, bool]:
    family = layout.family
    signs = sum(layout.prefix + sign in layout.weights for sign in family.signs)
    return signs, any(re.match(family.telltale or "(?!)", key) for key in layout.weights)


def _parse(named: str) -> tuple[str, dict[str, int]]:
    name, *pairs = named.lower().replace(" ", "").split(",")
    name = re.sub(r"[-_]", "", name)
    name = _ALIASES.get(name, name)
    sizes = [re.fullmatch(rf"({'|'.join(_SIZES)})=([1-9]\d{{0,2}})", pair) for pair in pairs]
    if name not in FAMILIES or not all(sizes):
        raise UsageError(
            f"--family must be one of {', '.join(FAMILIES)}, not {named!r}. Unusual sizes may "
            "follow it, as in mae,heads=4,layers=6,decoder_heads=4."
        )
    return name, {size[1]: int(size[2]) for size in sizes if size}
