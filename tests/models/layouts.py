"""Small checkpoints in each family's layout, and their outputs worked out from the papers.

Nothing here uses transformers or trainedon, so agreement is evidence that both are right.
"""

from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass(frozen=True)
class Names:
    patches: str
    blocks: str
    norms: tuple[str, str]
    mlp: tuple[str, str]
    last: str


TIMM = Names("patch_embed.proj", "blocks", ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2"), "norm")
MM = Names(
    "patch_embed.projection", "layers", ("ln1", "ln2"), ("ffn.layers.0.0", "ffn.layers.1"), "ln1"
)
WIDTH, HEADS, DEPTH, PATCH, GRID = 24, 3, 2, 8, 4
TABLE = "relative_position_bias_table"


class Weights(dict):
    """Draws each weight when it is first asked for, so a forward pass writes the checkpoint."""

    def __init__(self):
        self.rng = torch.Generator().manual_seed(0)

    def get_or_draw(self, key, *shape, centre=0.0):
        if key not in self:
            self[key] = centre + 0.2 * torch.randn(shape, generator=self.rng)
        return self[key]

    def linear(self, key, x, width, bias=True):
        weight = self.get_or_draw(f"{key}.weight", width, x.shape[-1])
        return functional.linear(
            x, weight, self.get_or_draw(f"{key}.bias", width) if bias else None
        )

    def norm(self, key, x, eps):
        scale = self.get_or_draw(f"{key}.weight", x.shape[-1], centre=1.0)
        shift = self.get_or_draw(f"{key}.bias", x.shape[-1])
        return functional.layer_norm(x, x.shape[-1:], scale, shift, eps)

    def patches(self, key, pixels, width, side):
        kernel = self.get_or_draw(f"{key}.weight", width, 3, side, side)
        maps = functional.conv2d(pixels, kernel, self.get_or_draw(f"{key}.bias", width), side)
        return maps.flatten(2).transpose(1, 2)


def block(w, key, names, x, heads, *, bias=0.0, beit=False, eps=1e-6):
    width = x.shape[-1]
    qkv = w.linear(
        f"{key}.attn.qkv", w.norm(f"{key}.{names.norms[0]}", x, eps), 3 * width, not beit
    )
    q, k, v = qkv.chunk(3, -1)
    scales = [1.0, 1.0]
    if beit:
        q, v = (t + w.get_or_draw(f"{key}.attn.{n}_bias", width) for n, t in (("q", q), ("v", v)))
        scales = [w.get_or_draw(f"{key}.gamma_{n}", width) for n in (1, 2)]
    q, k, v = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in (q, k, v))
    mixed = (q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1) @ v
    x = x + scales[0] * w.linear(f"{key}.attn.proj", mixed.transpose(1, 2).flatten(2), width)
    inner = w.linear(f"{key}.{names.mlp[0]}", w.norm(f"{key}.{names.norms[1]}", x, eps), 4 * width)
    return x + scales[1] * w.linear(f"{key}.{names.mlp[1]}", functional.gelu(inner), width)


def offsets(grid, window):
    """Row of the bias table for each pair of cells, and the cells' coordinates."""
    cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid))
    apart = (cells[:, None] - cells[None]).clamp(1 - window, window - 1) + window - 1
    return apart[..., 0] * (2 * window - 1) + apart[..., 1], cells


def vit(
    w, pixels, names, prefix="", *, beit=False, relative=False, last=None, keep=None, hidden=None
):
    x = w.patches(prefix + names.patches, pixels, WIDTH, PATCH)
    if hidden is not None:
        x = torch.where(hidden[:, None], w.get_or_draw(prefix + "mask_token", 1, 1, WIDTH), x)
    x = torch.cat([w.get_or_draw(prefix + "cls_token", 1, 1, WIDTH).expand(len(x), 1, -1), x], 1)
    bias = 0.0
    if relative:
        rows = (2 * GRID - 1) ** 2
        index = functional.pad(offsets(GRID, GRID)[0], (1, 0, 1, 0))
        index[0], index[:, 0], index[0, 0] = rows, rows + 1, rows + 2
        w[prefix + "rel_pos_bias.relative_position_index"] = index
        table = w.get_or_draw(f"{prefix}rel_pos_bias.{TABLE}", rows + 3, HEADS)
        bias = table[index].permute(2, 0, 1)
    else:
        x = x + w.get_or_draw(prefix + "pos_embed", 1, GRID**2 + 1, WIDTH)
    x = x if keep is None else x[:, keep]
    for n in range(DEPTH):
        x = block(w, f"{prefix}{names.blocks}.{n}", names, x, HEADS, bias=bias, beit=beit)
    return w.norm(last or prefix + names.last, x, 1e-6)


def mae_guesses(w, pixels, hidden):
    """The decoder's patches, (hidden, PATCH * PATCH * 3), for one image."""
    keep = functional.pad(~hidden, (1, 0), value=True)
    x = w.get_or_draw("mask_token", 1, 1, 16).repeat(1, len(keep), 1)
    x[:, keep] = w.linear("decoder_embed", vit(w, pixels, TIMM, keep=keep), 16)
    x = x + w.get_or_draw("decoder_pos_embed", *x.shape)
    x = block(w, "decoder_blocks.0", TIMM, x, 2)
    return w.linear("decoder_pred", w.norm("decoder_norm", x, 1e-6), PATCH**2 * 3)[0, ~keep]


def swin(w, pixels, *, mixmim, hidden=None):
    """Three stages of 8, 4 and 2 cells a side, so the last is smaller than the window of 4.

    Every cell attends to the whole image, and a mask confines it to its window.
    """
    names, prefix = (MM, "backbone.") if mixmim else (TIMM, "encoder.")
    x = w.norm(prefix + "patch_embed.norm", w.patches(prefix + names.patches, pixels, 8, 4), 1e-5)
    if mixmim:
        x = x + w.get_or_draw(prefix + "absolute_pos_embed", 1, 64, 8)
    elif hidden is not None:
        fine = hidden.view(2, 2).repeat_interleave(4, 0).repeat_interleave(4, 1).view(1, 64, 1)
        x = torch.where(fine, w.get_or_draw(prefix + "mask_token", 1, 1, 8), x)
    for stage, (grid, heads) in enumerate([(8, 1), (4, 2), (2, 4)]):
        window = min(grid, 4)
        index, cells = offsets(grid, window)
        for n in range(2):
            key = f"{prefix}layers.{stage}.blocks.{n}"
            home = (cells + (2 if n and grid > window and not mixmim else 0)) // window
            apart = (home[:, None] != home[None]).any(-1)
            table = w.get_or_draw(f"{key}.attn.{TABLE}", (2 * window - 1) ** 2, heads)
            w[f"{key}.attn.relative_position_index"] = offsets(window, window)[0]
            bias = table[index].permute(2, 0, 1).masked_fill(apart, -torch.inf)
            x = block(w, key, names, x, heads, bias=bias, eps=1e-5)
        if stage < 2:
            x = merge(w, f"{prefix}layers.{stage}.downsample", x.unflatten(1, (grid, grid)), mixmim)
    return w.norm(prefix + "norm", x, 1e-5)


def merge(w, key, maps, unfolding):
    if unfolding:
        x = functional.unfold(maps.permute(0, 3, 1, 2), 2, stride=2).mT
    else:
        corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
        x = torch.cat([maps[:, r::2, c::2] for r, c in corners], -1).flatten(1, 2)
    return w.linear(f"{key}.reduction", w.norm(f"{key}.norm", x, 1e-5), x.shape[-1] // 2, False)


# By family: its forward pass, its wrapper, and keys that its files hold beside the encoder.
FAMILIES = {
    "mae": (lambda w, x: vit(w, x, TIMM), "model", ["decoder_embed.bias"]),
    "cae": (
        lambda w, x: vit(w, x, TIMM, "encoder.", beit=True),
        "model",
        ["mask_token", "teacher.cls_token", "pretext_neck.norm.weight"],
    ),
    "ibot": (lambda w, x: vit(w, x, TIMM), "state_dict", ["head.mlp.0.weight"]),
    "simmim": (lambda w, x: swin(w, x, mixmim=False), "model", ["encoder.mask_token"]),
    "maskfeat": (
        lambda w, x: vit(w, x, MM, "backbone."),
        "state_dict",
        ["backbone.mask_token", "neck.fc.weight"],
    ),
    "pixmim": (
        lambda w, x: vit(w, x, MM, "backbone."),
        "state_dict",
        ["neck.mask_token", "target_generator.low_pass_filter"],
    ),
    "eva": (
        lambda w, x: vit(w, x, MM, "backbone."),
        "state_dict",
        ["neck.mask_token", "target_generator.tokenizer.visual.proj"],
    ),
    "beit": (
        lambda w, x: vit(w, x, MM, "backbone.", beit=True, relative=True),
        "state_dict",
        ["backbone.mask_token", "head.cls_head.weight"],
    ),
    "beitv2": (
        lambda w, x: vit(w, x, MM, "backbone.", beit=True, relative=True, last="neck.norm"),
        "state_dict",
        ["backbone.mask_token", "target_generator.encoder.cls_token"],
    ),
    "mixmae": (lambda w, x: swin(w, x, mixmim=True), "state_dict", ["neck.mask_token"]),
    "simmim (authors' ViT)": (
        lambda w, x: vit(w, x, TIMM, "encoder.", beit=True, relative=True),
        "model",
        ["encoder.mask_token"],
    ),
    "beit (authors')": (
        lambda w, x: vit(w, x, TIMM, beit=True, relative=True),
        "model",
        ["mask_token", "lm_head.weight"],
    ),
    "eva (authors')": (
        lambda w, x: vit(w, x, TIMM, beit=True),
        "model",
        ["mask_token", "lm_head.weight"],
    ),
}


def checkpoint(family):
    """The weights of one family's file, and the wrapper that they are saved under."""
    forward, wrapper, others = FAMILIES[family]
    weights = Weights()
    forward(weights, torch.zeros(1, 3, 32, 32))
    weights.update({key: torch.ones(1, 1, 8) for key in others})
    return weights, wrapper
