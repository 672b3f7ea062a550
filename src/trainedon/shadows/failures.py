"""What may be said when a model fails on the rows: the cause, but none of their content."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from trainedon.errors import ModelError, TrainedOnError
from trainedon.models.faults import lacks_memory, needing_memory, outline
from trainedon.models.hub import first_line

_MEMORY_CURE = (
    "Free some, or lower --set jobs=N, --set batch_size=N or --max-length, "
    "or choose another --device."
)
_WORD = re.compile(r"\w+")
_QUOTED = re.compile(r"'[^']*'?|\"[^\"]*\"?")
_VALUES = re.compile(r"\[[^\]]*\]*|\{[^}]*\}*|\d*\.\d+|\d{4,}")


@contextmanager
def explained(failure: str, cure: str, *inputs: Any) -> Iterator[None]:
    """Turn what a model raises on these `inputs` into a `ModelError`."""
    with needing_memory("running or training a model", _MEMORY_CURE):
        try:
            yield
        except TrainedOnError:
            raise
        except Exception as error:
            if lacks_memory(error):
                raise
            raise ModelError(f"{failure}: {_gist(error, inputs)} {cure}") from None


def _gist(error: Exception, inputs: tuple[Any, ...]) -> str:
    """The error's first line, without any value or word that the inputs may hold."""
    private: set[str] = set()
    for cells in (np.asarray(part) for part in inputs if not sparse.issparse(part)):
        if cells.dtype.kind in "OU":
            texts = {cell for cell in cells.flat if isinstance(cell, str)}
            private.update(_WORD.findall(" ".join(texts).casefold()))

    def tells(text: str) -> bool:
        return not private.isdisjoint(_WORD.findall(text.casefold()))

    line = _VALUES.sub("…", first_line(error))
    line = _QUOTED.sub(lambda quoted: "…" if tells(quoted[0]) else quoted[0], line)
    return outline(error) if tells(line) else f"{type(error).__name__}: {line}"
