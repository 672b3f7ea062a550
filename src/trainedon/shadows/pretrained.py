"""transformers classifiers and language models as targets."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.auto import modeling_auto
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from trainedon.data import Kind
from trainedon.errors import InputError, ModelError
from trainedon.models import hub
from trainedon.models.device import has_bfloat16
from trainedon.models.text import LONGEST
from trainedon.models.weights import fingerprint
from trainedon.shadows.fingerprint import state_fingerprint
from trainedon.shadows.learner import Form, Rows, TargetOptions
from trainedon.shadows.networks import NetworkLearner
from trainedon.shadows.recipe import seeded

_HEADS = {
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForSequenceClassification": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,  # noqa: E501
    "AutoModelForImageClassification": modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
}
_SET_BY_SAVING = ("_name_or_path", "architectures", "dtype", "transformers_version")
_PASSES = 3  # a masked model is scored with every third token hidden, three times over
_TOKENS_PER_PASS = 2048  # bounds the logits, which are a vocabulary wide


def open_pretrained(model: Any, options: TargetOptions) -> PretrainedLearner:
    """The learner for a live transformers model, or for a name or folder."""
    if isinstance(model, str):
        config = hub.load_config(model, trust_code=options.trust_code)
        loader = getattr(transformers, _head_of(config.architectures or []))
        model = hub.load_model(loader, model, trust_code=options.trust_code, config=config)
    head = _head_of([cls.__name__ for cls in type(model).__mro__])
    return (LanguageLearner if head.endswith("LM") else PretrainedLearner)(model, head, options)


def _head_of(architectures: Sequence[str]) -> str:
    for head, known in _HEADS.items():
        names = {n for v in known.values() for n in ([v] if isinstance(v, str) else v)}
        if any(name in names or name.endswith(head[9:]) for name in architectures):
            return head
    raise ModelError(
        f"origins cannot audit a {architectures[0] if architectures else 'bare encoder'}. Give "
        "the model with its head: a text or image classifier, or a masked or causal language model."
    )


class PretrainedLearner(NetworkLearner):
    """A text or image classifier."""

    rows_per_pass = 64

    def __init__(self, module: Any, head: str, options: TargetOptions) -> None:
        super().__init__(module, options)
        self.head, self.references = head, 8
        self.takes = "image" if "Image" in head else "text"
        self.processor = self._processor(options.processor or module.config.name_or_path)
        self.base = self._base(options.base)
        config = module.config
        if self.classes is None and "LABEL_0" not in config.id2label.values():
            self.classes = [name for _, name in sorted(config.id2label.items())]
            self.numbered = True
        if config.problem_type == "multi_label_classification":
            raise ModelError("The classifier predicts several labels at once. Audit one at a time.")
        regression = config.problem_type == "regression" or config.num_labels == 1
        self.output_kind = options.output_kind or ("values" if regression else "logits")
        if self.takes == "text":
            window = getattr(config, "max_position_embeddings", LONGEST)
            window -= 2 * (config.model_type.endswith(("roberta", "camembert", "mpnet")))
            limit = min(window, self.processor.model_max_length)
            self.max_length = min(options.max_length or LONGEST, limit)

    def _processor(self, source: Any) -> Any:
        if not source:
            raise ModelError("The model names no tokenizer or image processor. Pass `processor`.")
        if not isinstance(source, str | os.PathLike):
            return source
        source = os.fspath(source)
        if self.takes == "text":
            return hub.load_tokenizer(source, trust_code=self.options.trust_code)
        with hub.loading(f"an image processor from {source}", "Name one with --processor."):
            return AutoImageProcessor.from_pretrained(
                source, trust_remote_code=self.options.trust_code
            )

    def _base(self, base: Any) -> Any:
        """The model before fine-tuning. One tuned in this process still names it."""
        if isinstance(base, str):
            base = self._load_base(base)
        elif base is None and self.original.config.name_or_path:
            name = self.original.config.name_or_path
            if fingerprint(named := self._load_base(name)) != fingerprint(self.model):
                base = named
                self.notes += (f"The references start from {name}, as the model's config says.",)
        if base is not None and fingerprint(base) == fingerprint(self.model):
            raise InputError("--base is the target itself. Give the model before fine-tuning.")
        if base is None and self.options.train is None:
            self.notes += (
                "The references were trained from scratch. If the model was fine-tuned, name "
                "its starting point with --base: the audit will be much stronger.",
            )
        return base

    def _load_base(self, name: str) -> Any:
        config = copy.deepcopy(self.original.config)
        with seeded(0):
            model, missing = hub.load_weights(
                getattr(transformers, self.head),
                name,
                trust_code=self.options.trust_code,
                config=config,
            )
        body = f"{model.base_model_prefix}."
        hub.refuse_missing(name, [k for k in missing if k.startswith(body) and "pooler" not in k])
        return model

    def fingerprint(self) -> str:
        config = self.original.config.to_dict()
        shaping = {key: value for key, value in config.items() if key not in _SET_BY_SAVING}
        return fingerprint(self.model, state_fingerprint(shaping))

    def forms(self, features: pd.DataFrame, kind: Kind | None) -> Mapping[str, Form]:
        if kind != self.takes:
            raise InputError(
                f"This model takes one column of {self.takes}s, but got "
                f"{hub.list_names([str(name) for name in features.columns])}. "
                "Name that column with --features."
            )
        cells = features.iloc[:, 0].to_numpy(dtype=object)
        if self.takes == "text" and (cut := sum(self._is_cut(text) for text in cells)):
            self.notes += (f"{cut:,} texts were cut to their first {self.max_length} tokens.",)
        return {f"{self.takes}s": lambda table: table.to_numpy(object)[:, 0]}

    def require_accepted(self, inputs: Any) -> None:
        with self.running(self.model, inputs[:2]), torch.no_grad(), hub.quiet():
            self._forward(self.model, inputs[:2])

    def _is_cut(self, text: str) -> bool:
        return len(text.encode(errors="replace")) + 2 > self.max_length and (
            len(self._tokenise([text], self.max_length + 1)[0][0]) > self.max_length
        )

    def _fresh(self) -> nn.Module:
        if self.base is not None:
            return super()._fresh()
        return type(self.original)(copy.deepcopy(self.original.config)).float()

    def _tuning_rate(self) -> float:
        """5e-5 at BERT's width, and more for narrower models."""
        return 0.04 / getattr(self.original.config, "hidden_size", 400)

    def _for_user(self, rows: Rows) -> tuple[Any, Any]:
        return list(rows.inputs), None if self.task == "tokens" else self._tensor(rows.labels)

    def _tokenise(self, texts: Sequence[str], limit: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        """Ids padded on the right, which are real, and which of those are special; (N, L) each."""
        limit = limit or self.max_length
        batch = self.processor(
            [text[: 64 * limit] for text in texts],
            truncation=True,
            max_length=limit,
            split_special_tokens=True,
            return_special_tokens_mask=True,
        )
        lengths = np.array([len(ids) for ids in batch["input_ids"]])
        real = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        ids = np.full(real.shape, getattr(self.original.config, "pad_token_id", None) or 0)
        special = np.zeros_like(real)
        ids[real] = np.concatenate(batch["input_ids"])
        special[real] = np.concatenate(batch["special_tokens_mask"])
        return self._tensor(ids), self._tensor(real), self._tensor(special)

    def _forward(self, model: nn.Module, inputs: Any) -> Tensor:
        if self.takes == "image":
            pixels = self.processor(list(inputs), return_tensors="pt")["pixel_values"]
            return model(pixel_values=pixels.to(self.device)).logits
        ids, real, _ = self._tokenise(inputs)
        return model(input_ids=ids, attention_mask=real.long()).logits

    def _readable(self) -> list[tuple[str, nn.Module]]:
        """Whole blocks."""
        return [
            (f"{name}.{index}", block)
            for name, stack in self.model.named_modules()
            if isinstance(stack, nn.ModuleList)
            for index, block in enumerate(stack)
        ]

    def _pooled(self, values: Tensor, part: nn.Module, batch: Rows) -> Tensor:
        real = self._tokenise(batch.inputs)[1] if self.takes == "text" else None
        if real is None or values.shape[:2] != real.shape or values.ndim != 3:
            return super()._pooled(values, part, batch)
        return (values * real[..., None]).sum(1) / real.sum(1, keepdim=True)


class LanguageLearner(PretrainedLearner):
    """A masked or causal language model. The text is its own label."""

    def __init__(self, module: Any, head: str, options: TargetOptions) -> None:
        super().__init__(module, head, options)
        self.task, self.classes, self.masked = "tokens", None, "Masked" in head
        if self.masked and self.processor.mask_token_id is None:
            raise ModelError(
                "The tokenizer has no mask token. Name the right one with --processor."
            )

    def settle(self, inputs: Any, labels: Sequence[str]) -> None:
        """A language model has no classes."""

    def token_ids(self, inputs: Any) -> np.ndarray:
        ids, real, special = self._tokenise(inputs)
        labels = torch.where(self._predicted(real, special), ids, -1).int().cpu().numpy()
        self.rows_per_pass = max(1, _TOKENS_PER_PASS // int(real.sum(1).float().quantile(0.99) + 1))
        return labels

    def _predicted(self, real: Tensor, special: Tensor) -> Tensor:
        later = torch.arange(real.shape[1], device=self.device) > 0
        return real & ~special if self.masked else real & later

    def _log_probabilities(
        self, model: Any, shown: Tensor, real: Tensor, ids: Tensor, chosen: Tensor
    ) -> Tensor:
        """Of the `chosen` tokens. The head, which costs most, runs on those positions alone."""
        read = chosen if self.masked else chosen.roll(-1, dims=1)
        head, sliced = model.get_output_embeddings(), []

        def select(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            """The head stays in float32: bfloat16 is too coarse for a logit."""
            sliced.append(hooks.enter_context(torch.autocast(self.device.type, enabled=False)))
            return (args[0][read][None].float(), *args[1:])

        half = head is not None and has_bfloat16(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, half), ExitStack() as hooks:
            hooks.enter_context((head or nn.Identity()).register_forward_pre_hook(select))
            logits = model(input_ids=shown, attention_mask=real.long()).logits
        logits = logits[0] if sliced else logits[read]
        return -F.cross_entropy(logits.float(), ids[chosen], reduction="none")

    def _forward(self, model: Any, inputs: Any) -> Tensor:
        """Run the body alone, for the sake of its hidden layers."""
        ids, real, _ = self._tokenise(inputs)
        return model.base_model(input_ids=ids, attention_mask=real.long())[0]

    def _loss(self, model: nn.Module, rows: Rows) -> Tensor:
        ids, real, special = self._tokenise(rows.inputs)
        shown, chosen = ids, self._predicted(real, special)
        if self.masked:  # BERT's rule: of the 15% chosen, 80% are masked and 10% replaced
            draw = torch.rand(ids.shape, device=self.device) / 0.15
            chosen = chosen & (draw < 1)
            shown = torch.where(
                chosen & (draw < 0.9), torch.randint_like(ids, len(self.processor)), ids
            )
            shown = torch.where(chosen & (draw < 0.8), self.processor.mask_token_id, shown)
        values = self._log_probabilities(model, shown, real, ids, chosen)
        return -values.sum() / max(len(values), 1)

    def _scaled(self, model: nn.Module, rows: Rows) -> Tensor:
        ids, real, special = self._tokenise(rows.inputs)
        predicted = self._predicted(real, special)
        values = torch.zeros(ids.shape, device=self.device)
        passes = _PASSES if self.masked else 1
        for turn in range(passes):
            chosen = predicted & (torch.arange(ids.shape[1], device=self.device) % passes == turn)
            shown = torch.where(chosen, self.processor.mask_token_id, ids) if self.masked else ids
            values[chosen] = self._log_probabilities(model, shown, real, ids, chosen)
        return F.pad(values, (0, rows.labels.shape[1] - ids.shape[1]))
