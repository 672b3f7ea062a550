"""What the origin methods need of a target, whichever library it comes from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from trainedon.data import Kind
from trainedon.errors import ModelError
from trainedon.shadows.failures import explained
from trainedon.shadows.knobs import Knobs

Task = Literal["classes", "values", "tokens"]
Train = Callable[[Any, Any, Any], Any]  # (fresh model, inputs, labels) -> None or a trained model
Form = Callable[[pd.DataFrame], Any]  # from the feature columns to a model's inputs
WIDEST_LAYER = 128  # units kept of a hidden layer


@dataclass(frozen=True)
class Rows:
    """Rows as a model takes them.

    `labels` holds class numbers (N,), values (N, K), or for a language model token ids (N, L)
    with -1 where nothing is predicted.
    """

    inputs: Any  # a DataFrame, or an array of numbers, texts or images
    labels: np.ndarray
    origin: np.ndarray  # (N,) origin numbers
    lengths: np.ndarray | None = None  # (N,) characters, for texts

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, which: np.ndarray) -> Rows:
        """The rows at these positions, or where a mask is True."""
        inputs = self.inputs.iloc if isinstance(self.inputs, pd.DataFrame) else self.inputs
        lengths = None if self.lengths is None else self.lengths[which]
        return Rows(inputs[which], self.labels[which], self.origin[which], lengths)


def has_gaps(inputs: Any) -> np.ndarray:
    """(N,) True for a row with a missing feature."""
    if sparse.issparse(inputs):
        return np.zeros(inputs.shape[0], dtype=bool)
    return np.any(np.reshape(np.asarray(pd.isna(inputs)), (len(inputs), -1)), axis=1)


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    parameters: int


@dataclass(frozen=True)
class TargetOptions:
    """What the user says about the target, by the names of the options."""

    train: Train | None = None
    base: Any = None
    classes: Sequence[Any] | None = None
    output_kind: str | None = None
    processor: Any = None
    max_length: int | None = None
    device: str | None = None
    trust_code: bool = False
    knobs: Knobs = field(default_factory=Knobs)


class Learner(ABC):
    """A trained model, and the means to train more like it. The target itself never changes."""

    model: Any
    task: Task
    classes: list[Any] | None = None  # in the order of the model's outputs
    numbered = False  # whether a label may be a class's number instead of its name
    columns: list[str] | None = None  # the features, where the model knows their names
    text_columns: frozenset[str] = frozenset()  # categories that only look like numbers
    takes: Kind | None = None  # set if the model takes only texts, or only images
    training_rows: int | None = None  # where the model recorded it, or the user said
    notes: tuple[str, ...] = ()
    can_continue = True  # whether `onward` works
    jobs = -1  # how many to train at once, as joblib counts
    references = 16  # how many to train, unless the user says

    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the target."""

    @abstractmethod
    def forms(self, features: pd.DataFrame, kind: Kind | None) -> Mapping[str, Form]:
        """The forms that the model's inputs may have, by name, the likeliest first.

        With a `kind`, the one column holds texts or decoded images.
        """

    @abstractmethod
    def require_accepted(self, inputs: Any) -> None:
        """Raise a `ModelError` unless the model runs on a few of these inputs."""

    def settle(self, inputs: Any, labels: Sequence[str]) -> None:  # noqa: B027 - optional
        """Decide `task` and `classes`, for a model that does not declare them."""

    def accepts_gaps(self, inputs: Any) -> bool:
        """Whether the model predicts on these rows, which lack some features."""
        return False

    def token_ids(self, inputs: Any) -> np.ndarray:
        """A language model's labels."""
        raise NotImplementedError

    @abstractmethod
    def fit(self, rows: Rows, seed: int) -> Any:
        """A new model, trained the way the target was."""

    @abstractmethod
    def onward(self, model: Any, rows: Rows, epochs: int, seed: int) -> Any:
        """A copy of `model`, trained further."""

    @abstractmethod
    def outputs(self, model: Any, rows: Rows) -> np.ndarray:
        """Log-probabilities (N, C), values (N, K), or each token's log-probability (N, L)."""

    @abstractmethod
    def layers(self) -> list[Layer]:
        """The hidden layers that can be read, first to last."""

    @abstractmethod
    def hidden(self, model: Any, rows: Rows, name: str) -> np.ndarray:
        """One layer's outputs, averaged over positions, (N, D) with D <= WIDEST_LAYER."""

    def running(self, model: Any, inputs: Any) -> AbstractContextManager[None]:
        """Explains whatever a model raises on these inputs."""
        return explained(
            f"{self._who(model)} fails on some rows", "Correct or remove them.", inputs
        )

    def _who(self, model: Any) -> str:
        return "The model" if model is self.model else "A reference model"

    def predict(self, model: Any, rows: Rows) -> np.ndarray:
        """`outputs` as float32, refused unless every one is finite."""
        with self.running(model, rows.inputs):
            outputs = np.asarray(self.outputs(model, rows), dtype=np.float32)
        if broken := int((~np.isfinite(outputs)).any(axis=1).sum()):
            raise ModelError(
                f"{self._who(model)} returned NaN or infinity for {broken:,} of {len(rows):,} "
                "rows. Check their features, the weights, and the learning rate used in training."
            )
        return outputs
