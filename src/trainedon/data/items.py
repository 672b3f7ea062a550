"""One set of items, known by content and loaded on demand."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image

Kind = Literal["text", "image"]
Content = str | Image.Image  # images are upright RGB
Container = Literal["folder", "zip", "tar", "csv", "jsonl", "parquet", "txt", "memory"]


@dataclass(frozen=True)
class Skipped:
    where: str  # a file, or a file and row
    reason: str  # a short phrase that many items can share


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the items lie in their source, for those who write it out again."""

    container: Container = "memory"
    path: Path | None = None
    # (N,) item i is files[records[i]], or row records[i] of what `read_table` returns
    records: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # The records of `ItemSet.skipped`, each with its group, or "" for none
    unusable: dict[int, str] = field(default_factory=dict)
    files: Sequence[str] = ()  # folders and archives: the names of images or texts, with "/"
    # (N, 2) in CSV, JSONL and text files, the item is all_lines[start:stop] of a file
    # opened with newline=""
    lines: np.ndarray | None = None
    column: str | None = None  # as the table spells it
    in_files: bool = False  # True if the strings in that column are paths, not the texts
    delimiter: str | None = None
    quoted: bool = True  # False for a tab-separated file in which quotes are ordinary text


@dataclass(frozen=True, eq=False)
class ItemSet:
    """The usable items of one source, in the source's order, repeats included."""

    source: str
    kind: Kind
    ids: np.ndarray  # (N,) "S32": hex digits of a hash of the decoded content
    load: Callable[[Sequence[int]], list[Content]]  # decodes these rows
    where: Callable[[int], str]  # a row's file, or file and row, for messages
    sketches: np.ndarray  # (N, K) what the search for near-copies compares
    # (N rows) numbers on how images were stored: the size alone for images that came decoded, and
    # no columns for text. Compare two sets only on the columns that both have.
    storage: pd.DataFrame
    groups: np.ndarray | None = None  # (N,) str, the --group column as written
    strata: np.ndarray | None = None  # (N,) str, the --stratify column as written
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layout: Layout = field(default_factory=Layout)
    # (N,) uint64 for images, a hash of the stored bytes; `unread` has those of the images that
    # were left out of a sample, and so never decoded
    stored_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    unread: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same content, in any format and order."""
        return hashlib.sha256(np.sort(self.ids).tobytes()).hexdigest()
