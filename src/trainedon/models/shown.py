"""Items as a model sees them: without the case, margins or detail that its input loses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from trainedon.models.encoder import Preparer, Sample

_OVERFLOW = " ." * 8  # so that a text that was cut is cut again


def tokenizer_of(preparer: Any) -> Any:
    """None where only the model knows how it splits a text."""
    while hasattr(preparer, "inner"):
        preparer = preparer.inner
    return getattr(preparer, "tokenizer", None)


def as_shown(preparer: Preparer, contents: Sequence[Any]) -> list[Any]:
    pairs = zip(contents, preparer.prepare(contents), strict=True)
    return [shown(preparer, content, sample) for content, sample in pairs]


def shown(preparer: Any, content: Any, sample: Sample) -> Any:
    """A text that the model reads as it does `content`, or the pixels that it gets."""
    if isinstance(content, str):
        tokenizer, read = tokenizer_of(preparer), sample.values[sample.cells >= 0]
        text = (
            sample.text if tokenizer is None else tokenizer.decode(read, skip_special_tokens=True)
        )
        return (text or "") + _OVERFLOW * sample.truncated
    if min(content.size) < min(preparer.size):  # enlarging loses nothing, and blurs its flaws
        return content
    pixels = sample.values.transpose(1, 2, 0) * preparer.std + preparer.mean
    return Image.fromarray(np.rint(255 * pixels).clip(0, 255).astype(np.uint8))
