"""What every result holds, and how options are checked before they are recorded."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from trainedon.errors import InputError

FORMAT = 1  # of the results of `origins` and `sweep`
Knobs = TypeVar("Knobs")


@dataclass(frozen=True)
class Check:
    """One control: its figure, whether it passed, and a plain sentence on what it found."""

    name: str
    passed: bool
    figure: float | None
    detail: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def versions() -> dict[str, str]:
    """The versions of everything that can move a result."""
    numeric = ("torch", "transformers", "numpy", "scipy", "scikit-learn")
    packages = ("trainedon", *numeric, "pillow", "matplotlib")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def with_knobs(defaults: Knobs, changes: Mapping[str, object] | None) -> Knobs:
    """Apply `--set KEY=VALUE` to a dataclass of knobs, by the fields' annotated types."""
    base: Any = defaults
    known = {field.name: getattr(base, field.name) for field in fields(base)}
    if unknown := sorted(set(changes or {}) - set(known)):
        raise InputError(
            f"This method has no knob {', '.join(unknown)}. --set takes: {', '.join(known)}."
        )
    try:
        return TypeAdapter(type(base)).validate_python(known | dict(changes or {}))
    except ValidationError as error:
        problems = "; ".join(
            f"{e['loc'][0]}={e['input']}: {e['msg']}" if e["loc"] else e["msg"]
            for e in error.errors()
        )
        raise InputError(f"Cannot use --set {problems}.") from None
