"""What a table holds besides its items, which can be another item or the name of a file."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import Any

from trainedon import progress
from trainedon.data import ItemSet
from trainedon.data.cells import Unusable, image_cell, read_file
from trainedon.data.columns import column_index
from trainedon.data.files import is_clutter
from trainedon.data.tables import Table
from trainedon.protect.names import FEW, Link
from trainedon.protect.traces import Content, Traces

_FILE = re.compile(r"[^\n]{0,1000}(?:\.\d?[A-Za-z]\w{0,7}|[\\/][\w-]+)\s*")
_ROWS_AT_ONCE = 256


@dataclass
class OtherCells:
    links: list[Link] = field(default_factory=list)  # a row, and one whose item it holds
    # By column: the rows whose cell there may show an unmarked item
    showing: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # The rows that name each file below the table's folder
    files: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    far: set[str] = field(default_factory=set)  # columns that name files anywhere else
    paths: dict[int, str] = field(default_factory=dict)  # of the items, if they are files
    folder: Path = field(default_factory=Path.cwd)


def survey(table: Table, items: ItemSet, traces: Traces, marking: bool) -> OtherCells:
    found = OtherCells()
    if table.layout.path:
        found.folder = table.layout.path.absolute().parent
    own = column_index(table.header, items.layout.column, "--column", table.name)
    in_files = items.kind == "image" or items.layout.in_files
    columns = [own] * in_files + [n for n in _worded(table) if n != own]
    if not columns:
        return found
    rows = enumerate(cells for _, cells in table.rows(columns))
    with progress.task("Searching the other columns", table.count) as advance:
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            for place, column in enumerate(columns):
                cells = {record: row[place] for record, row in batch}
                if column == own:
                    cells = {record: _beside(cell, record, found) for record, cell in cells.items()}
                _search(str(table.header[column]), cells, found, traces, marking)
            advance(len(batch))
    # A few words that many rows have are a label, even if some item says the same.
    counts = Counter(other for _, other in found.links if other in traces.short)
    found.links = [link for link in found.links if counts[link[1]] <= FEW]
    return found


def _worded(table: Table) -> list[int]:
    """The columns that can hold strings or bytes."""
    if table.schema is None:
        return list(range(len(table.header)))
    kinds = enumerate(table.schema.types)
    return [n for n, kind in kinds if re.search("string|binary|extension", str(kind))]


def _beside(cell: Any, record: int, found: OtherCells) -> Any:
    """Note the path in an item's own cell, and return the other fields that it may have."""
    if isinstance(path := image_cell(cell, None), Path):
        found.paths[record] = path.as_posix()
    if isinstance(cell, Mapping):
        return [value for key, value in cell.items() if key not in ("bytes", "path")]
    return None


def _search(
    column: str, cells: dict[int, Any], found: OtherCells, traces: Traces, marking: bool
) -> None:
    records: list[int] = []
    contents: list[Content] = []
    for record, cell in cells.items():
        values = list(leaves(cell))
        strings = [value for value in values if isinstance(value, str)]
        held: list[Content] = [value for value in values if isinstance(value, bytes)]
        held += [" ".join(strings)] if strings else []  # a list of words is a text too
        for path in filter(None, (_file(string, found.folder) for string in strings)):
            if path.is_absolute() or any(map(is_clutter, path.parts)):
                found.far.add(column)
            else:
                found.files[path.as_posix()].append(record)
        records += [record] * len(held)
        contents += held
    pairs = [(records[place], other) for place, other in traces.held_in(contents)]
    if not marking:
        found.links += [(record, other) for record, other in pairs if record != other]
        return
    showing = {record for record, other in pairs if record == other or other not in traces.short}
    showing.update(compress(records, map(traces.may_hide_original, contents)))
    if showing:
        found.showing[column] |= showing


def _file(string: str, folder: Path) -> Path | None:
    path = image_cell(string, None) if len(string) < 1100 and _FILE.fullmatch(string) else None
    return path if isinstance(path, Path) and os.path.isfile(folder / path) else None  # noqa: PTH113


def file_links(found: OtherCells, traces: Traces) -> Iterator[Link]:
    """Each row that names the file of another row's item, with that row."""
    for name, rows in found.files.items():
        with suppress(Unusable):
            for _, other in traces.held_in([read_file(found.folder / name)]):
                yield from ((record, other) for record in rows)


def leaves(cell: Any) -> Iterator[Any]:
    """Every value and key in a cell, at any depth."""
    if isinstance(cell, Mapping):
        cell = list(cell.items())
    if isinstance(cell, list | tuple):
        for part in cell:
            yield from leaves(part)
    elif cell is not None:
        yield cell
