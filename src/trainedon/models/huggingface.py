"""Opens a transformers model from a name, a folder or a live module."""

from __future__ import annotations

from typing import Any

import transformers

from trainedon.errors import ModelError
from trainedon.models import hub
from trainedon.models.encoder import Encoder, ModelOptions
from trainedon.models.masked_image import ImageEncoder, MaeEncoder
from trainedon.models.masked_text import TextEncoder
from trainedon.models.pipeline import CURE, read_pipeline
from trainedon.models.pooling import Pooling, load_pooling
from trainedon.models.pretrained import Pretrained, Task, task_of
from trainedon.models.processors import require_kind

_KINDS = {"input_ids": "text", "pixel_values": "image"}


def open_named(name: str, options: ModelOptions) -> Encoder:
    """A model on the Hugging Face hub, or in a folder that `save_pretrained` wrote."""
    pipeline = read_pipeline(name)
    if (folder := pipeline.folder) != name:
        hub.refuse_adapters(name)
    config = hub.load_config(folder, trust_code=options.trust_code)
    own_class = transformers.MODEL_MAPPING.get(type(config), None)
    if own_class is not None:  # known before any weights are fetched
        _check_kind(name, own_class, config, options)
    pooling = load_pooling(pipeline)
    if pooling is not None and options.kind != "text":
        raise ModelError(f"{name} is a sentence-transformers pipeline for images. {CURE}")
    loader = _loader(config, options, pools=pooling is not None)
    model, missing = hub.load_weights(loader, folder, trust_code=options.trust_code, config=config)
    found = Pretrained(model, name, folder, missing, pooling or Pooling(), pipeline.reading)
    return open_pretrained(found, options)


def open_live(model: Any, options: ModelOptions) -> Encoder:
    """A `PreTrainedModel` in memory. It is copied, so that it stays as it is."""
    name = model.name_or_path or type(model).__name__
    encoder = open_pretrained(Pretrained(model, name, model.name_or_path), options)
    encoder.opaque = True  # hooks and patched code change its answers, but not its weights
    return encoder


def open_pretrained(found: Pretrained, options: ModelOptions) -> Encoder:
    """The adapter that suits a loaded model."""
    config = found.model.config
    _check_kind(found.name, type(found.model), config, options)
    if options.kind == "text":
        return TextEncoder(found, options)
    return (MaeEncoder if config.model_type == "vit_mae" else ImageEncoder)(found, options)


def _check_kind(name: str, model_class: Any, config: Any, options: ModelOptions) -> None:
    kind = _KINDS.get(getattr(model_class, "main_input_name", ""))
    generates = any(
        architecture.endswith(("ForCausalLM", "LMHeadModel"))
        for architecture in [*(config.architectures or []), getattr(model_class, "__name__", "")]
    )
    if kind is None or generates or config.is_encoder_decoder or hasattr(config, "vision_config"):
        raise ModelError(
            f"{name} is a {config.model_type} model, not a plain text or image encoder. Give a "
            "model like BERT or ViT, or in Python a function that returns this one's embeddings."
        )
    require_kind(name, kind, options)


def _loader(config: Any, options: ModelOptions, *, pools: bool) -> Any:
    """A pipeline that `pools` leaves a classifier out. A model's own code goes before a head."""
    task = task_of((config.architectures or [""])[0])
    loader = _head_loader(config, "encoder" if pools and task == "classifier" else task, options)
    own = hub.own_classes(config)
    return transformers.AutoModel if own and loader.__name__ not in own else loader


def _head_loader(config: Any, task: Task, options: ModelOptions) -> Any:
    """The class that loads the head, if the files may hold one that we can use."""
    if options.kind == "image":
        if task == "classifier":
            return transformers.AutoModelForImageClassification
        if config.model_type == "vit_mae":
            return transformers.ViTMAEForPreTraining
        masked = task == "masked"
        return transformers.AutoModelForMaskedImageModeling if masked else transformers.AutoModel
    if task == "classifier":
        return transformers.AutoModelForSequenceClassification
    # Many checkpoints hold a head although their config names another class, or none.
    if task == "masked" or type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return transformers.AutoModelForMaskedLM
    return transformers.AutoModel
