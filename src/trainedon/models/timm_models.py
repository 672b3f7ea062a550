"""Models of the timm library, which is an extra."""

from __future__ import annotations

from typing import Any

import torch
from PIL import Image

from trainedon.errors import ModelError
from trainedon.models import hub
from trainedon.models.image import ImagePreparer
from trainedon.models.processors import resized


def load_timm(name: str) -> Any:
    """The pre-trained model of that name. timm loads strictly, and unpickles only tensors."""
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # the latter: torchvision does not match torch
        raise ModelError(
            f"Cannot import timm: {hub.first_line(error)} Run pip install 'trainedon[timm]', "
            "with a torchvision that was built for this torch."
        ) from error
    cure = "Give a name that timm has weights for, such as timm:vit_base_patch16_224.mae."
    with hub.loading(f"the timm model {name}", cure), torch.random.fork_rng(devices=[]):
        return timm.create_model(name, pretrained=True)


def timm_preparer(model: Any) -> ImagePreparer:
    """timm's own preprocessing for evaluation."""
    from timm.data import resolve_model_data_config

    config = resolve_model_data_config(model)
    if config["crop_mode"] not in ("center", "squash"):
        raise ModelError(
            f"This timm model has a crop mode that trainedon lacks ({config['crop_mode']}). "
            "Pass a function that calls it, with the nearest --processor."
        )
    height, width = config["input_size"][1:]
    full = (int(height / config["crop_pct"]), int(width / config["crop_pct"]))
    preparer = ImagePreparer(
        size=(height, width),
        grid=(1, 1),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        resize=full if config["crop_mode"] == "squash" or height != width else full[0],
        resample=Image.Resampling[config["interpolation"].upper()],
    )
    built_for = getattr(getattr(model, "patch_embed", None), "img_size", None)
    return resized(preparer, built_for or preparer.size)
