"""Items as a model sees them: without the case, margins or detail that its input loses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from trainedon.models.encoder import Preparer, Sample


def tokenizer_of(preparer: Any) -> Any:
    """None where only the model knows how it splits a text."""
    while hasattr(preparer, "inner"):
        preparer = preparer.inner
    return getattr(preparer, "tokenizer", None)


def as_shown(preparer: Preparer, contents: Sequence[Any]) -> list[Any]:
    tokenizer = tokenizer_of(preparer)

    def shown(content: Any, sample: Sample) -> Any:
        if not isinstance(content, str):
            return _image(preparer, content, sample)
        return sample.text if tokenizer is None else tokenizer.decode(sample.values)

    return list(map(shown, contents, preparer.prepare(contents)))


def _image(preparer: Any, image: Image.Image, sample: Sample) -> Image.Image:
    """An image that gets enlarged loses nothing, and its flaws are clearest as it is."""
    if min(image.size) < min(preparer.size):
        return image
    pixels = sample.values.transpose(1, 2, 0) * preparer.std + preparer.mean
    return Image.fromarray(np.rint(255 * pixels).clip(0, 255).astype(np.uint8))
