"""Builds the transformers model that a checkpoint's weights belong in."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
import transformers

from trainedon.errors import ModelError
from trainedon.models.families.layouts import Layout
from trainedon.models.families.records import SHARED_BIAS
from trainedon.models.hub import refuse_missing
from trainedon.models.pretrained import Pretrained

# A file does not say how many heads share a ViT's width, nor whether its last blocks were lost.
_HEADS = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16}
_LAYERS = {768: 12, 1024: 24, 1280: 32, 1408: 40}
_SWIN_DEPTHS = {128: [2, 2, 18, 2], 192: [2, 2, 18, 2]}
_DECODER_HEADS = {512: 16}
_DECODER_LAYERS = {512: 8}
_PATCHES = "embeddings.patch_embeddings.projection.weight"
_POSITIONS = "embeddings.position_embeddings"
_SHARED_BIAS = "shared_position_bias.relative_position_bias_table"
_CLS_DISTANCES = 3  # rows of BEiT's bias table that concern the CLS token


def build(layout: Layout, name: str) -> Pretrained:
    """The model with its weights, and with its pre-training head where the file has one."""
    if layout.family.architecture in ("swin", "mixmim"):
        model = _swin(layout)
    elif layout.family.architecture == "beit":
        model = _beit(layout)
    else:
        model = _mae(layout) or _blank("ViTModel", _vit_sizes(layout), add_pooling_layer=False)
    refuse_missing(layout.path, layout.fill(model.base_model))
    layout.refuse_extra(model.base_model)
    if not hasattr(model, "decoder"):
        return Pretrained(model, name)
    missing = _decoder_layout(layout).fill(model.decoder)
    if missing or layout.family.name != "mae":
        return Pretrained(model, name, missing=missing)
    model.config.norm_pix_loss = not _restores_brightness(model.eval())
    return Pretrained(model, name, queries=1)


def _blank(architecture: str, config: dict[str, Any], **arguments: Any) -> Any:
    """A model without storage, so that no weight can stay at a random value."""
    model_class = getattr(transformers, architecture)
    with torch.device("meta"):
        return model_class(model_class.config_class(**config), **arguments)


def _vit_sizes(layout: Layout) -> dict[str, Any]:
    width, _, patch, _ = layout.shape(_PATCHES)
    heads = layout.family.heads.get(width, _HEADS.get(width))
    if layout.has(_SHARED_BIAS):
        distances, heads = layout.shape(_SHARED_BIAS)
        side = _window(distances - _CLS_DISTANCES)
    else:
        side = math.isqrt(layout.shape(_POSITIONS)[1] - 1)
    heads = layout.sizes.get("heads", heads)
    if heads is None or width % heads:
        raise ModelError(
            f"{layout.path} holds a ViT of width {width}, whose number of attention heads cannot "
            f"be told. Give it, as in --family {layout.family.name},heads=4."
        )
    layers = max(layout.count("layers."), _LAYERS.get(width, 1))
    return {
        "hidden_size": width,
        "num_hidden_layers": layout.sizes.get("layers", layers),
        "num_attention_heads": heads,
        "intermediate_size": layout.shape("layers.0.mlp.fc1.weight")[0],
        "image_size": side * patch,
        "patch_size": patch,
        "layer_norm_eps": 1e-6,
    }


def _beit(layout: Layout) -> Any:
    relative = SHARED_BIAS in layout.family.signs
    scaled = any(".gamma_" in key for key in layout.leftovers())
    config = _vit_sizes(layout) | {
        "use_absolute_position_embeddings": not relative,
        "use_shared_relative_position_bias": relative,
        "layer_scale_init_value": float(scaled),
        "use_mean_pooling": False,  # otherwise the last norm is skipped
    }
    if layout.family.name == "simmim" and _decoder_layout(layout).has("0.weight"):
        with torch.device("meta"):
            return _VitForMaskedImageModeling(
                transformers.BeitConfig(**config, use_mask_token=True)
            )
    return _blank("BeitModel", config, add_pooling_layer=False)


class _VitForMaskedImageModeling(transformers.BeitPreTrainedModel):
    """SimMIM's ViT is BEiT's encoder under a head that restores pixels."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.beit = transformers.BeitModel(config, add_pooling_layer=False)
        side = config.patch_size
        restore = torch.nn.Conv2d(config.hidden_size, 3 * side**2, 1)
        self.decoder = torch.nn.Sequential(restore, torch.nn.PixelShuffle(side))


def _decoder_layout(layout: Layout) -> Layout:
    return replace(layout, prefix="" if layout.family.name == "mae" else "decoder.")


def _mae(layout: Layout) -> Any:
    """MAE with its decoder, if the file has one whose heads can be told."""
    decoder, first = _decoder_layout(layout), "decoder_layers.0.mlp.fc1.weight"
    if layout.family.name != "mae" or not decoder.has(first):
        return None
    inner, width = decoder.shape(first)
    heads = layout.sizes.get("decoder_heads", _DECODER_HEADS.get(width))
    if heads is None or width % heads:
        return None
    layers = decoder.count("decoder_layers.")
    config = _vit_sizes(layout) | {
        "decoder_hidden_size": width,
        "decoder_intermediate_size": inner,
        "decoder_num_attention_heads": heads,
        "decoder_num_hidden_layers": max(layers, _DECODER_LAYERS.get(width, 1)),
        "norm_pix_loss": False,
    }
    return _blank("ViTMAEForPreTraining", config)


def _restores_brightness(model: Any) -> bool:
    """Whether an MAE predicts pixels as they are, or each patch normalised. Files do not say.

    Only the first kind can fill in a smooth ramp, all of which lies in its patches' means.
    """
    side, patches = model.config.image_size, model.vit.embeddings.patch_embeddings.num_patches
    ramp = torch.linspace(-1.5, 1.5, side).expand(1, 3, side, side)
    noise = torch.rand(1, patches, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return bool(model(ramp, noise=noise).loss < ramp.square().mean() / 2)


def _swin(layout: Layout) -> Any:
    from transformers.models.swin.modeling_swin import SwinRelativePositionBias

    width, _, patch, _ = layout.shape(_PATCHES)
    stages = [f"encoder.layers.{index}.blocks." for index in range(layout.count("encoder.layers."))]
    table = "0.attention.relative_position_bias.relative_position_bias_table"
    tables = [layout.shape(stage + table) for stage in stages or ["encoder.layers.0.blocks."]]
    windows = [_window(distances) for distances, _ in tables]
    stride = patch * 2 ** (len(stages) - 1)
    mixed = layout.family.architecture == "mixmim"
    config = {
        "embed_dim": width,
        "depths": _depths(width, [layout.count(stage) for stage in stages]),
        "num_heads": [heads for _, heads in tables],
        "window_size": windows[0],
        "patch_size": patch,
        "image_size": windows[-1] * stride,  # the last window covers the whole image
        "encoder_stride": stride,
        "use_absolute_embeddings": mixed,
    }
    with_head = not mixed and _decoder_layout(layout).has("0.weight")
    model = _blank("SwinForMaskedImageModeling" if with_head else "SwinModel", config)
    # transformers knows one window size for all stages, and always shifts every other block.
    for stage, window, heads in zip(
        model.base_model.encoder.layers, windows, config["num_heads"], strict=True
    ):
        for block in stage.blocks:
            block.attention.relative_position_bias = SwinRelativePositionBias(heads, (window,) * 2)
            block.window_size = window
            block.shift_size = 0 if mixed else block.shift_size
    return model


def _depths(width: int, found: list[int]) -> list[int]:
    usual = _SWIN_DEPTHS.get(width, found)
    return list(map(max, found, usual)) if len(found) == len(usual) else found


def _window(distances: int) -> int:
    """The side of a window, from the number of offsets between two of its cells."""
    return (math.isqrt(distances) + 1) // 2
