"""A live model of the sentence-transformers library, run as its `encode` would run it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from trainedon.errors import ModelError
from trainedon.models import hub
from trainedon.models.encoder import ModelOptions
from trainedon.models.pipeline import CURE, Reading
from trainedon.models.processors import text_preparer, with_default
from trainedon.models.text import TextPreparer

_SENTENCE = "The Café opens at 9."


class SentenceModel(nn.Module):
    def __init__(self, model: Any, prompt_length: int) -> None:
        super().__init__()
        self.model = model
        self.width = getattr(model, "truncate_dim", None)
        pooled = all(getattr(part, "include_prompt", True) for part in model.modules())
        self.skipped = 0 if pooled else prompt_length

    @property
    def settings(self) -> str:
        """For the fingerprint: what `encode` adds to the modules' work, if anything."""
        return repr((self.width, self.skipped)) if self.width or self.skipped else ""

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> dict[str, torch.Tensor]:
        prompt = {"prompt_length": self.skipped} if self.skipped else {}
        features = self.model({"input_ids": ids, "attention_mask": mask, **prompt})
        return {
            "token_embeddings": features["token_embeddings"],
            "sentence_embedding": features["sentence_embedding"][:, : self.width],
        }


def sentence_preparer(model: Any, name: str, options: ModelOptions) -> TextPreparer:
    """With the model's casing, length and default prompt, and checked against its own reading."""
    default = getattr(model, "default_prompt_name", None)
    reading = Reading(
        lower=any(getattr(part, "do_lower_case", False) for part in model.modules()),
        prompt=(default and model.prompts.get(default)) or "",
    )
    own = replace(options, max_length=options.max_length or model.max_seq_length)
    preparer = text_preparer(with_default(own, model.tokenizer), reading=reading)
    read = getattr(model, "preprocess", None) or getattr(model, "tokenize", None)
    if read and options.processor is None:
        text = reading.prompt + _SENTENCE
        with hub.loading(f"the preprocessing of {name}", CURE):
            theirs = read([text])["input_ids"][0].tolist()
        if theirs != preparer.tokenizer(text)["input_ids"]:
            raise ModelError(f"{name} reads texts otherwise than its tokenizer does. {CURE}")
    return preparer
