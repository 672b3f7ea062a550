"""Opens a checkpoint file as an `Encoder`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trainedon.models import hub
from trainedon.models.encoder import Encoder, ModelOptions
from trainedon.models.families.builders import build
from trainedon.models.families.files import state_dict_of, training_option
from trainedon.models.families.layouts import find_layouts
from trainedon.models.families.records import IMAGENET
from trainedon.models.huggingface import open_pretrained
from trainedon.models.processors import imagenet, require_kind, with_default


def open_weights(content: object, path: Path, options: ModelOptions) -> Encoder:
    """`content` is what the file at `path` holds."""
    layouts = find_layouts(str(path), state_dict_of(content, path), options.family)
    name = f"{path} ({' or '.join(layout.family.name for layout in layouts)})"
    require_kind(name, "image", options)
    with hub.loading(name, "Its weights do not have this family's shapes; check --family."):
        found = build(layouts[0], name)
    family = layouts[0].family
    mean, std = family.colours
    if isinstance(usual := training_option(content, "imagenet_default_mean_and_std"), bool):
        mean, std = IMAGENET if usual else family.other_colours
    preparer = replace(imagenet((found.model.config.image_size,) * 2), mean=mean, std=std)
    encoder = open_pretrained(found, with_default(options, preparer))
    ratios = {layout.family.mask_ratio for layout in layouts}
    encoder.mask_ratio = ratios.pop() if len(ratios) == 1 else None
    return encoder
