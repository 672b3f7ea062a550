"""Items as their source holds them, before they are decoded."""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
import threading
import unicodedata
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trainedon.data.items import Kind, Layout
from trainedon.errors import InputError

MAX_FILE_BYTES = 1 << 30
_SPOOL_MEMORY = 128 << 20


class Unusable(InputError):
    """One item cannot be read. The message is a phrase that many items can share."""


@contextmanager
def without_causes() -> Iterator[None]:
    """Unchain an InputError from the library's error behind it, which may quote the data."""
    try:
        yield
    except InputError as error:
        error.__cause__ = error.__context__ = None
        raise


class Entry(NamedTuple):
    cell: Any  # a string, bytes, a Path, a Stored, an image, an array, or None
    group: Any = None
    stratum: Any = None
    lines: tuple[int, int] | None = None


@dataclass(frozen=True)
class Source:
    """What every kind of input is reduced to."""

    name: str
    kind: Kind
    count: int
    entries: Callable[[], Iterator[Entry]]  # each call starts again
    where: Callable[[int], str]
    layout: Layout = field(default_factory=Layout)
    notes: list[str] = field(default_factory=list)


class Stored(NamedTuple):
    """Bytes that are fetched when needed."""

    fetch: Callable[[Any], bytes]
    key: Any


class Address(str):
    """A URL where a path was expected. Nothing is ever downloaded."""


class Spool:
    """Keeps bytes in memory while they are few, then in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        self._ends = [0]
        weakref.finalize(self, self._file.close)

    def keep(self, data: bytes) -> int:
        """Store `data` and return its key."""
        with self._lock:
            try:
                self._file.seek(self._ends[-1])
                self._file.write(data)
            except OSError as error:
                raise InputError(
                    f"Cannot write to the temporary folder {tempfile.gettempdir()}: {error}. "
                    "Free some space there, or set TMPDIR to a larger disk."
                ) from error
            self._ends.append(self._ends[-1] + len(data))
            return len(self._ends) - 2

    def fetch(self, key: int) -> bytes:
        with self._lock:
            self._file.seek(self._ends[key])
            return self._file.read(self._ends[key + 1] - self._ends[key])


def is_missing(cell: Any) -> bool:
    """Only an empty cell or a true null is missing; "NA" and "null" are text."""
    if isinstance(cell, str):
        return not cell
    return (
        cell is None
        or cell is pd.NA
        or cell is pd.NaT
        or (isinstance(cell, float | np.floating) and bool(np.isnan(cell)))
    )


def image_cell(cell: Any, folder: Path | None) -> Any:
    """Unwrap a Hugging Face struct, and turn a string into a path relative to `folder`."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if is_missing(cell):
        return None
    if isinstance(cell, str) and "://" in cell[:12]:
        return Address(cell)
    if isinstance(cell, str):
        return Path(folder or "", cell.strip().replace("\\", "/"))
    return cell


def stored_bytes(cell: Any) -> bytes | None:
    """The encoded file behind a cell, or None if the cell is decoded already."""
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, Address):
        raise Unusable("a web address; download the files and give their paths")
    if isinstance(cell, Stored):
        return cell.fetch(cell.key)
    return read_file(cell) if isinstance(cell, Path) else None


def read_file(path: str | Path) -> bytes:
    try:
        size = os.stat(path).st_size  # noqa: PTH116 - a Path costs more than a small file does
        require_small(size)
        if not size:  # pipes and devices report none, and reading one might never end
            return b""
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except FileNotFoundError:
        raise Unusable("file not found") from None
    except Unusable:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "invalid name"
        raise Unusable(f"file cannot be read ({cause.lower()})") from None


def require_small(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unusable(f"file larger than {MAX_FILE_BYTES >> 20:,} MiB")


def label_text(cell: Any) -> str:
    """A group's name, or "" for none. Differences that nobody can see do not split a group."""
    if is_missing(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():  # pandas makes 7.0 of 7 beside a null
        cell = int(cell)
    return sys.intern(" ".join(unicodedata.normalize("NFC", encodable(str(cell))).split()))


def encodable(text: str) -> str:
    """File names and JSON can hold code points that UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def short_hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])
