"""Images as arrays, for models that bring no processor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trainedon.errors import InputError


@dataclass(frozen=True)
class Pixels:
    """One form that a model may have been given its images in."""

    colour: bool
    planes: bool  # (N, C, H, W), and not (N, H, W, C)
    flat: bool
    white: int  # the value of a full channel

    def __str__(self) -> str:
        shape = f"{'flattened ' * self.flat}{'(C, H, W)' if self.planes else '(H, W, C)'}"
        return f"{'colour' if self.colour else 'grey'} pixels, {shape}, from 0 to {self.white}"

    def __call__(self, features: pd.DataFrame) -> np.ndarray:
        images = features.iloc[:, 0].tolist()
        (width, height), channels = images[0].size, 3 if self.colour else 1
        shape = (channels, height, width) if self.planes else (height, width, channels)
        pixels = np.empty((len(images), *shape), dtype=np.float32)
        for slot, image in zip(pixels, images, strict=True):
            levels = np.atleast_3d(image.convert("RGB" if self.colour else "L"))
            slot[:] = levels.transpose(2, 0, 1) if self.planes else levels
        pixels /= 255 / self.white
        return pixels.reshape(len(images), -1) if self.flat else pixels


def pixel_forms(features: pd.DataFrame, layouts: Sequence[tuple[bool, bool]]) -> dict[str, Pixels]:
    """Each of the (planes, flat) `layouts`. The images' own colours, from 0 to 1, come first."""
    images = features.iloc[:, 0].tolist()
    if len(sizes := {image.size for image in images}) > 1:
        raise InputError(
            f"The images come in {len(sizes)} sizes, such as {min(sizes)} and {max(sizes)}. "
            "Resize them as for training, or in Python pass `prepare`."
        )
    coloured = any(np.ptp(np.atleast_3d(image), axis=2).any() for image in images)
    forms = [
        Pixels(colour, planes, flat, white)
        for white in (1, 255)
        for colour in (coloured, not coloured)
        for planes, flat in layouts
    ]
    return {str(form): form for form in forms}
