"""The options of `verify`, checked before any work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from trainedon.data import Kind
from trainedon.errors import UsageError
from trainedon.methods import METHODS
from trainedon.methods.base import Count
from trainedon.models.encoder import ACCESS_LEVELS, ModelOptions
from trainedon.results.common import with_knobs
from trainedon.results.defaults import ALPHA, LEAST_ALPHA, MOST_ALPHA, PLAN

DEFAULTS: dict[str, Any] = PLAN | {"alpha": ALPHA, "seed": 0}


@dataclass(frozen=True)
class Settings:
    """What shapes the test. None stands for the default, or for what the seal fixed."""

    alpha: Any = None
    seed: Any = None
    method: Any = None
    access: Any = None
    min_effect: Any = None
    max_queries: int | None = None
    knobs: Mapping[str, object] = field(default_factory=dict)
    clean_reference: bool = False
    reference: bool = False  # whether one is given
    send_anyway: bool = False

    def __post_init__(self) -> None:
        rules = {
            "alpha": (
                lambda v: LEAST_ALPHA <= v <= MOST_ALPHA,
                f"between {LEAST_ALPHA} and {MOST_ALPHA}",
            ),
            "seed": (lambda v: v == int(v) and v >= 0, "a whole number, 0 or more"),
            "method": (lambda v: v in METHODS, f"one of {', '.join(METHODS)}"),
            "access": (lambda v: v in ("auto", *ACCESS_LEVELS), "auto, head, tokens or pooled"),
            "min_effect": (lambda v: 0 <= v <= 10, "between 0 and 10"),
            "max_queries": (lambda v: v == int(v) and v > 0, "a whole number, 1 or more"),
        }
        problems = []
        for name, (holds, wanted) in rules.items():
            value = getattr(self, name)
            typed = isinstance(value, str) == (name in ("method", "access"))
            if value is not None and not (typed and holds(value)):
                problems.append(f"--{name.replace('_', '-')} must be {wanted}, not {value!r}.")
        if problems:
            raise UsageError(" ".join(problems))

    def completed(self, sealed: Mapping[str, Any]) -> Settings:
        """Fill the gaps from a seal's plan, and then from the defaults."""
        values = (DEFAULTS | dict(sealed)).items()
        return replace(self, **{key: value for key, value in values if getattr(self, key) is None})

    def shaping(self) -> dict[str, Any]:
        """The options that may change a result: all but those known not to."""
        return {name: value for name, value in vars(self).items() if name != "send_anyway"}

    @property
    def method_knobs(self) -> dict[str, object]:
        return {key: value for key, value in self.knobs.items() if key not in vars(_Running())}


@dataclass(frozen=True)
class _Running:
    """The `--set` keys that tune how the model runs rather than the method."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    batch_size: Count | None = None


def model_options(kind: Kind, knobs: Mapping[str, object], **options: Any) -> ModelOptions:
    chosen = {key: value for key, value in knobs.items() if key in vars(_Running())}
    return ModelOptions(kind, **vars(with_knobs(_Running(), chosen)), **options)
