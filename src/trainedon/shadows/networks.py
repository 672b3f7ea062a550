"""torch modules as targets. References start from re-initialised copies, or from `base`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainedon.data import Kind
from trainedon.errors import InputError, ModelError
from trainedon.models.device import pick_device
from trainedon.models.faults import lacks_memory
from trainedon.models.hub import quiet
from trainedon.models.outputs import convert_outputs
from trainedon.models.weights import fingerprint, frozen_copy
from trainedon.shadows.failures import explained
from trainedon.shadows.fingerprint import state_fingerprint
from trainedon.shadows.learner import WIDEST_LAYER, Form, Layer, Learner, Rows, TargetOptions
from trainedon.shadows.pixels import pixel_forms
from trainedon.shadows.recipe import Recipe, reinitialise, seeded, trainable_copy

_LARGE = 20_000_000  # weights; beyond this, one model keeps all cores busy
_LEAST_STEPS = 500  # from scratch; a few small epochs teach nothing


class NetworkLearner(Learner):
    rows_per_pass = 256

    def __init__(self, module: nn.Module, options: TargetOptions) -> None:
        self.options, self.base = options, options.base
        self.device = pick_device(options.device)
        self.original: Any = module
        self.model = frozen_copy(module, self.device)
        self.classes = None if options.classes is None else list(options.classes)
        self.output_kind = options.output_kind
        self.task = "classes"
        if self.device.type != "cpu" or sum(w.numel() for w in module.parameters()) > _LARGE:
            self.jobs, self.references = 1, 8

    def fingerprint(self) -> str:
        """A scripted module hides its weights from all but `state_dict`."""
        return fingerprint(self.model, state_fingerprint(self.model))

    def forms(self, features: pd.DataFrame, kind: Kind | None) -> Mapping[str, Form]:
        if kind == "image":
            layouts = [(True, False), (True, True), (False, False), (False, True)]
            return pixel_forms(features, layouts)
        forms: dict[str, Form] = {"floats": lambda table: _numbers(table).astype(np.float32)}
        if (_numbers(features) % 1 == 0).all():  # for an embedding
            forms["integers"] = lambda table: _numbers(table).astype(np.int64)
        return forms

    def require_accepted(self, inputs: Any) -> None:
        failure = f"The module refuses inputs of shape {inputs.shape[1:]}"
        cure = "Name its columns in order with --features, or in Python pass `prepare`."
        with explained(failure, cure, inputs[:2]), torch.no_grad():
            self._forward(self.model, inputs[:2])

    def settle(self, inputs: Any, labels: Sequence[str]) -> None:
        blank = np.zeros(len(inputs[:256]))
        with self.running(self.model, inputs):
            rows = Rows(inputs[:256], blank, blank)
            raw = torch.tensor(
                self._in_batches(rows, lambda b: self._forward(self.model, b.inputs))
            )
        self.output_kind = self.output_kind or _output_kind(raw, set(labels), self.classes)
        if self.output_kind == "values":
            self.task, self.classes = "values", None
            return
        convert_outputs(raw.numpy(), self.output_kind, len(raw))
        count = max(raw.shape[1], 2)
        self.classes = self.classes or list(range(count))
        if len(self.classes) != count:
            raise InputError(
                f"--classes names {len(self.classes)} classes, but the model has {count}. "
                "List them all, in the order of its outputs."
            )

    def fit(self, rows: Rows, seed: int) -> Any:
        with seeded(seed), quiet():
            model = self._fresh().to(self.device).train()
            if self.options.train is None:
                self._recipe(len(rows)).train(model, rows, self._loss)
            else:
                with torch.enable_grad():
                    trained = self.options.train(model, *self._for_user(rows))
                model = trained if isinstance(trained, nn.Module) else model
        model.zero_grad()
        return model.to(self.device).eval()

    def onward(self, model: Any, rows: Rows, epochs: int, seed: int) -> Any:
        model = trainable_copy(self.original if model is self.model else model).to(self.device)
        with seeded(seed), quiet():
            replace(self._recipe(len(rows)), epochs=epochs).train(model, rows, self._loss)
        return model.eval()

    def _fresh(self) -> nn.Module:
        if self.base is not None:
            return trainable_copy(self.base)
        model = trainable_copy(self.original)
        reinitialise(model)
        return model

    def _recipe(self, rows: int) -> Recipe:
        knobs = self.options.knobs
        if self.base is None:
            epochs, rate = max(30, math.ceil(_LEAST_STEPS * knobs.batch_size / rows)), 1e-3
        else:
            epochs, rate = 3, self._tuning_rate()
        return Recipe(knobs.epochs or epochs, knobs.learning_rate or rate, knobs.batch_size)

    def _tuning_rate(self) -> float:
        return 1e-4

    def _for_user(self, rows: Rows) -> tuple[Any, Any]:
        return self._tensor(rows.inputs), self._tensor(rows.labels)

    def _tensor(self, values: np.ndarray) -> Tensor:
        tensor = torch.tensor(np.asarray(values), device=self.device)
        return tensor.float() if tensor.is_floating_point() else tensor

    def _forward(self, model: nn.Module, inputs: Any) -> Tensor:
        outputs = _first_tensor(model(self._tensor(inputs)))
        if len(inputs) > 1 and outputs.shape[:1] != (len(inputs),):  # view(-1, ...) regrouped them
            raise ValueError("it does not return one output for each input")
        return outputs.reshape(len(inputs), -1)

    def _scaled(self, model: nn.Module, rows: Rows) -> Tensor:
        """Log-probabilities, or values."""
        raw = self._forward(model, rows.inputs).float()
        if self.task == "values":
            return raw
        if raw.shape[1] == 1:
            odds = raw.logit(eps=1e-7) if self.output_kind == "probabilities" else raw
            return F.logsigmoid(torch.cat([-odds, odds], dim=1))
        return (raw + 1e-30).log() if self.output_kind == "probabilities" else raw.log_softmax(1)

    def _loss(self, model: nn.Module, rows: Rows) -> Tensor:
        loss = F.mse_loss if self.task == "values" else F.nll_loss
        return loss(self._scaled(model, rows), self._tensor(rows.labels))

    def outputs(self, model: Any, rows: Rows) -> np.ndarray:
        return self._in_batches(rows, lambda batch: self._scaled(model, batch))

    def _in_batches(self, rows: Rows, compute: Any) -> np.ndarray:
        order = np.arange(len(rows)) if rows.lengths is None else np.argsort(rows.lengths)
        batches = np.array_split(order, math.ceil(len(rows) / self.rows_per_pass))
        try:
            with torch.no_grad(), quiet():
                parts = [compute(rows.take(batch)).float().cpu().numpy() for batch in batches]
            return np.concatenate(parts)[np.argsort(order)]
        except Exception as error:
            if self.rows_per_pass == 1 or not lacks_memory(error):
                raise
        self.rows_per_pass //= 2
        return self._in_batches(rows, compute)

    def layers(self) -> list[Layer]:
        return [
            Layer(name, type(part).__name__, sum(weight.numel() for weight in part.parameters()))
            for name, part in self._readable()
        ]

    def _readable(self) -> list[tuple[str, nn.Module]]:
        """The innermost layers that hold a matrix, less the last, which gives the output."""
        parts = dict(self.model.named_modules())
        weighty = [
            (name, part)
            for name, part in parts.items()
            if any(weight.ndim > 1 for weight in part.parameters(recurse=False))
            and not isinstance(parts[name.rpartition(".")[0]], nn.MultiheadAttention)
        ]
        return weighty[:-1]

    def hidden(self, model: Any, rows: Rows, name: str) -> np.ndarray:
        caught: list[Tensor] = []
        part: Any = dict(model.named_modules()).get(name)

        def read(batch: Rows) -> Tensor:
            caught.clear()
            self._forward(model, batch.inputs)
            if not caught or len(caught[-1]) != len(batch):  # unused, or not a row an input
                return torch.zeros(len(batch), 1)
            return self._pooled(caught[-1], part, batch)[:, :WIDEST_LAYER]

        if part is None:
            raise ModelError(
                f"The model that `train` returned has no layer {name}. Train the model that it "
                "is handed, or return one of the same architecture."
            )
        # The clone guards against an activation that works in place.
        hook = part.register_forward_hook(
            lambda *call: caught.append(_first_tensor(call[2]).clone())
        )
        with hook, self.running(model, rows.inputs):
            return self._in_batches(rows, read)

    def _pooled(self, values: Tensor, part: nn.Module, batch: Rows) -> Tensor:
        if values.ndim <= 2:
            return values.reshape(len(batch), -1)
        if values.ndim > 3 or isinstance(part, nn.Conv1d):  # (N, channels, positions...)
            return values.flatten(2).mean(2)
        return values.mean(1)  # (N, positions, units)


def _numbers(features: pd.DataFrame) -> np.ndarray:
    nested = isinstance(features.iat[0, 0], np.ndarray | list)
    cure = "Name numeric columns with --features, or in Python pass `prepare` to convert them."
    try:
        return np.stack(features.iloc[:, 0].tolist()) if nested else features.to_numpy(float)
    except (ValueError, TypeError):
        raise InputError(f"A torch module takes numbers of one shape. {cure}") from None


def _first_tensor(output: Any) -> Tensor:
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list):
        return _first_tensor(output[0])
    if not isinstance(output, Tensor):
        raise ModelError(
            f"The module returns a {type(output).__name__}. Wrap it so that it returns a tensor "
            "of logits, probabilities or values."
        )
    return output


def _output_kind(raw: Tensor, labels: set[str], classes: list[Any] | None) -> str:
    """One column is a value, unless the labels are binary."""
    binary = classes is not None or len(labels) <= 2
    if raw.shape[1] == 1 and not binary:
        return "values"
    sums_to_one = raw.shape[1] == 1 or bool(((raw.sum(1) - 1).abs() < 1e-3).all())
    return "probabilities" if sums_to_one and 0 <= raw.min() <= raw.max() <= 1 else "logits"
