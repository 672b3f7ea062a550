"""Two versions of an image: plus and minus a faint, smooth pattern of colour.

A masked autoencoder restores the colour of a hidden patch far better than its fine detail, so
that is where it memorises. The pattern is laid out relative to the image, with cells about as
large as patches, so that it is the same pattern after resizing.
"""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageStat, JpegImagePlugin

from trainedon.data import decode_image
from trainedon.data.images import strict_pillow
from trainedon.protect import credits

NEEDS = (
    "An image needs shades between black and white, a single frame, and a format that can store "
    "a faint change: any but GIF, with 8 bits a channel or 16-bit grey."
)
_CELLS = 8  # along the shorter side
_BRIGHTNESS = 0.5  # of the pattern's part in brightness, against each of two parts in colour
_MIX = np.array([[_BRIGHTNESS] * 3, [1.22, 0, -1.22], [0.71, -1.41, 0.71]])
_CHANNELS = {"L": 1, "LA": 1, "I;16": 1, "RGB": 3, "RGBA": 3, "CMYK": 3}  # that the pattern moves
_COARSEST_STEP = 4  # of JPEG's low frequencies; coarser steps would round the pattern away


def make(data: bytes, seed: int, strength: float) -> tuple[bytes, bytes] | None:
    """Both twins as files in the format of `data`, or None if it cannot carry the pattern."""
    with strict_pillow():
        stored = Image.open(io.BytesIO(data))
        image = editable(stored)
        if image is None or image.mode not in _CHANNELS:
            return None
        pixels = np.atleast_3d(np.asarray(image))
        change = _change(pixels, _CHANNELS[image.mode], seed, strength)
        if not change.any():
            return None
        settings = save_settings(stored, data)
        plus, minus = (
            encode(
                Image.frombytes(image.mode, image.size, twin.astype(pixels.dtype)), settings, data
            )
            for twin in (pixels + change, pixels - change)
        )
    return None if plus == minus else (plus, minus)


def psnr(original: bytes, twin: bytes) -> float:
    """The peak signal-to-noise ratio, in dB, of the pixels that a model would see."""
    errors = ImageStat.Stat(ImageChops.difference(decode_image(original), decode_image(twin))).rms
    return 10 * math.log10(255**2 / max(float(np.mean(np.square(errors))), 1e-5))


def editable(stored: Image.Image) -> Image.Image | None:
    """The image in a mode that can take a faint change, or None if its file could not store one."""
    if stored.format == "GIF" or (stored.format != "MPO" and getattr(stored, "n_frames", 1) > 1):
        return None
    # A palette has no room for faint changes, and a transparent colour would stop matching.
    if stored.mode in ("P", "PA") or (stored.mode in ("L", "RGB") and stored.has_transparency_data):
        return stored.convert("RGBA" if stored.has_transparency_data else "RGB")
    return stored


def _change(pixels: np.ndarray, channels: int, seed: int, strength: float) -> np.ndarray:
    """Signed, in the shape of `pixels`. It fades at black and white, so neither twin is clipped."""
    height, width = pixels.shape[:2]
    cells = [min(round(_CELLS * side / min(height, width)), 8 * _CELLS) for side in (height, width)]
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (*cells, 3))
    coarse = signs @ _MIX if channels == 3 else signs[..., :1]
    coarse *= strength / np.sqrt(np.mean(coarse**2)) / 0.82  # smoothing keeps 82% of its size
    top = np.iinfo(pixels.dtype).max
    around_grey = Image.fromarray(np.rint(coarse + 128).astype(np.uint8).squeeze())
    smooth = np.asarray(around_grey.resize((width, height), Image.Resampling.BICUBIC))
    change = np.zeros(pixels.shape, dtype=np.int16)
    np.subtract(np.atleast_3d(smooth), 128, out=change[..., :channels], dtype=np.int16)
    change *= top // 255
    room = np.minimum(pixels, top - pixels).astype(np.int16)
    return np.clip(change, -room, room, out=change)


def save_settings(stored: Any, data: bytes) -> dict[str, Any]:
    """How to save a twin so that it differs from the original in nothing else."""
    stored.load()
    kept = ("icc_profile", "dpi", "progressive")
    settings = {key: stored.info[key] for key in kept if stored.info.get(key)}
    settings |= {"format": stored.format} | credits.settings(stored, data)
    if isinstance(stored, JpegImagePlugin.JpegImageFile):
        tables = np.array(list(stored.quantization.values())).reshape(-1, 8, 8)
        tables[:, :4, :4] = np.minimum(tables[:, :4, :4], _COARSEST_STEP)
        return settings | {
            "format": "JPEG",
            "qtables": tables.reshape(-1, 64).tolist(),
            "subsampling": JpegImagePlugin.get_sampling(stored),
        }
    if stored.format == "TIFF":
        # Pillow can write a directory of tags, such as EXIF's, only into an uncompressed file.
        nested = any(isinstance(value, dict) for value in settings["tiffinfo"].values())
        raw = nested or stored.info["compression"] == "raw"
        settings["compression"] = "raw" if raw else "tiff_lzw"
    elif stored.format in ("WEBP", "AVIF", "HEIF"):
        settings |= {"quality": 95, "lossless": b"VP8L" in data[:4096]}
    return settings


def encode(image: Image.Image, settings: dict[str, Any], original: bytes) -> bytes:
    file = io.BytesIO()
    image.info = {}  # some formats would save it, with any thumbnail
    image.save(file, **settings)
    return credits.with_comments(file.getvalue(), original)
