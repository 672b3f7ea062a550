"""What every writer is given and gives back, and the plumbing that they share."""

from __future__ import annotations

import codecs
import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trainedon.data import ItemSet, TableOptions
from trainedon.data.tables import Table
from trainedon.protect.dealers import Dealer, Dealt
from trainedon.protect.other_cells import OtherCells
from trainedon.protect.seal import SIDES, some_of

_BYTE_ORDER_MARKS = {
    "utf-8-sig": {codecs.BOM_UTF8: "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"},
    "utf-32": {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"},
}


@dataclass(frozen=True)
class Written:
    reading: dict[str, Any]  # how to read each set again; `name` is its file, or "" for the folder
    # For each set: the file name or row that a record of the source has there.
    keys: tuple[dict[int, Any], ...] = field(default_factory=lambda: ({}, {}))
    notes: list[str] = field(default_factory=list)

    def note_files(self, unread: list[str], withheld: list[str]) -> None:
        if unread:
            self.notes.append(f"Files that cannot be read were not copied: {some_of(unread)}.")
        if withheld:
            self.notes.append(
                f"Files that may show or name a private item, or an unmarked original, were not "
                f"published: {some_of(withheld)}. If one is a table of the items or their paths, "
                "pass that table as the data, and it is split with them."
            )


@dataclass(frozen=True)
class Job:
    items: ItemSet
    table: Table | None  # None for a folder or archive
    cells: OtherCells
    options: TableOptions
    dealer: Dealer
    stage: Path

    @cached_property
    def folders(self) -> list[Path]:
        return [self.stage / side for side in SIDES]

    @property
    def path(self) -> Path:
        assert self.items.layout.path is not None
        return self.items.layout.path

    def begin(self, name: str, column: str | None = None) -> Written:
        """An empty record of what is written to `name` in both folders."""
        reading = {
            "name": name.lstrip("."),  # hidden files are not sealed
            "column": column,
            "encoding": self.options.encoding,
            "delimiter": self.items.layout.delimiter,
            "skip_rows": self.options.skip_rows,
        }
        return Written(reading)

    def is_withheld(self, owners: list[int], dealt: Dealt) -> bool:
        """Whether a file is missing from the published set, and not for being a private item's."""
        return dealt[0] is None and (dealt[1] is None or any(map(self.dealer.is_public, owners)))

    def deal(self, record: int, value: Any) -> Dealt:
        """As the dealer does, but a text may also come as a file's bytes, and leaves as it came."""
        if self.items.kind == "image" or not isinstance(value, bytes):
            return self.dealer.deal(record, value)
        mark, codec = exact_codec(value, self.options.codec)
        try:
            text = value[len(mark) :].decode(codec)
        except UnicodeError:  # in a row that the reader skipped before it came to the text
            return None, None
        published, private = (
            None if dealt is None else value if dealt is text else mark + dealt.encode(codec)
            for dealt in self.dealer.deal(record, text)
        )
        return published, private


def exact_codec(start: bytes, codec: str) -> tuple[bytes, str]:
    """The byte order mark that `codec` drops from this file, and the codec of what follows it."""
    for mark, rest in _BYTE_ORDER_MARKS.get(codec, {}).items():
        if start.startswith(mark):
            return mark, rest
    return b"", codec.removesuffix("-sig")


@contextmanager
def opened(path: Path, mode: str) -> Iterator[Any]:
    """A binary file, through gzip if its name says so."""
    with path.open(mode) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0) as packed:
            yield packed


def save(folder: Path, name: str, data: bytes) -> None:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
