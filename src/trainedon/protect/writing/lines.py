"""CSV, JSONL and text files. Rows are copied as they were written, but for a changed cell."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain, islice, pairwise
from typing import Any

from trainedon import progress
from trainedon.data import Layout, TableOptions
from trainedon.data.tables import Table
from trainedon.data.textfiles import read_lines
from trainedon.protect.writing import titles
from trainedon.protect.writing.cells import ABSENT, Cells
from trainedon.protect.writing.job import Job, Written, exact_codec, opened

_NEXT_IN_JSON = re.compile(r"[^\s:,]")


def write(job: Job, table: Table) -> Written:
    layout = job.items.layout
    index = table.header.index(layout.column)
    written = job.begin(job.path.name, layout.column)
    dealing = Cells(job, written)
    with opened(job.path, "rb") as file:
        mark, codec = exact_codec(file.read(4), job.options.codec)
    lines = read_lines(job.path, TableOptions(job.options.encoding))
    rows: Any = table.rows(range(index + 1) if layout.container == "csv" else [index])
    edit = _EDITS[layout.container]

    with ExitStack() as stack:
        advance = stack.enter_context(progress.task("Writing the sets", table.count))
        outputs = []
        for folder in job.folders:
            raw = stack.enter_context(opened(folder / written.reading["name"], "xb"))
            raw.write(mark)
            outputs.append(stack.enter_context(io.TextIOWrapper(raw, codec, newline="")))
        first = next(rows)
        top = list(islice(lines, job.options.skip_rows))
        header = "".join(islice(lines, first[0][0] - len(top)))
        for output, own in zip(
            outputs, (_public_titles(top, job, table, written), top), strict=True
        ):
            output.write("".join(own) + header)
        rows = chain([first], rows, [None])
        for ((start, _), cells), after in pairwise(rows):
            # Blank lines go with the row above them, or a run of them would show what is missing.
            row = "".join(islice(lines, after[0][0] - start if after else None))
            for cell, output in zip(dealing.deal(cells[-1]), outputs, strict=True):
                if cell is not ABSENT:
                    output.write(row if cell is cells[-1] else edit(row, cells, cell, layout))
            advance(1)
    dealing.copy_files()
    return written


def _public_titles(top: list[str], job: Job, table: Table, written: Written) -> list[str]:
    if not top or titles.may_publish("".join(top), table, job.dealer):
        return top
    written.notes.append(
        "The title lines that --skip-rows passes over repeat words of a private row or an unmarked "
        "item, so they are blank in the published table."
    )
    return ["\n" if line.endswith("\n") and "\r" not in line else "\r\n" for line in top]


def _edit_text(row: str, cells: Sequence[str], new: str, layout: Layout) -> str:
    return new + row[len(cells[-1]) :]


def _edit_csv(row: str, cells: Sequence[str], new: str, layout: Layout) -> str:
    """`cells` end with the one to replace."""
    start = stop = -1
    for cell in cells:
        start = stop + 1
        quoted = layout.quoted and row.startswith('"', start)
        stop = start + len(cell) + (2 + cell.count('"')) * quoted
    if quoted or (layout.quoted and str(layout.delimiter) in new):
        new = '"' + new.replace('"', '""') + '"'
    return row[:start] + new + row[stop:]


def _edit_json(row: str, cells: Sequence[Any], new: Any, layout: Layout) -> str:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    found = []  # keys and values in turn, each with its place
    stop = row.index("{") + 1
    while (match := _NEXT_IN_JSON.search(row, stop)) and match[0] != "}":
        value, stop = decoder.raw_decode(row, match.start())
        found.append((value, match.start(), stop))
    places = {key[0]: value[1:] for key, value in zip(found[::2], found[1::2], strict=True)}
    start, stop = places[layout.column]
    return row[:start] + json.dumps(new, ensure_ascii=row[start:stop].isascii()) + row[stop:]


_EDITS: dict[str, Callable[[str, Sequence[Any], Any, Layout], str]] = {
    "txt": _edit_text,
    "csv": _edit_csv,
    "jsonl": _edit_json,
}
