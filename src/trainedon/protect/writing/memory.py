"""Data from memory, as the Arrow table that is then written."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainedon.data import ItemSet, TableOptions, decode_image
from trainedon.data.cells import Unusable, image_cell, is_missing, stored_bytes
from trainedon.data.columns import show_header
from trainedon.data.reading import as_table
from trainedon.data.tables import is_table, open_table
from trainedon.errors import InputError


def to_arrow(data: Any, items: ItemSet) -> tuple[pa.Table, str]:
    """The data as a table, and the name of the items' column there."""
    kind, column = items.kind, items.layout.column
    if isinstance(data, pa.Table):
        return data, str(column)
    if not is_table(data):
        data, only_column = as_table(data, "The data")
        if only_column:
            data, column = data.rename(columns={only_column: kind}), kind
    table: Any = open_table(data, TableOptions(), "The data")
    frame = table.frame().copy(deep=False)
    try:
        frame[column] = _storable(list(frame[column]), kind)
        named = any(name is not None for name in frame.index.names)
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=named), str(column)
    except MemoryError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        # Arrow's own message quotes the cell.
        blamed = [
            name for name in frame.columns if f"column {name} with type" in str(error.args[-1:])
        ]
        where = f", because of {show_header(blamed)}" if blamed else ""
        raise InputError(
            f"The table cannot be written as Parquet{where}. Give each column a name of its own "
            "and one type, or save the table yourself and pass the file."
        ) from error


def _storable(cells: list[Any], kind: str) -> list[Any]:
    if all(isinstance(cell, str | Path) or is_missing(cell) for cell in cells):
        return [None if is_missing(cell) else str(cell) for cell in cells]
    return cells if kind == "text" else [_embedded(cell) for cell in cells]


def _embedded(cell: Any) -> dict[str, Any] | None:
    """An image as Hugging Face stores it: the file's own bytes if there is one, or else a PNG."""
    try:
        if (data := stored_bytes(image_cell(cell, Path.cwd()))) is None:
            file = io.BytesIO()
            decode_image(cell).save(file, "PNG")
            data = file.getvalue()
    except Unusable:
        return None
    return {"bytes": data, "path": cell.get("path") if isinstance(cell, dict) else None}
