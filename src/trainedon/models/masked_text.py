"""Text encoders of the transformers library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from trainedon.errors import ModelError
from trainedon.models.encoder import Access, ModelOptions, Query
from trainedon.models.pretrained import Pretrained, PretrainedEncoder
from trainedon.models.processors import text_preparer
from trainedon.models.text import TextPreparer

_BFLOAT16_STEP = 8  # texts are padded to a multiple of it, so that several share a length


class TextEncoder(PretrainedEncoder):
    """A masked language model, or an encoder, classifier or embedder made from one."""

    preparer: TextPreparer

    def __init__(self, found: Pretrained, options: ModelOptions) -> None:
        super().__init__(found, options)
        window = _window(found.model)
        self.preparer = text_preparer(options, found.origin, window=window, reading=found.reading)
        tokenizer = self.preparer.tokenizer
        rows = getattr(found.model.get_input_embeddings(), "num_embeddings", len(tokenizer))
        if max(tokenizer.vocab_size - 1, tokenizer.mask_token_id) >= rows:
            raise ModelError(
                f"The tokenizer has {len(tokenizer)} tokens but {self.name} knows {rows}. "
                "Name the model's own tokenizer with --processor."
            )
        self._choose_precision()

    def _prepares_as_its_own(self, texts: Sequence[str]) -> bool:
        options = replace(self._options, processor=None, max_length=self.preparer.max_length)
        own = text_preparer(options, self._origin, reading=self._reading)
        pairs = zip(own.prepare(texts), self.preparer.prepare(texts), strict=True)
        return bool(np.mean([np.array_equal(a.values, b.values) for a, b in pairs]) >= 0.9)

    def _length(self, query: Query, output: Access) -> int:
        step = _BFLOAT16_STEP if self.precision == "bfloat16" else 1
        return min(-(-len(query.hidden) // step) * step, self.preparer.max_length)

    def _forward(self, queries: Sequence[Query], output: Access) -> torch.Tensor:
        length = max(self._length(query, output) for query in queries)
        ids, real = map(self._tensor, self.preparer.batch(queries, length))
        inputs = {"input_ids": ids, "attention_mask": real, "return_dict": True}
        if output == "head":
            return self._losses(queries, inputs)
        if output == "pooled" and self.task == "classifier":
            return self.model(**inputs).logits
        tokens = self.model.base_model(**inputs).last_hidden_state
        if output == "tokens":
            return tokens
        return self.module["pooling"](tokens.float(), real, self.preparer.prompt_length)

    def _losses(self, queries: Sequence[Query], inputs: dict[str, Any]) -> torch.Tensor:
        """Cross-entropy of the true token at each hidden position."""
        real = inputs["attention_mask"].bool()
        flags = self._tensor(np.concatenate([query.hidden for query in queries]))
        hidden = torch.zeros_like(real).masked_scatter(real, flags)
        truth = self._tensor(np.concatenate([one.sample.values[one.hidden] for one in queries]))

        def keep_hidden(_module: nn.Module, _inputs: Any, result: Any) -> None:
            result.last_hidden_state = result.last_hidden_state[hidden][None]  # (1, hidden, D)

        # Heads differ by architecture, but each treats positions one by one.
        with self.model.base_model.register_forward_hook(keep_hidden):
            logits = self.model(**inputs).logits[0]
        return nn.functional.cross_entropy(logits.float(), truth, reduction="none")


def _window(model: Any) -> int | None:
    """The most tokens that the model takes. RoBERTa's positions start after its padding index."""
    positions = getattr(model.config, "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return positions if positions is None or padding is None else positions - padding - 1
