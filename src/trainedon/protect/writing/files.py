"""Folders and archives. Files keep their names, and captions stay with their images."""

from __future__ import annotations

import io
import tarfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from trainedon import progress
from trainedon.data.cells import Unusable
from trainedon.data.files import Listing, list_files
from trainedon.data.items import Container
from trainedon.protect import names
from trainedon.protect.seal import portable
from trainedon.protect.writing.job import Job, Written, save

_TAR_MODES = {
    "gz": "w:gz",
    "tgz": "w:gz",
    "bz2": "w:bz2",
    "tbz2": "w:bz2",
    "xz": "w:xz",
    "txz": "w:xz",
}
Sink = Callable[[str, bytes], None]


def write(job: Job) -> Written:
    layout = job.items.layout
    written = job.begin("" if layout.container == "folder" else job.path.name)
    listing = list_files(job.path, layout.container)
    records = {name: record for record, name in enumerate(layout.files)}
    owners = _owners(listing, records)
    unread, withheld = [], []
    with ExitStack() as stack:
        sinks = [
            stack.enter_context(_sink(folder / written.reading["name"], layout.container))
            for folder in job.folders
        ]
        advance = stack.enter_context(progress.task("Writing the sets", len(listing.names)))
        for name in listing.names:
            advance(1)
            try:
                if name in records:
                    dealt = job.deal(records[name], listing.fetch(name))
                else:
                    dealt = job.dealer.deal_file(owners[name], partial(listing.fetch, name))
                    withheld += [name] * job.is_withheld(owners[name], dealt)
            except Unusable:
                unread.append(name)
                continue
            for data, sink, keys in zip(dealt, sinks, written.keys, strict=True):
                if data is not None:
                    sink(name, data)
                    if name in records:
                        keys[records[name]] = portable(name)
    written.note_files(unread, withheld)
    return written


def _owners(listing: Listing, records: dict[str, int]) -> dict[str, list[int]]:
    """The items that each other file belongs to, under its own name or that of a link to it."""
    others = [name for name in listing.names if name not in records]
    aliases = defaultdict(list)
    for name, found in zip(others, names.owners(list(records), others), strict=True):
        aliases[listing.identity(name)].append((name, found))
    owners: dict[str, list[int]] = {}
    for same in aliases.values():
        known = all(found for _, found in same)
        shared = [record for _, found in same for record in found] if known else []
        owners.update((name, shared) for name, _ in same)
    return owners


@contextmanager
def _sink(path: Path, container: Container) -> Iterator[Sink]:
    """A function that adds a file. All members of an archive get one time."""
    now = int(time.time())
    if container == "zip":
        with zipfile.ZipFile(path, "x") as archive:
            yield partial(_add_to_zip, archive, now)
    elif container == "tar":
        mode: Any = _TAR_MODES.get(path.suffix.lower()[1:], "w")
        with tarfile.open(path, mode) as tar:
            yield partial(_add_to_tar, tar, now)
    else:
        yield partial(save, path)


def _add_to_zip(archive: zipfile.ZipFile, now: int, name: str, data: bytes) -> None:
    member = zipfile.ZipInfo(name, time.localtime(now)[:6])
    member.external_attr = 0o100644 << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED)


def _add_to_tar(archive: tarfile.TarFile, now: int, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(data), now
    archive.addfile(member, io.BytesIO(data))
