"""Images as normalised pixels on a grid of patches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image

from trainedon.models.encoder import Query, Sample


@dataclass(frozen=True)
class ImagePreparer:
    """Resizes, crops the centre and normalises, as a model's own processor does."""

    size: tuple[int, int]  # height and width that the model takes
    grid: tuple[int, int]  # rows and columns of its output tokens, which come in raster order
    prefix: int = 0  # output tokens before those, such as CLS
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of pixels scaled to [0, 1]
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resize: int | tuple[int, int] | None = None  # before the crop: shorter side, or both sides
    resample: int = Image.Resampling.BICUBIC

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def prepare(self, contents: Sequence[Image.Image]) -> list[Sample]:
        cells = np.concatenate([np.full(self.prefix, -1), np.arange(self.grid[0] * self.grid[1])])
        return [Sample(self._pixels(image), cells) for image in contents]

    def _pixels(self, image: Image.Image) -> np.ndarray:
        height, width = self.size
        if isinstance(self.resize, int):
            short = min(image.size)
            full = (self.resize * image.height // short, self.resize * image.width // short)
        else:
            full = self.resize or self.size
        # Resizing only the part that the crop keeps costs the same for any aspect ratio.
        top, left = max(full[0] - height, 0) // 2, max(full[1] - width, 0) // 2
        across, down = image.width / full[1], image.height / full[0]
        right = min((left + width) * across, image.width)
        bottom = min((top + height) * down, image.height)
        box = (left * across, top * down, right, bottom)
        image = image.resize((width, height), self.resample, box=box)
        pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")  # (3, H, W)
        pixels -= 255 * np.array(self.mean, dtype=np.float32)[:, None, None]
        pixels /= 255 * np.array(self.std, dtype=np.float32)[:, None, None]
        return pixels

    def hidden_patches(self, queries: Sequence[Query]) -> np.ndarray:
        """(B, rows, columns) bool, True = hidden."""
        return np.stack([query.hidden[self.prefix :] for query in queries]).reshape(-1, *self.grid)

    def batch(self, queries: Sequence[Query]) -> np.ndarray:
        """Pixels with the hidden patches set to zero, (B, 3, H, W)."""
        pixels = np.stack([query.sample.values for query in queries])
        rows, columns = (np.arange(n) * g // n for n, g in zip(self.size, self.grid, strict=True))
        pixels *= ~self.hidden_patches(queries)[:, rows][:, None, :, columns]
        return pixels


def made_up_image(size: tuple[int, int]) -> Image.Image:
    """Smooth blobs of colour, at this width and height."""
    blobs = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)
