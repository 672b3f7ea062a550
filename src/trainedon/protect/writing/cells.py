"""The item's cell in each row of a table, and the file that it may point to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from trainedon.data.cells import Unusable, image_cell, is_missing, read_file, stored_bytes
from trainedon.data.files import is_clutter
from trainedon.data.standins import is_encoded
from trainedon.protect.seal import some_of
from trainedon.protect.writing.job import Job, Written, save

ABSENT: Any = object()  # the row is not in this set; None is a cell's own value


class Cells:
    """Deals the rows of one table, in order."""

    def __init__(self, job: Job, written: Written) -> None:
        self._job, self._written, self._folder = job, written, job.cells.folder
        self._record = -1
        self._in_files = job.items.kind == "image" or job.items.layout.in_files
        self._root = self._new_root()
        if self._root:
            written.notes.append(
                "The table points to files outside its own folder. They were copied to files/ "
                "beside each set's table, and their paths were changed to match."
            )

    def _new_root(self) -> Path | None:
        """The folder that holds all files, if their paths would not work beside a new table."""
        paths = list(map(Path, self._job.cells.paths.values()))
        paths = [path for path in paths if os.path.isfile(self._folder / path)]  # noqa: PTH113
        if not any(path.is_absolute() or any(map(is_clutter, path.parts)) for path in paths):
            return None
        return Path(os.path.commonpath([self._whole(path).parent for path in paths]))

    def _whole(self, path: Path) -> Path:
        return Path(os.path.normpath(self._folder / path))

    def deal(self, cell: Any) -> list[Any]:
        """The next row's cell for each set: `cell` itself, a changed one, or ABSENT."""
        self._record += 1
        value = self._value(cell)
        dealt = self._job.deal(self._record, value)
        cells = [
            ABSENT if new is None else self._cell(cell, value, new, folder) if value else cell
            for new, folder in zip(dealt, self._job.folders, strict=True)
        ]
        for new, keys in zip(cells, self._written.keys, strict=True):
            if new is not ABSENT:
                keys[self._record] = len(keys)
        return cells

    def copy_files(self) -> None:
        """Copy the files that other columns name, once every row is dealt."""
        job, unread, withheld = self._job, [], []
        for name, owners in job.cells.files.items():
            try:
                dealt = job.dealer.deal_file(owners, partial(read_file, self._folder / name))
            except Unusable:
                unread.append(name)
                continue
            for data, folder in zip(dealt, job.folders, strict=True):
                if data is not None and not (folder / name).exists():
                    save(folder, name, data)
            if job.is_withheld(owners, dealt) and not (job.folders[0] / name).exists():
                withheld.append(name)
        self._written.note_files(unread, withheld)
        if job.cells.far:
            self._written.notes.append(
                f"Files named in {some_of(sorted(job.cells.far))} lie outside the table's folder, "
                "and were not copied. Publish none of those that private rows name."
            )

    def _value(self, cell: Any) -> Any:
        """The item as stored; "" if the cell is empty, or points to nothing that can be read."""
        content = image_cell(cell, self._folder) if self._in_files else cell
        if is_missing(content):
            return ""
        try:
            data = stored_bytes(content) if self._in_files else None
        except Unusable:
            return cell if isinstance(cell, str) and is_encoded(cell) else ""
        return content if data is None else data

    def _cell(self, cell: Any, value: Any, new: Any, folder: Path) -> Any:
        path = image_cell(cell, None) if self._in_files else None
        if not isinstance(path, Path) or not isinstance(new, bytes):
            return cell if new is value else _with(cell, "bytes", new)
        name = path.as_posix()
        if self._root:
            parts = self._whole(path).relative_to(self._root).parts
            name = "/".join(["files", *(f"_{p}_" if is_clutter(p) else p for p in parts)])
        # Rows can share a file, and one that is not tested must not put back an original.
        if new is not value or not (folder / name).exists():
            save(folder, name, new)
        return _with(cell, "path", name) if self._root else cell


def _with(cell: Any, key: str, value: Any) -> Any:
    """A Hugging Face struct keeps its other fields."""
    return {**cell, key: value} if isinstance(cell, Mapping) else value
