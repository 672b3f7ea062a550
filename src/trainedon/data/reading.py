"""From whatever the user has to an ItemSet."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from trainedon.data.cells import Entry, Source, image_cell, is_missing, without_causes
from trainedon.data.columns import USUAL_NAMES, choose_column, column_index, kind_of, plain_name
from trainedon.data.files import container_of, open_files
from trainedon.data.items import ItemSet, Kind
from trainedon.data.scanning import scan
from trainedon.data.standins import is_encoded, is_path, require_content
from trainedon.data.tables import Table, existing_path, is_table, open_table
from trainedon.data.textfiles import TEXT_SUFFIXES, TableOptions
from trainedon.errors import InputError

MOST_DECODED = 50_000  # images; an audit's tests and controls need no more
_TOP_ROWS = 100


@without_causes()
def read_items(
    source: Any,
    *,
    name: str,
    column: str | None = None,
    group: str | None = None,
    stratify: str | None = None,
    table: TableOptions = TableOptions(),  # noqa: B008 - frozen
    most_decoded: int | None = None,
) -> ItemSet:
    """Read a folder, an archive, a table, or a list or array of texts or images.

    `name` says which set this is, such as "published". In a folder or archive, the only `group`
    or `stratify` is "folder": the item's sub-folder. With more than `most_decoded` images, the
    set is a sample of about that many; see `has_unread_copy`.
    """
    opened = _open(source, f"The {name} set", column, group, stratify, table)
    return scan(opened, name, table, group is not None, stratify is not None, most_decoded)


def _open(
    source: Any,
    name: str,
    column: str | None,
    group: str | None,
    stratify: str | None,
    options: TableOptions,
) -> Source:
    if isinstance(source, str | os.PathLike):
        path = existing_path(source)
        if container := container_of(path):
            for option, value in (("--group", group), ("--stratify", stratify)):
                if value is not None and plain_name(value) != "folder":
                    raise InputError(
                        f"{path} has files, not a column {value!r}. Use `{option} folder` for "
                        f"each file's sub-folder, or pass a table of paths with that column."
                    )
            return open_files(path, container)
    elif not is_table(source):
        source, only_column = as_table(source, name)
        if only_column and (group is not None or stratify is not None):
            raise InputError(
                f"{name} has no columns, and {'--stratify' if group is None else '--group'} needs "
                "a table. Pass a DataFrame that holds the items and that column."
            )
        column = only_column or column
    table = open_table(source, options, name)
    if table.layout.container == "txt":
        column = "text"  # --column is for the other set
    return _from_table(table, column, group, stratify)


def as_table(items: Any, name: str) -> tuple[pd.DataFrame, str | None]:
    """A list of records as a table, or a list of items as its only column."""
    listed = isinstance(items, Iterable) or hasattr(items, "__getitem__")
    if not listed or isinstance(items, bytes) or getattr(items, "ndim", 1) not in (1, 3, 4):
        shape = f" of shape {tuple(items.shape)}" if hasattr(items, "shape") else ""
        raise InputError(
            f"{name} is a {type(items).__name__}{shape}. Pass a path, a table, a list of texts "
            "or images, or an array of shape (items, height, width) or with channels too."
        )
    cells = list(items)
    if cells and all(isinstance(cell, Mapping) and set(cell) - {"bytes", "path"} for cell in cells):
        return pd.DataFrame(cells, dtype=object), None
    column = pd.Series([None] * len(cells), dtype=object).to_numpy(copy=True)
    for row, cell in enumerate(cells):  # or NumPy would stack the images
        column[row] = cell
    return pd.DataFrame({"item": column}, dtype=object), "item"


def _from_table(
    table: Table, column: str | None, group: str | None, stratify: str | None
) -> Source:
    if not table.count:
        raise InputError(f"{table.name} has no rows. Check that it is the data you meant.")
    notes = (
        [f"Empty rows ignored in {table.name}: {table.empty_rows:,}."] if table.empty_rows else []
    )
    if column is None:
        top = [cells for _, cells in islice(table.rows(range(len(table.header))), _TOP_ROWS)]
        index = choose_column(table.header, top, table.name)
        if plain_name(title := table.header[index]) not in USUAL_NAMES:
            notes.append(f"{table.name} was read from {title!r}, the only column that fits.")
    else:
        index = column_index(table.header, column, "--column", table.name)
    wanted = [index] + [
        index if value is None else column_index(table.header, value, option, table.name)
        for option, value in (("--group", group), ("--stratify", stratify))
    ]
    path = table.layout.path
    folder = path.absolute().parent if path else Path.cwd()
    kind, in_files = _column_kind(table, index, folder)

    def entries() -> Iterator[Entry]:
        distinct = list(dict.fromkeys(wanted))
        at_group, at_stratum = distinct.index(wanted[1]), distinct.index(wanted[2])
        for lines, cells in table.rows(distinct):
            cell = image_cell(cells[0], folder) if in_files else cells[0]
            yield Entry(cell, cells[at_group], cells[at_stratum], lines)

    return Source(
        table.name,
        kind,
        table.count,
        entries,
        lambda record: f"{table.name}, row {record + 1}",
        replace(table.layout, column=table.header[index], in_files=in_files),
        notes,
    )


def _column_kind(table: Table, index: int, folder: Path) -> tuple[Kind, bool]:
    """What the column holds, and whether its strings are paths."""
    title = str(table.header[index])
    filled = (cells[0] for _, cells in table.rows([index]) if not is_missing(cells[0]))
    top = list(islice(filled, _TOP_ROWS))
    if suffixes := _file_types(top, folder):
        return "text" if suffixes & TEXT_SUFFIXES else "image", True
    if top and all(isinstance(cell, str) and is_encoded(cell) for cell in top):
        require_content(top, table.name)  # or a column of images would take it for paths
    if plain_name(title) == "text" and all(isinstance(cell, str | bytes) for cell in top):
        return "text", False
    kind = "image" if plain_name(title) == "image" else kind_of(top)
    if kind is None and top and not isinstance(top[0], str):
        raise InputError(
            f"{table.name} holds values of type {type(top[0]).__name__} in {title!r}, not texts "
            "or images. Pass the items alone, or name their column with --column."
        )
    return kind or "text", kind == "image"


def _file_types(cells: list[Any], folder: Path) -> set[str]:
    """The suffixes of the files that most of these cells name; none if they are not paths."""
    names = [cell for cell in cells if isinstance(cell, str) and len(cell) < 4096]
    files = [path for name in names if os.path.isfile(path := image_cell(name, folder))]  # noqa: PTH113
    if 2 * max(len(files), sum(map(is_path, names))) > len(cells):
        if files:
            return {file.suffix.lower() for file in files}
        # Those further down may lead somewhere.
        return {
            Path(name.strip()).suffix.lower() for name in names if "://" not in name
        } & TEXT_SUFFIXES
    return set()
