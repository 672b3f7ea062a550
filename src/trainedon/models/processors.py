"""Preparers made from a name, a folder, or a live tokenizer or image processor."""

from __future__ import annotations

import copy
import math
import os
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from trainedon.errors import ModelError, UsageError
from trainedon.models import hub
from trainedon.models.encoder import ModelOptions
from trainedon.models.image import ImagePreparer, made_up_image
from trainedon.models.pipeline import Reading, read_pipeline
from trainedon.models.text import LONGEST, TextPreparer

# What `--processor imagenet` stands for. The size gives way to the model's, where that is known.
IMAGENET = ImagePreparer(size=(224, 224), grid=(14, 14), resize=256)
_LEAST_CROPPED = 128  # pixels; smaller images, such as CIFAR's, keep their margins
_MOST_PREFIX = 9  # CLS and eight registers
_GREY_LEVELS = 2  # the mean difference that another library's resampling stays under


def text_preparer(
    options: ModelOptions,
    own: str | None = None,
    *,
    window: int | None = None,
    reading: Reading | None = None,
) -> TextPreparer:
    """From `options.processor`, else from the model's `own` name or folder.

    `window` is the most tokens that the model takes, where the caller knows it, and `reading` what
    its pipeline does to a text. A model without one reads as its tokenizer's folder says.
    """
    source = _source(options, own, "tokenizer, such as google-bert/bert-base-uncased")
    if isinstance(source, TextPreparer):
        return source
    reading = reading or Reading()
    if isinstance(source, str):
        pipeline = read_pipeline(source)
        reading = replace(pipeline.reading, length=None) if reading == Reading() else reading
        arguments = reading.tokenizer_args
        source = hub.load_tokenizer(pipeline.folder, trust_code=options.trust_code, **arguments)
    else:
        source = copy.deepcopy(source)  # a tokenizer keeps the settings of its last call
    if not getattr(source, "is_fast", False):
        raise ModelError(
            f"The processor ({type(source).__name__}) is not a tokenizer that reports offsets. "
            "For texts, give --processor a Hugging Face tokenizer that has a tokenizer.json."
        )
    source.truncation_side = "right"
    if reading.lower:
        _lower_case(source.backend_tokenizer)
    usual = reading.length or source.model_max_length
    most = int(window or max(usual, source.model_max_length))
    least = source.num_special_tokens_to_add() + 2
    if options.max_length is not None and options.max_length < least:
        raise UsageError(f"--max-length leaves nothing to hide. Give {least} or more.")
    length = options.max_length or min(usual, LONGEST)
    return TextPreparer(source, min(most, length), reading.prompt)


def _lower_case(backend: Any) -> None:
    """In the tokenizer itself, where offsets still point into the text as it was."""
    from tokenizers import normalizers

    present = [backend.normalizer] if backend.normalizer is not None else []
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *present])


def image_preparer(
    options: ModelOptions, own: str | None = None, *, size: tuple[int, int] | None = None
) -> ImagePreparer:
    """From `options.processor`, else from the model's `own` name or folder.

    `size` is the height and width that the model takes, where the caller knows them. The grid
    suits pooled outputs; `fit_grid` matches it to per-token ones.
    """
    wanted = "image processor, such as facebook/vit-mae-base, or `imagenet` for the usual one"
    source = _source(options, own, wanted)
    if isinstance(source, ImagePreparer):
        return source
    if source == "imagenet":
        return imagenet(size or IMAGENET.size)
    if isinstance(source, str):
        name, cure = source, f"Give --processor the model's {wanted}."
        with hub.loading(f"an image processor from {source}", cure):
            # In transformers 5.17, the top-level name insists on torchvision.
            from transformers.models.auto.image_processing_auto import AutoImageProcessor

            source = AutoImageProcessor.from_pretrained(
                source, trust_remote_code=options.trust_code
            )
        hub.refuse_own_code(name, getattr(source, "auto_map", None), options.trust_code)
    if not hasattr(source, "do_resize"):
        raise ModelError(
            f"The processor ({type(source).__name__}) is not an image processor. "
            f"For images, give --processor the model's {wanted}."
        )
    preparer = _read_processor(source, size)
    _require_same_pixels(source, preparer)
    return resized(preparer, size or preparer.size)


def imagenet(size: tuple[int, int]) -> ImagePreparer:
    preparer = resized(IMAGENET, size)
    return replace(preparer, resize=min(size)) if min(size) < _LEAST_CROPPED else preparer


def mae_framing(own: ImagePreparer) -> ImagePreparer:
    """MAE's own framing, which its checkpoint files get, in place of transformers' stock one."""
    is_stock = own.resize == own.size and own.resample == Image.Resampling.BILINEAR
    if not is_stock or min(own.size) < _LEAST_CROPPED:
        return own
    return replace(imagenet(own.size), mean=own.mean, std=own.std)


def resized(preparer: ImagePreparer, size: tuple[int, int]) -> ImagePreparer:
    """The same framing at another size, cut into cells of 16 pixels (8 by 8 cells at least)."""
    resize = preparer.resize
    if isinstance(resize, int):
        resize = resize * min(size) // min(preparer.size)
    elif resize:
        resize = (resize[0] * size[0] // preparer.size[0], resize[1] * size[1] // preparer.size[1])
    rows, columns = (min(side, max(side // 16, 8)) for side in size)
    return replace(preparer, size=size, resize=resize, grid=(rows, columns))


def fit_grid(preparer: ImagePreparer, tokens: int) -> ImagePreparer:
    """Match the grid to a model that returns `tokens` rows an image: a few extra, then patches."""
    height, width = preparer.size
    for prefix in range(min(_MOST_PREFIX + 1, tokens)):
        patches = tokens - prefix
        rows = max(round(math.sqrt(patches * height / width)), 1)
        if patches > 1 and rows * round(rows * width / height) == patches:
            return replace(preparer, grid=(rows, patches // rows), prefix=prefix)
    raise ModelError(
        f"The model returns {tokens} vectors for an image of {height} by {width} pixels, which "
        "fits no grid of patches. Have it return one vector a patch, or one vector an image."
    )


def with_default(options: ModelOptions, processor: Any) -> ModelOptions:
    """The options with a model's own preprocessing, unless the user named another."""
    return replace(options, processor=processor) if options.processor is None else options


def require_kind(name: str, kind: str, options: ModelOptions) -> None:
    """Stop unless the data are of the `kind` that the model takes."""
    if kind != options.kind:
        raise ModelError(
            f"{name} is a model for {kind}s, but the data are {options.kind}s. "
            f"Give a model for {options.kind}s, or check the data and --column."
        )


def _source(options: ModelOptions, own: str | None, wanted: str) -> Any:
    source = own if options.processor is None else options.processor
    if source is None or source == "":
        raise UsageError(f"This model brings no preprocessing. Give --processor its {wanted}.")
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def _read_processor(processor: Any, known: tuple[int, int] | None) -> ImagePreparer:
    resize = _sides(processor.size) if processor.do_resize else None
    size = resize
    if getattr(processor, "do_center_crop", False):
        size = _sides(processor.crop_size)
    elif isinstance(resize, int) and getattr(processor, "crop_pct", None):  # ConvNeXt, ResNet
        resize = int(resize / processor.crop_pct) if resize < 384 else None
    size = (size, size) if isinstance(size, int) else size or known
    if size is None:
        raise ModelError("The image processor sets no size. Give --processor one that resizes.")
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (tuple((np.broadcast_to(one, 3) / scale).tolist()) for one in (mean, std))
    resample = int(processor.resample)
    return ImagePreparer(size, (1, 1), mean=mean, std=std, resize=resize, resample=resample)


def _require_same_pixels(processor: Any, preparer: ImagePreparer) -> None:
    """Whatever else the processor does, such as padding or swapping colours, shows on a sample."""
    height, width = preparer.size
    reframes = processor.do_resize or getattr(processor, "do_center_crop", False)
    image = made_up_image((3 * width, 2 * height) if reframes else (width, height))
    cure = "Give another --processor, or pass a function that finishes preparing the pixels."
    with hub.loading(f"the image processor {type(processor).__name__}", cure):
        theirs = np.asarray(processor(image)["pixel_values"][0])
    ours = preparer.prepare([image])[0].values
    if theirs.ndim == 3:  # of one that keeps the aspect ratio, we take the centre
        top, left = (max(extra, 0) // 2 for extra in np.subtract(theirs.shape[1:], preparer.size))
        theirs = theirs[:, top : top + height, left : left + width]
    level = 1 / 255 / np.array(preparer.std)[:, None, None]
    if theirs.shape != ours.shape or np.mean(np.abs(theirs - ours) / level) > _GREY_LEVELS:
        raise ModelError(
            f"The image processor {type(processor).__name__} does more than resize, crop the "
            f"centre and normalise, so the model would get other pixels than its own. {cure}"
        )


def _sides(size: Any) -> int | tuple[int, int] | None:
    return (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
