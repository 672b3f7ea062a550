"""Other code's errors: which mean that memory ran out, and what may be said of the rest.

Code that has been given an item can repeat it in an error, in any spelling and at any later time.
So its words are shown only while it has had nothing but made-up inputs.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainedon.errors import ModelError, TrainedOnError

WORDS_WITHHELD = "words left out, as they may repeat an item"
_MEMORY_SIGNS = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "bad_alloc",
    "alloc_failed",
)


class NoMemoryError(ModelError):
    """Memory ran out, and there is no batch left to halve."""


def lacks_memory(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is a failure to allocate."""
    if error is None:
        return False
    text = "" if isinstance(error, TrainedOnError) else str(error).lower()
    named = type(error).__name__ == "OutOfMemoryError" or isinstance(error, MemoryError)
    return named or any(sign in text for sign in _MEMORY_SIGNS) or lacks_memory(error.__cause__)


@contextmanager
def needing_memory(
    work: str, cure: str = "Its weights take 4 bytes each. Free some, or choose another --device."
) -> Iterator[None]:
    """Say so if `work` fails for lack of memory, whatever else the failure was blamed on."""
    try:
        yield
    except Exception as error:
        if lacks_memory(error):
            raise NoMemoryError(f"Memory ran out while {work}. {cure}") from None
        raise


@contextmanager
def unchained() -> Iterator[None]:
    """Cut our errors loose from those that caused them, which a traceback or a logger can show."""
    try:
        yield
    except TrainedOnError as error:
        error.__cause__ = error.__context__ = None
        raise


def is_ours(error: Exception) -> bool:
    """Whether trainedon worded it. A suspect's own code can raise trainedon's classes too."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = str(frame.f_globals.get("__name__"))
    return isinstance(error, TrainedOnError) and module.startswith("trainedon.")


def outline(error: Exception) -> str:
    """The error's type and where it was raised, as a sentence without any of its words."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    place = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return f"{type(error).__name__} in {place} ({WORDS_WITHHELD})."
