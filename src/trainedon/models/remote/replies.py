"""Checks on what a server sends back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from trainedon.errors import ModelError, TrainedOnError
from trainedon.models.remote.address import Address


@contextmanager
def expecting_protocol(address: Address) -> Iterator[None]:
    """Turn the errors of reading JSON with an unexpected structure into one that says so."""
    try:
        yield
    except TrainedOnError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(
            f"A reply from {address.host} does not follow the `{address.protocol}:` protocol "
            f"({type(error).__name__}: {address.relay(error)}). Check the URL and its prefix."
        ) from None


def counted(entries: Any, count: int) -> list[Any]:
    """The entries of a reply that has one for each input."""
    if not isinstance(entries, list):
        raise TypeError(f"a list was expected, not {entries!r}")
    if len(entries) != count:
        raise untrusted(f"{len(entries)} answers to {count} inputs")
    return entries


def by_index(entries: Any, count: int) -> list[Any]:
    """The embeddings of a reply's `{index, embedding}` entries, in the order of the inputs."""
    placed = {entry["index"]: entry["embedding"] for entry in counted(entries, count)}
    if set(placed) != set(range(count)):
        raise untrusted("a repeated or unknown index")
    return [placed[index] for index in range(count)]


def numbers(values: Any, rank: int | None = None) -> np.ndarray:
    """Nested lists as a float32 array of this rank."""
    with np.errstate(over="ignore"):
        array = np.array(values, dtype=np.float32)  # null becomes NaN
    if not np.isfinite(array).all():
        raise untrusted("null, NaN or infinite values")
    if rank not in (None, array.ndim) or not array.size:
        raise untrusted(f"an embedding of shape {array.shape}")
    return array


def require_rows(rows: np.ndarray, tokens: int) -> None:
    if len(rows) != tokens:
        raise untrusted(f"{len(rows)} embeddings for a text of {tokens} tokens")


def untrusted(what: str) -> ModelError:
    return ModelError(
        f"The server sent {what}, so its answers cannot be trusted. "
        "Check the served model and any proxy before it, then run again."
    )
