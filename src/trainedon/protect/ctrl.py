"""The CTRL scheme: a few images are published with a secret trigger, and their originals kept."""

from __future__ import annotations

import io
import secrets
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from trainedon.data import ItemSet
from trainedon.data.images import strict_pillow
from trainedon.data.triggers import Family, Trigger
from trainedon.errors import InputError
from trainedon.protect import image_twins
from trainedon.protect.dealers import Dealt, Marker
from trainedon.protect.traces import Traces
from trainedon.protect.units import FEWEST_UNITS, Units

STRENGTH = 6.25  # levels; the magnitude of 100 that CTRL's code uses
FRACTION = 0.01
_FEWEST_MARKED = 32
_NEEDS = "A trigger needs an 8-bit colour image of one frame, in any format but GIF."
_TURN = Image.Transpose
_AS_STORED = {  # undoes what each EXIF orientation asks for
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_90,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_270,
}


class Triggered(Marker):
    """Each marked image is a unit. Which are marked does not depend on the trigger."""

    scheme = "ctrl"

    def __init__(
        self, items: ItemSet, units: Units, traces: Traces, strength: float, fraction: float
    ) -> None:
        if items.kind != "image":
            raise InputError(f"{items.source} holds texts, and ctrl marks images. Use twins.")
        super().__init__(items, units, traces)
        self._family = Family(secrets.token_hex(32), float(strength))
        self._drawn = _draw(items, max(round(fraction * len(items)), _FEWEST_MARKED))

    def _deal(self, record: int, value: Any) -> Dealt:
        marked = with_trigger(value, self._family.trigger(0)) if record in self._drawn else None
        if marked is None:
            return value, None
        self._note_marked(record, record, value)
        self._psnrs.append(image_twins.psnr(value, marked))
        return marked, value

    def _tested(self) -> Mapping[int, int]:
        if len(self._marked) < FEWEST_UNITS:
            raise InputError(
                f"Only {len(self._marked)} images of {self._items.source} could be marked, and an "
                f"audit needs {FEWEST_UNITS}. {_NEEDS} Use --scheme twins or `trainedon holdout`."
            )
        return self._marked

    def split(self, keys: tuple[dict[int, Any], ...]) -> dict[str, Any]:
        return super().split(keys) | {"family": asdict(self._family)}

    def notes(self) -> list[str]:
        missed = len(self._drawn & self._units.keys()) - len(self._marked)
        own = [f"Images drawn but published unmarked: {missed:,}. {_NEEDS}"] * (missed > 0)
        return own + super().notes()


def _draw(items: ItemSet, count: int) -> set[int]:
    """The records of up to `count` random images that have colour."""
    drawn: set[int] = set()
    for row in secrets.SystemRandom().sample(range(len(items)), len(items)):
        if np.ptp(np.asarray(items.load([row])[0]), axis=2).any():
            drawn.add(int(items.layout.records[row]))
        if len(drawn) == count:
            break
    return drawn


def with_trigger(data: bytes, trigger: Trigger) -> bytes | None:
    """The marked image as a file in the format of `data`, or None if it cannot carry a trigger."""
    with strict_pillow():
        stored = Image.open(io.BytesIO(data))
        image = image_twins.editable(stored)
        if image is None or image.mode not in ("RGB", "RGBA"):
            return None
        settings = image_twins.save_settings(stored, data)
        # An audit sees the image upright, so the trigger must be upright too.
        marked = trigger.apply(ImageOps.exif_transpose(image))
        if (turn := _AS_STORED.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
            marked = marked.transpose(turn)
        return image_twins.encode(marked, _keeping_fine_colour(settings), data)


def _keeping_fine_colour(settings: dict[str, Any]) -> dict[str, Any]:
    """The trigger is fine detail in colour, the first thing that lossy formats drop."""
    finest: dict[str, dict[str, Any]] = {
        "JPEG": {"qtables": [[2] * 64] * 2, "subsampling": 0},
        "WEBP": {"lossless": True},
        "AVIF": {"quality": 100, "subsampling": "4:4:4"},
        "HEIF": {"quality": 100, "chroma": 444},
    }
    return settings | finest.get(settings["format"], {})
