"""Image encoders of the transformers library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from trainedon.models.encoder import Access, ModelOptions, Query
from trainedon.models.image import ImagePreparer
from trainedon.models.local import trial_query
from trainedon.models.pretrained import Pretrained, PretrainedEncoder
from trainedon.models.processors import fit_grid, image_preparer, mae_framing

# These resample their position tables, so the processor's size holds, not the config's.
_ANY_SIZE = ("dinov2", "dinov2_with_registers", "dinov3_vit")
_SIMMIM_RATIO = 0.6
_MAE_RATIO = 0.75


class ImageEncoder(PretrainedEncoder):
    """ViT, Swin, BEiT and their kin. A head restores the pixels under a mask token (SimMIM)."""

    preparer: ImagePreparer

    def __init__(self, found: Pretrained, options: ModelOptions) -> None:
        super().__init__(found, options)
        config = found.model.config
        size = getattr(config, "image_size", None) if config.model_type not in _ANY_SIZE else None
        self.preparer = image_preparer(options, found.origin, size=_pair(size) if size else None)
        if config.model_type == "vit_mae" and options.processor is None:
            self.preparer = mae_framing(self.preparer)
        self.preparer = self._fit_grid()
        if self.task == "masked":
            # An MAE saved for feature extraction often has its ratio set to zero.
            self.mask_ratio = getattr(config, "mask_ratio", _SIMMIM_RATIO) or _MAE_RATIO
        self._choose_precision()

    def _prepares_as_its_own(self, texts: Sequence[str]) -> bool:
        """Another framing is only one more crop; other colours are other images."""
        given = self.preparer
        own = image_preparer(replace(self._options, processor=None), self._origin, size=given.size)
        return np.allclose([own.mean, own.std], [given.mean, given.std], atol=0.01)

    def _fit_grid(self) -> ImagePreparer:
        config = self.model.config
        if config.model_type in ("vit", "vit_mae", "beit"):
            (height, width), (down, across) = self.preparer.size, _pair(config.patch_size)
            return replace(self.preparer, grid=(height // down, width // across), prefix=1)
        pixels = self._tensor(trial_query(self.preparer, "image").sample.values[None])
        self._probes += 1
        with self._blamed(), self._inference():
            tokens = self._tokens(pixels)
        return fit_grid(self.preparer, tokens.shape[1])

    def _forward(self, queries: Sequence[Query], output: Access) -> torch.Tensor:
        if output == "head":
            pixels = self._tensor(np.stack([query.sample.values for query in queries]))
            return self._losses(pixels, self._tensor(self.preparer.hidden_patches(queries)))
        pixels = self._tensor(self.preparer.batch(queries))
        if output == "pooled" and self.task == "classifier":
            return self.model(pixel_values=pixels, return_dict=True).logits
        tokens = self._tokens(pixels)
        return tokens if output == "tokens" else tokens.float().mean(1)

    def _tokens(self, pixels: torch.Tensor) -> torch.Tensor:
        tokens = self.model.base_model(pixel_values=pixels, return_dict=True).last_hidden_state
        return tokens.flatten(2).transpose(1, 2) if tokens.ndim == 4 else tokens  # a feature map

    def _losses(self, pixels: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """Mean absolute error of each hidden cell. hidden: (B, rows, columns) bool."""
        rows = self.preparer.grid[0]
        # Swin takes its mask on the grid of its first stage, which is finer than its output's.
        finer = self.preparer.size[0] // _pair(self.model.config.patch_size)[0] // rows
        mask = hidden.repeat_interleave(finer, 1).repeat_interleave(finer, 2).flatten(1)
        encoded = self.model.base_model(pixels, bool_masked_pos=mask, return_dict=True)
        tokens = encoded.last_hidden_state[:, self.preparer.prefix :][hidden.flatten(1)]
        restored = self.model.decoder(tokens[:, :, None, None])  # (hidden, 3, side, side)
        return (restored - self._cells(pixels)[hidden.flatten(1)]).abs().mean((1, 2, 3))

    def _cells(self, pixels: torch.Tensor) -> torch.Tensor:
        """Images cut along the grid: (B, cells, 3, side, side)."""
        rows, columns = self.preparer.grid
        cells = pixels.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))
        return cells.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


class MaeEncoder(ImageEncoder):
    """ViTMAE, run layer by layer, because its own forward pass drops patches at random."""

    def _length(self, query: Query, output: Access) -> int:
        length = super()._length(query, output)
        # The decoder takes every patch, and the encoder the visible ones.
        return length + int((~query.hidden).sum()) if output == "head" else length

    def _tokens(self, pixels: torch.Tensor) -> torch.Tensor:
        embed = self.model.base_model.embeddings
        return self._encode(embed.patch_embeddings(pixels) + embed.position_embeddings[:, 1:])

    def _encode(self, patches: torch.Tensor, real: torch.Tensor | None = None) -> torch.Tensor:
        """Put CLS first and run the encoder. real: (B, patches) bool, False for padding."""
        vit = self.model.base_model
        cls = vit.embeddings.cls_token + vit.embeddings.position_embeddings[:, :1]
        tokens = torch.cat([cls.expand(len(patches), -1, -1), patches], dim=1)
        bias = None
        if real is not None and not real.all():
            bias = torch.nn.functional.pad(torch.where(real, 0, -math.inf), (1, 0))[:, None, None]
        for layer in vit.layers:
            tokens = layer(tokens, bias)
        return vit.layernorm(tokens)

    def _losses(self, pixels: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """Mean squared error of each hidden patch; the encoder sees only the others."""
        hidden = hidden.flatten(1)
        cells = self._cells(pixels)
        restored = self._decode(self._encode_visible(cells, ~hidden), hidden)
        truth = cells[hidden].permute(0, 2, 3, 1).flatten(1)
        if self.model.config.norm_pix_loss and len(truth):
            variance, mean = torch.var_mean(truth, dim=1, keepdim=True)
            truth = (truth - mean) / (variance + 1e-6).sqrt()
        return (restored - truth).square().mean(1)

    def _encode_visible(self, cells: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        """CLS and the visible patches of each image, end to end: (B + visible, D)."""
        embed = self.model.base_model.embeddings
        project = embed.patch_embeddings.projection
        positions = embed.position_embeddings[0, 1:][visible.nonzero()[:, 1]]
        patches = cells[visible]
        if type(project) is torch.nn.Conv2d:  # the same, but faster
            weight = project.weight.flatten(1)
            packed = positions + torch.nn.functional.linear(
                patches.flatten(1), weight, project.bias
            )
        else:  # such as one with an adapter
            packed = positions + project(patches).flatten(1)
        counts = visible.sum(1, keepdim=True)
        real = torch.arange(int(counts.max()), device=self.device) < counts
        padded = packed.new_zeros(*real.shape, packed.shape[1])
        padded[real] = packed
        return self._encode(padded, real)[_with_cls(real)]

    def _decode(self, encoded: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """The decoder's guess at each hidden patch: (hidden, side * side * 3)."""
        decoder = self.model.decoder
        known = _with_cls(~hidden)
        tokens = decoder.mask_token.repeat(*known.shape, 1)
        tokens[known] = decoder.decoder_embed(encoded).float()
        tokens += decoder.decoder_pos_embed
        for layer in decoder.decoder_layers:
            tokens = layer(tokens)
        return decoder.decoder_pred(decoder.decoder_norm(tokens[~known]))


def _with_cls(flags: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(flags, (1, 0), value=True)


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
