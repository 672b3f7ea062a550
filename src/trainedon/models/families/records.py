"""What each family's files look like, as its training code writes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from trainedon.models.image import ImagePreparer

# How a code base spells the parts of a transformers weight name, replaced in this order.
Spelling = tuple[tuple[str, str], ...]
_SHARED: Spelling = (
    ("embeddings.cls_token", "cls_token"),
    ("embeddings.mask_token", "mask_token"),
    ("embeddings.norm", "patch_embed.norm"),
    ("shared_position_bias", "rel_pos_bias"),
    ("attention.relative_position_bias.", "attn."),
    ("attention.o_proj", "attn.proj"),
    ("lambda_", "gamma_"),
)
_TIMM: Spelling = (
    *_SHARED,
    ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    ("layernorm", "norm"),
)
_MM: Spelling = (
    *_SHARED,
    ("embeddings.patch_embeddings.projection", "patch_embed.projection"),
    ("layernorm_before", "ln1"),
    ("layernorm_after", "ln2"),
    ("mlp.fc1", "ffn.layers.0.0"),
    ("mlp.fc2", "ffn.layers.1"),
)
TIMM_VIT: Spelling = (*_TIMM, ("layers.", "blocks."))
TIMM_SWIN: Spelling = (*_TIMM, ("encoder.layers", "layers"))
MM_VIT: Spelling = (*_MM, ("embeddings.position_embeddings", "pos_embed"), ("layernorm", "ln1"))
MM_SWIN: Spelling = (
    *_MM,
    ("embeddings.position_embeddings", "absolute_pos_embed"),
    ("encoder.layers", "layers"),
    ("layernorm", "norm"),
)


Colours = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and deviation of RGB
IMAGENET: Colours = (ImagePreparer.mean, ImagePreparer.std)
_HALVES: Colours = ((0.5,) * 3, (0.5,) * 3)
_CLIP: Colours = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


@dataclass(frozen=True)
class Family:
    """One code base's files of a method. Some methods have two."""

    name: str
    architecture: Literal["vit", "beit", "swin", "mixmim"]
    spelling: Spelling
    prefixes: tuple[str, ...]  # where the encoder's weights may lie in the file
    signs: tuple[str, ...]  # weights of the encoder that mark the layout
    mask_ratio: float
    unused: str = "(?!)"  # a pattern for weights under the prefix that feed no output of ours
    telltale: str | None = None  # a pattern for weights, anywhere, that only this family has
    final_norm: str | None = None  # where the last norm lies, if outside the encoder
    heads: Mapping[int, int] = field(default_factory=dict)  # by width, where not the usual number
    colours: Colours = IMAGENET  # for a file that does not record which it was trained with
    other_colours: Colours = IMAGENET  # for one that records that they were not ImageNet's


_BACKBONE = ("backbone.", "")
_TIMM_SIGNS = ("cls_token", "blocks.0.attn.qkv.bias")
_MM_SIGNS = ("cls_token", "layers.0.attn.qkv.bias")
SHARED_BIAS = "rel_pos_bias.relative_position_bias_table"
_BEIT_SIGNS = ("layers.0.attn.q_bias", SHARED_BIAS)
_Q_BIAS = "blocks.0.attn.q_bias"
_FIRST_WINDOW = "layers.0.blocks.0.attn.relative_position_bias_table"

_PAPERS = (
    Family(
        "mae",
        "vit",
        TIMM_VIT,
        ("",),
        _TIMM_SIGNS,
        mask_ratio=0.75,
        unused="decoder_|mask_token",
        telltale="decoder_",
    ),
    Family(
        "cae",
        "beit",
        TIMM_VIT,
        ("encoder.", ""),
        (_Q_BIAS, "pos_embed"),
        mask_ratio=0.5,
        heads={192: 12, 384: 12},
        other_colours=_HALVES,
    ),
    Family(
        "ibot",
        "vit",
        TIMM_VIT,
        _BACKBONE,
        _TIMM_SIGNS,
        mask_ratio=0.3,
        unused=r"masked_embed|head\.(?!weight|bias)",
        telltale=r"(backbone\.)?masked_embed|head\.(mlp|last_layer)",
    ),
    Family(
        "simmim",
        "swin",
        TIMM_SWIN,
        ("encoder.", ""),
        ("patch_embed.proj.weight", _FIRST_WINDOW),
        mask_ratio=0.6,
        unused="mask_token",
    ),
    Family(
        "maskfeat",
        "vit",
        MM_VIT,
        _BACKBONE,
        (*_MM_SIGNS, "mask_token"),
        mask_ratio=0.4,
        unused="mask_token",
    ),
    Family(
        "pixmim",
        "vit",
        MM_VIT,
        _BACKBONE,
        _MM_SIGNS,
        mask_ratio=0.75,
        telltale=r"target_generator\.low_pass_filter",
    ),
    Family(
        "eva",
        "vit",
        MM_VIT,
        _BACKBONE,
        _MM_SIGNS,
        mask_ratio=0.75,
        telltale=r"target_generator\.tokenizer",
    ),
    Family(
        "beit",
        "beit",
        MM_VIT,
        _BACKBONE,
        (*_BEIT_SIGNS, "ln1.weight"),
        mask_ratio=0.4,
        unused="mask_token",
    ),
    Family(
        "beitv2",
        "beit",
        MM_VIT,
        _BACKBONE,
        _BEIT_SIGNS,
        mask_ratio=0.4,
        unused="mask_token",
        final_norm="neck.norm",
    ),
    Family(
        "mixmae",
        "mixmim",
        MM_SWIN,
        _BACKBONE,
        ("patch_embed.projection.weight", "absolute_pos_embed", _FIRST_WINDOW),
        mask_ratio=0.5,
    ),
)
FAMILIES = {family.name: family for family in _PAPERS}
RECORDS = (
    *_PAPERS,
    # Three more layouts, of those methods' own authors, which the DOV4MM paper does not use.
    Family(
        "simmim",
        "beit",
        TIMM_VIT,
        ("encoder.", ""),
        (_Q_BIAS, SHARED_BIAS),
        mask_ratio=0.6,
        unused=r"mask_token|decoder\.",
        telltale=r"decoder\.0\.",
    ),
    Family(
        "beit",
        "beit",
        TIMM_VIT,
        ("",),
        (_Q_BIAS, SHARED_BIAS),
        mask_ratio=0.4,
        unused="mask_token|lm_head",
        telltale="lm_head",
        colours=_HALVES,
        other_colours=_HALVES,
    ),
    Family(
        "eva",
        "beit",
        TIMM_VIT,
        ("",),
        (_Q_BIAS, "pos_embed", "mask_token"),
        mask_ratio=0.4,
        unused="mask_token|lm_head",
        heads={1408: 16},
        colours=_CLIP,
        other_colours=_CLIP,
    ),
)
