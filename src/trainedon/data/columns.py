"""Which column of a table is meant, and what it holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from trainedon.data import images
from trainedon.data.cells import is_missing
from trainedon.data.items import Kind
from trainedon.data.textfiles import DELIMITERS
from trainedon.errors import InputError

_NUMBER = re.compile(r"[-+\d.,:/ eETZ%]*\d[Z%]?")  # dates and times too
_NAME = re.compile(r"(?:[^\W\d][\w-]*(?:\.\d+)?:?(?: [\w()%/-]+){0,2}|\d{1,2}|)")
_ID = re.compile(r"(?!(?:19|20)\d\d(?!\d))(?<!\d)\d{3}")  # a long number that is no year
USUAL_NAMES = ("text", "image")


def find_column(
    frame: pd.DataFrame, name: Any, option: str = "--column", source: str = "The table"
) -> Any:
    """The column's name as `frame` spells it. Case and outer spaces do not count."""
    return frame.columns[column_index(list(frame.columns), name, option, source)]


def column_index(header: Sequence[Any], name: Any, option: str, source: str) -> int:
    found = [index for index, title in enumerate(header) if title == name] or [
        index for index, title in enumerate(header) if plain_name(title) == plain_name(name)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(
            f"{source} has {len(found)} columns named {name!r}. "
            f"Rename all but the one that {option} means."
        )
    raise InputError(f"{source} has no column {name!r}. {_choose_from(header, option)}")


def choose_column(header: Sequence[Any], top: Sequence[Sequence[Any]], source: str) -> int:
    """The column named `text` or `image`, or else the only one that fits. `top`: the first rows."""
    named = [name for name in USUAL_NAMES if name in map(plain_name, header)]
    if len(named) == 1:
        return column_index(header, named[0], "--column", source)
    if named:
        raise InputError(f"{source} has both text and images. {_choose_from(header, '--column')}")
    columns = [[row[index] for row in top] for index in range(len(header))]
    kinds = [kind_of(cells) for cells in columns]
    fitting = [index for index, kind in enumerate(kinds) if kind == "image"] or [
        index
        for index, kind in enumerate(kinds)
        if kind == "text" and (len(header) == 1 or _is_prose(columns[index]))
    ]
    if len(fitting) == 1 and _is_name(header[fitting[0]]) and not _holds_header(top[:10]):
        return fitting[0]
    raise InputError(
        f"{source} has no column 'text' or 'image'. {_choose_from(header, '--column')}"
    )


def kind_of(cells: Sequence[Any]) -> Kind | None:
    """What most of these cells hold; None if it is neither text nor images."""
    kinds = Counter(cell_kind(cell) for cell in cells if not is_missing(cell))
    return kinds.most_common(1)[0][0] if kinds else None


def cell_kind(cell: Any) -> Kind | None:
    if isinstance(cell, str):
        if "." + cell.rstrip()[-6:].rpartition(".")[2].lower() in images.SUFFIXES and "." in cell:
            return "image"
        return None if len(cell) < 64 and _NUMBER.fullmatch(cell.strip()) else "text"
    if isinstance(cell, Path):
        return "image" if cell.suffix.lower() in images.SUFFIXES else "text"
    if isinstance(cell, Mapping):
        return "image" if "bytes" in cell or "path" in cell else None
    if isinstance(cell, bytes | bytearray | memoryview | Image.Image):
        return "image"
    return "image" if getattr(cell, "ndim", 0) in (2, 3) else None


def show_header(header: Sequence[Any]) -> str:
    """The names in a header. A table without one has a private row in its place."""
    names = [str(title) for title in header if _may_show(title)]
    if len(names) < len(header) and {*USUAL_NAMES, "id", "label"}.isdisjoint(
        map(plain_name, names)
    ):
        return "like a row of data, so it is not shown"
    rest = len(header) - len(names[:30])
    return ", ".join(map(repr, names[:30])) + (f" and {rest} more" if rest else "")


def _may_show(title: Any) -> bool:
    name = str(title).strip()
    return not isinstance(title, str) or bool(
        len(name.encode(errors="replace")) <= 32 and _NAME.fullmatch(name) and not _ID.search(name)
    )


def plain_name(name: Any) -> str:
    return str(name).strip().casefold()


def _choose_from(header: Sequence[Any], option: str) -> str:
    return (
        f"Its header reads {show_header(header)}. Name the column with {option}; if the header "
        "is further down, pass over the lines above it with --skip-rows; if there is none, add one."
    )


def _is_prose(cells: Sequence[Any]) -> bool:
    """False for labels, which repeat, and for ids, which are single ASCII words."""
    texts = [str(cell).strip() for cell in cells if not is_missing(cell)]
    phrases = {text for text in texts if " " in text or not text.isascii()}
    return 2 * len(phrases) > len(texts)


def _is_name(title: Any) -> bool:
    """False for a title, the blank beside one, and the first item of a file with no header."""
    return _may_show(title) and re.fullmatch(r"[\w-]+( \w+)?", plain_name(title)) is not None


def _holds_header(rows: Sequence[Sequence[Any]]) -> bool:
    """Whether one of these rows looks like the real header, below a title."""
    [first, *others], *rest = rows
    if (
        not others
        and re.fullmatch("[A-Za-z_]+", str(first))
        and _is_prose([row[0] for row in rest])
    ):
        return True
    cells = (cell for row in rows for cell in row if isinstance(cell, str))
    parts = (part for cell in cells for part in re.split(f"[{DELIMITERS}]", cell[:1000]))
    return any(plain_name(part).strip('"') in USUAL_NAMES for part in parts)
