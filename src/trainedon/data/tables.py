"""Tables in files or in memory, behind one interface that streams their rows."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trainedon.data import textfiles
from trainedon.data.cells import is_missing, without_causes
from trainedon.data.columns import show_header
from trainedon.data.items import Layout
from trainedon.data.standins import is_path
from trainedon.data.textfiles import Lines, TableOptions
from trainedon.errors import InputError

Row = tuple[Lines | None, Sequence[Any]]
Batches = Callable[[list[str] | None], Iterable[Any]]  # with at least these columns, or with all
FILE_TYPES = "CSV, TSV, JSONL, Parquet or .txt file, plain or gzipped"
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Table:
    name: str
    header: list[Any]
    count: int  # of rows, empty ones aside
    rows: Callable[[Sequence[int]], Iterator[Row]]  # the cells of these columns
    layout: Layout = field(default_factory=Layout)
    empty_rows: int = 0
    frame: Callable[[], pd.DataFrame] | None = None  # for tables whose columns have types
    schema: pa.Schema | None = None  # for Parquet and Arrow, as is `batches`
    batches: Batches = lambda _: ()


@without_causes()
def read_table(source: Any, options: TableOptions | None = None) -> pd.DataFrame:
    """Read a file, a DataFrame or a Hugging Face data set in full.

    Cells of CSV files, and numbers in JSONL files, are strings exactly as written. Only an empty
    cell or a true null is missing. Empty rows are left out, and counted in `attrs["empty_rows"]`.
    """
    table = open_table(source, options or TableOptions(), "The table")
    if table.frame:
        frame = table.frame().reset_index(drop=True)
    else:
        rows = table.rows(range(len(table.header)))
        frame = pd.DataFrame([cells for _, cells in rows], columns=table.header, dtype=object)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            cells = frame.iloc[:, index]
            empty = [isinstance(cell, str) and not cell for cell in cells.to_numpy()]
            frame.isetitem(index, cells.mask(pd.Series(empty, dtype=bool), None))
    frame.attrs["empty_rows"] = table.empty_rows
    return frame


def is_table(source: Any) -> bool:
    return isinstance(source, pd.DataFrame | Mapping) or hasattr(source, "column_names")


def open_table(source: Any, options: TableOptions, name: str) -> Table:
    if isinstance(source, str | os.PathLike):
        return _open_file(existing_path(source), options)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, name)
    if isinstance(source, Mapping):
        return _from_columns(source, name)
    if isinstance(source, pa.Table):
        return _from_batches(name, lambda: source.to_batches(256))
    if hasattr(source, "with_format"):  # a Hugging Face data set; as Arrow, images stay encoded
        return _from_batches(name, lambda: source.with_format("arrow").iter(batch_size=256))
    raise InputError(
        f"{name} is a {type(source).__name__}. Pass a DataFrame, or the path of a {FILE_TYPES}."
    )


def existing_path(source: str | os.PathLike[str]) -> Path:
    text = os.fspath(source)
    if not os.path.exists(path := os.path.expanduser(text)):  # noqa: PTH110, PTH111 - never raise
        if isinstance(source, str) and not (is_path(text) or re.fullmatch(r"[\w.-]{,20}", text)):
            raise InputError(
                "A string that was given as data names no file or folder. Check the path; to pass "
                "texts, put them in a list."
            )
        raise InputError(f"There is no file or folder {text[:300]!r}. Check the path.")
    return Path(path)


def _open_file(path: Path, options: TableOptions) -> Table:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.is_file():
        raise InputError(f"{path} is not a file. Pass a {FILE_TYPES}.")
    if suffix in (".csv", ".tsv", ".tab") or (suffix == ".txt" and options.delimiter):
        return _open_csv(path, options, "," if suffix == ".csv" else "\t")
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _open_jsonl(path, options)
    if suffix in (".parquet", ".pq"):
        return _open_parquet(path)
    if suffix == ".txt":
        return _open_txt(path, options)
    raise InputError(f"The name of {path} shows no known type. Save it as a {FILE_TYPES}.")


def _open_txt(path: Path, options: TableOptions) -> Table:
    def rows(columns: Sequence[int]) -> Iterator[Row]:
        records = textfiles.text_records(path, options)
        return ((lines, [text] * len(columns)) for lines, text in records if text.strip())

    filled = [bool(text.strip()) for _, text in textfiles.text_records(path, options)]
    return Table(str(path), ["text"], sum(filled), rows, Layout("txt", path), filled.count(False))


def _open_jsonl(path: Path, options: TableOptions) -> Table:
    def is_filled(record: dict[str, Any]) -> bool:
        return not all(map(is_missing, record.values()))

    def rows(columns: Sequence[int]) -> Iterator[Row]:
        names = [header[column] for column in columns]
        for lines, record in textfiles.json_records(path, options):
            if is_filled(record):
                yield lines, [record.get(name) for name in names]

    keys: dict[str, Any] = {}
    filled = []
    for _, record in textfiles.json_records(path, options):
        keys.update(record)
        filled.append(is_filled(record))
    header = list(keys)
    return Table(str(path), header, sum(filled), rows, Layout("jsonl", path), filled.count(False))


def _open_csv(path: Path, options: TableOptions, default: str) -> Table:
    delimiter = textfiles.find_delimiter(path, options, default)
    try:
        return _checked_csv(path, options, delimiter, quoted=True)
    except textfiles.BadQuotes:
        if delimiter != "\t":
            raise
    # Spreadsheets quote tab-separated cells; corpora and databases do not.
    return _checked_csv(path, options, delimiter, quoted=False)


def _checked_csv(path: Path, options: TableOptions, delimiter: str, quoted: bool) -> Table:
    def records() -> Iterator[tuple[Lines, Sequence[str]]]:
        return textfiles.csv_records(path, options, delimiter, quoted)

    def rows(columns: Sequence[int]) -> Iterator[Row]:
        filled = (record for record in records() if any(map(str.strip, record[1])))
        next(filled, None)
        return ((lines, [cells[column] for column in columns]) for lines, cells in filled)

    header: list[str] = []
    count = empty = 0
    for lines, cells in records():
        if not any(map(str.strip, cells)):
            empty += 1
        elif not header:
            header = list(cells)
        elif len(cells) == len(header):
            count += 1
        else:
            raise InputError(
                f"{path}, line {lines[0] + 1}, has {len(cells)} cells, but the header has "
                f"{len(header)} and reads {show_header(header)}. If that is a title, pass over "
                f"it with --skip-rows and name the --column. If {delimiter!r} is not what "
                "separates the columns, give --delimiter. Otherwise mend that line."
            )
    layout = Layout("csv", path, delimiter=delimiter, quoted=quoted)
    return Table(str(path), header, count, rows, layout, empty)


@contextmanager
def parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        raw = gzip.open(path) if path.suffix.lower() == ".gz" else pa.OSFile(str(path))  # noqa: SIM115
        with (
            raw,
            pq.ParquetFile(
                raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            ) as file,
        ):
            yield file
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as Parquet. Check that you may read it, and that it is whole and "
            "not a pointer left by Git LFS."
        ) from error


def _open_parquet(path: Path) -> Table:
    def batches(names: list[str] | None) -> Iterator[Any]:
        # Each batch has its own copy of all the categories.
        most = 1 << 16 if "dictionary" in str(schema.types) else 1024
        with parquet_file(path) as file:
            for group in range(file.num_row_groups):
                about = file.metadata.row_group(group)
                size = _BATCH_BYTES * about.num_rows // max(about.total_byte_size, 1)
                yield from file.iter_batches(
                    min(max(size, 1), most), [group], names, use_threads=False
                )

    def frame() -> pd.DataFrame:
        with parquet_file(path) as file:
            return _to_frame(file.read(use_threads=False))

    with parquet_file(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        table = _from_arrow(str(path), schema, count, batches)
    return replace(table, layout=Layout("parquet", path), frame=frame)


def _from_arrow(name: str, schema: pa.Schema, count: int, batches: Batches) -> Table:
    def rows(columns: Sequence[int]) -> Iterator[Row]:
        names = [header[column] for column in columns]
        for batch in batches(list(dict.fromkeys(names))):
            try:
                cells = [batch.column(one).to_pylist() for one in names]
            except (UnicodeError, KeyError) as error:
                raise InputError(
                    f"{name} has a string that is not UTF-8, or two columns of one name. Check "
                    "that it is whole, and save it again."
                ) from error
            yield from ((None, row) for row in zip(*cells, strict=True))

    header = schema.names
    return Table(name, header, count, rows, schema=schema, batches=batches)


def _to_frame(table: pa.Table) -> pd.DataFrame:
    """Long integer ids survive a null beside them. A saved index is a column if it has a name."""
    unnamed = [name for name in table.column_names if name.startswith("__index_level_")]
    return table.drop_columns(unnamed).to_pandas(integer_object_nulls=True, ignore_metadata=True)


def _from_batches(name: str, batches: Callable[[], Iterable[Any]]) -> Table:
    def frame() -> pd.DataFrame:
        return _to_frame(pa.concat_tables(pa.table(batch) for batch in batches()))

    schema = next((batch.schema for batch in batches()), pa.schema([]))
    count = sum(batch.num_rows for batch in batches())
    table = _from_arrow(name, schema, count, lambda _: batches())
    return replace(table, frame=frame if count else None)


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    def rows(columns: Sequence[int]) -> Iterator[Row]:
        cells = zip(*(frame.iloc[:, column] for column in columns), strict=True)
        return ((None, row) for row in cells)

    return Table(name, list(frame.columns), len(frame), rows, frame=lambda: frame)


def _from_columns(columns: Mapping[Any, Any], name: str) -> Table:
    if any(is_table(value) for value in columns.values()):
        raise InputError(
            f"{name} holds several splits: {show_header(list(columns))}. Pass one of them, "
            "as in data['train']."
        )
    try:
        frame = pd.DataFrame({key: list(value) for key, value in columns.items()}, dtype=object)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must map column names to lists of one length.") from error
    return _from_frame(frame, name)
