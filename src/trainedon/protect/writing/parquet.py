"""Parquet files, and data from memory, which is written as one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainedon import progress
from trainedon.data.tables import Table, parquet_file
from trainedon.protect.writing import arrow
from trainedon.protect.writing.cells import ABSENT, Cells
from trainedon.protect.writing.job import Job, Written, opened

_GROUP_BYTES = 64 << 20
_MOST_GROUP_ROWS = 100_000


def write(job: Job, table: Table) -> Written:
    name = str(job.items.layout.column)
    written = job.begin(job.path.name if table.layout.path else "data.parquet", name)
    n_bytes, compression = _storage(table)
    size = _group_rows(table.count, n_bytes)
    dealing = Cells(job, written)
    with ExitStack() as stack:
        advance = stack.enter_context(progress.task("Writing the sets", table.count))
        outputs = []
        for side, schema in zip(job.folders, _schemas(job, table, written), strict=True):
            raw = stack.enter_context(opened(side / written.reading["name"], "xb"))
            writer = stack.enter_context(pq.ParquetWriter(raw, schema, compression=compression))
            outputs.append(_EvenGroups(writer, size))
        for batch in table.batches(None):
            cells = batch.column(name).to_pylist()
            dealt = zip(*map(dealing.deal, cells), strict=True)
            for side_cells, output in zip(dealt, outputs, strict=False):
                output.add(_rows(pa.table(batch), name, cells, side_cells))
            advance(len(cells))
        for output in outputs:
            output.flush(least=1)
    dealing.copy_files()
    return written


def _group_rows(n_rows: int, n_bytes: int) -> int:
    """A power of two, so that it does not give away the original's size."""
    fitting = min(max(_GROUP_BYTES * n_rows // max(n_bytes, 1), 1), _MOST_GROUP_ROWS)
    return 1 << (fitting.bit_length() - 1)


def _storage(table: Table) -> tuple[int, str]:
    """The table's size in bytes, and its compression."""
    if table.layout.path is None:
        return sum(batch.nbytes for batch in table.batches(None)), "SNAPPY"
    with parquet_file(table.layout.path) as file:
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    compression = groups[0].column(0).compression.replace("UNCOMPRESSED", "NONE")
    return sum(group.total_byte_size for group in groups), compression


def _schemas(job: Job, table: Table, written: Written) -> tuple[pa.Schema, pa.Schema]:
    def public_rows(names: list[str]) -> Iterator[pa.Table]:
        records = count()
        for batch in table.batches(names):
            public = [job.dealer.is_public(next(records)) for _ in range(len(batch))]
            yield arrow.chosen(pa.table(batch).select(names), np.array(public, bool))

    holding_back = job.dealer.scheme == "holdout"
    public, more = arrow.own_metadata(table.schema, public_rows if holding_back else None)
    if more:
        written.notes.append(
            "The table's metadata could tell of private items, so only its types were published, "
            "and the names of classes that published rows have."
        )
    assert table.schema is not None
    bare = arrow.rebuilt(pa.table(next(iter(table.batches(None))))[:0]).schema
    own = bare
    if holding_back and table.layout.path is None:
        # The keys of dictionaries became the names of fields, and each row can have its own.
        for n, field in enumerate(bare):
            if pa.types.is_nested(field.type) and field.name != written.reading["column"]:
                values = arrow.rebuilt(pa.concat_tables(public_rows([field.name])))[0]
                own = own.set(n, field.with_type(arrow.used_type(values.combine_chunks())))
    return own.with_metadata(public), bare.with_metadata(table.schema.metadata or {})


def _rows(table: pa.Table, name: str, old: list[Any], new: tuple[Any, ...]) -> pa.Table:
    table = arrow.chosen(table, np.array([cell is not ABSENT for cell in new], bool))
    if all(cell is ABSENT or cell is before for cell, before in zip(new, old, strict=True)):
        return table
    field = table.field(name)
    column = pa.array([cell for cell in new if cell is not ABSENT], field.type)
    return table.set_column(table.schema.get_field_index(name), field, column)


class _EvenGroups:
    """Writes row groups of one size: uneven ones would show where rows were held back."""

    def __init__(self, writer: pq.ParquetWriter, size: int) -> None:
        self._writer, self._size = writer, size
        self._waiting: list[pa.Table] = []

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self.flush(least=self._size)

    def flush(self, least: int) -> None:
        while sum(map(len, self._waiting)) >= least:
            table = pa.concat_tables(self._waiting)
            group, schema = arrow.rebuilt(table.slice(0, self._size)), self._writer.schema
            self._writer.write_table(group if group.schema == schema else group.cast(schema))
            self._waiting = [table.slice(self._size)]
