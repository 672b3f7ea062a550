"""Records of CSV, JSONL and plain text files, with the lines that each one takes."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from trainedon.errors import InputError

MAX_LINE = 1 << 28  # characters
MAX_EXPANSION = 200  # times the packed size, once past FREE_EXPANSION
FREE_EXPANSION = 1 << 30
TEXT_SUFFIXES = frozenset({".txt", ".text", ".md", ".rst"})
DELIMITERS = ",\t;|"

Lines = tuple[int, int]  # start and stop, from 0


@dataclass(frozen=True)
class TableOptions:
    """The user's options for reading text files, by their names in the command."""

    encoding: str | None = None
    delimiter: str | None = None
    skip_rows: int = 0

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(
                f"--delimiter is {self.delimiter!r}. Give the one character that separates "
                "the columns, such as ';', or 'tab'."
            )
        if self.skip_rows < 0:
            raise InputError(f"--skip-rows is {self.skip_rows}. Give 0 or more.")
        try:
            "".encode(self.codec)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None

    @property
    def codec(self) -> str:
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name


class BadQuotes(InputError):
    """A file breaks the CSV rules on quoting."""


def expansion_limit(path: Path) -> int:
    return max(FREE_EXPANSION, MAX_EXPANSION * path.stat().st_size)


def expands_too_far(path: Path) -> InputError:
    return InputError(
        f"{path} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
        "If you trust it, unpack it yourself and pass what it holds."
    )


def unreadable(path: Path, error: Exception) -> InputError:
    """Only the system's words are passed on: a library's may quote the file."""
    cause = getattr(error, "strerror", None) or "it is cut short, damaged or of another type"
    return InputError(
        f"Cannot read {path}: {cause}. Check that it is whole and that you may read it."
    )


def wrong_encoding(where: object, options: TableOptions) -> InputError:
    return InputError(
        f"{where} is not {options.encoding or 'UTF-8'} text. Name its encoding with --encoding, "
        "such as cp1252 (Excel on Windows) or utf-16."
    )


def is_wide(text: str) -> bool:
    """UTF-16 without a byte order mark can pass for UTF-8, with a NUL beside each letter."""
    return "\0" in text and re.search("(\0[^\0]){3}", text) is not None


def read_lines(path: Path, options: TableOptions) -> Iterator[str]:
    """The lines below the skipped rows, with their endings. Only CR and LF end a line."""
    try:
        raw: Any = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with io.TextIOWrapper(raw, options.codec, newline="") as text:
            yield from islice(_bounded(text, path, options), options.skip_rows, None)
    except UnicodeError as error:
        raise wrong_encoding(path, options) from error
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from error


def _bounded(text: IO[str], path: Path, options: TableOptions) -> Iterator[str]:
    room = expansion_limit(path)
    while line := text.readline(MAX_LINE):
        if is_wide(line):
            raise wrong_encoding(path, options)
        if len(line) == MAX_LINE:
            raise InputError(
                f"{path} has a line of {MAX_LINE:,} characters or more, which is the limit. "
                "Save it with one record a line."
            )
        if (room := room - len(line)) < 0:
            raise expands_too_far(path)
        yield line


def text_records(path: Path, options: TableOptions) -> Iterator[tuple[Lines, str]]:
    for number, line in enumerate(read_lines(path, options), options.skip_rows):
        yield (number, number + 1), line.rstrip("\r\n")


def json_records(path: Path, options: TableOptions) -> Iterator[tuple[Lines, dict[str, Any]]]:
    """Numbers stay as written, as in a CSV file: 1e3 and 1000 can be two names."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_constant)
    for lines, text in text_records(path, options):
        try:
            record = decoder.decode(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            raise _bad_json(path, lines, getattr(error, "msg", "nested too deeply")) from None
        if not isinstance(record, dict):
            raise _bad_json(path, lines, "it holds a bare value or a list")
        yield lines, record


def _constant(name: str) -> str | None:
    return None if name == "NaN" else name


def _bad_json(path: Path, lines: Lines, cause: str) -> InputError:
    return InputError(
        f"{path}, line {lines[1]}, is not a JSON object ({cause}). Each line must hold one whole "
        'record, such as {"text": "..."}. Mend that line, or remove it.'
    )


def find_delimiter(path: Path, options: TableOptions, default: str) -> str:
    """The user's delimiter, or else the one that cuts the header into most columns."""
    if options.delimiter:
        return options.delimiter
    top = [line for line in islice(read_lines(path, options), 100) if line.strip()]

    def columns(delimiter: str) -> int:
        try:
            return len(next(csv.reader(top, delimiter=delimiter, strict=True), []))
        except csv.Error:
            return 0

    return max(default + DELIMITERS, key=columns)


def csv_records(
    path: Path, options: TableOptions, delimiter: str, quoted: bool
) -> Iterator[tuple[Lines, Sequence[str]]]:
    """Every record, the header and empty ones included."""
    reader = csv.reader(
        read_lines(path, options),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
    )
    start = options.skip_rows

    def batch() -> list[tuple[Lines, Sequence[str]]]:
        nonlocal start
        records: list[tuple[Lines, Sequence[str]]] = []
        try:
            with _long_cells():
                for cells in islice(reader, 256):
                    stop = options.skip_rows + reader.line_num
                    records.append(((start, stop), cells))
                    start = stop
        except csv.Error as error:
            raise BadQuotes(
                f"{path}, line {start + 1}, has a quote that is not closed or not doubled "
                f"({error}). Mend that line; or, if {delimiter!r} is not what separates the "
                "columns, give --delimiter."
            ) from None
        return records

    return chain.from_iterable(iter(batch, []))


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(MAX_LINE)
    try:
        yield
    finally:
        csv.field_size_limit(before)
