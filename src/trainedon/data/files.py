"""Folders and archives of images or text files."""

from __future__ import annotations

import heapq
import lzma
import os
import posixpath
import stat
import struct
import tarfile
import threading
import unicodedata
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from trainedon.data import images
from trainedon.data.cells import (
    MAX_FILE_BYTES,
    Entry,
    Source,
    Spool,
    Stored,
    Unusable,
    encodable,
    read_file,
    require_small,
)
from trainedon.data.items import Container, Kind, Layout
from trainedon.data.textfiles import TEXT_SUFFIXES, expands_too_far, expansion_limit, unreadable
from trainedon.errors import InputError

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})
_ABOUT = frozenset({"readme", "license", "licence"})
_DAMAGE = (
    OSError, EOFError, UnicodeError, OverflowError, NotImplementedError, struct.error, zlib.error,
    lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError,
)  # fmt: skip


class Listing(NamedTuple):
    names: list[str]
    fetch: Callable[[str], bytes]
    identity: Callable[[str], Hashable]  # the same for a file and the links to it


def container_of(path: Path) -> Container | None:
    if path.is_dir():
        return "folder"
    name = path.name.lower()
    return "zip" if name.endswith(".zip") else "tar" if name.endswith(_TAR_SUFFIXES) else None


def list_files(path: Path, container: Container) -> Listing:
    """Every file that is not clutter, in the same order on every system."""
    try:
        listing = {"folder": _folder, "zip": _zip, "tar": _tar}[container](path)
    except _DAMAGE as error:
        raise unreadable(path, error) from error
    listing.names.sort(key=_composed)
    for name, following in pairwise(map(_composed, listing.names)):
        if name == following:
            raise InputError(
                f"{path} holds more than one file named {name!r}, so it is unclear which is "
                "meant. Make it again, with a name of its own for each file."
            )
    return listing


def open_files(path: Path, container: Container) -> Source:
    """The images, or else the text files. Each one's group and stratum is its sub-folder."""
    found, fetch, _ = list_files(path, container)
    kind, names, others = _choose(found, path)
    if container == "zip":  # damage shows only when a member is read, and may be in its name
        for name in set(found) - set(names):
            with suppress(Unusable):
                fetch(name)
    # Archives often wrap everything in one folder, which says nothing of an item.
    shared = posixpath.commonpath([posixpath.dirname(names[0]), posixpath.dirname(names[-1])])

    def entries() -> Iterator[Entry]:
        for name in names:
            folder = name.rpartition("/")[0][len(shared) :].lstrip("/") or "."
            yield Entry(Stored(fetch, name), folder, folder)

    return Source(
        str(path),
        kind,
        len(names),
        entries,
        lambda record: encodable(f"{path}/{names[record]}"),
        Layout(container, path, files=names),
        [f"Files of other types in {path} were ignored: {others}."] if others else [],
    )


def _composed(name: str) -> str:
    """macOS and other systems spell accents differently."""
    return unicodedata.normalize("NFC", name)


def _suffix(name: str) -> str:
    """A file's type. The notes that come with a data set count as a type of their own."""
    stem, suffix = posixpath.splitext(name.rpartition("/")[2].lower())
    return stem.upper() if stem in _ABOUT and suffix not in images.SUFFIXES else suffix


def is_clutter(part: str) -> bool:
    return part.startswith(".") or part.lower() in _CLUTTER


def _choose(names: list[str], path: Path) -> tuple[Kind, list[str], str]:
    """The kind of item, the files of that kind, and a list of the other types."""
    counts = Counter(map(_suffix, names))
    n_images = sum(counts[suffix] for suffix in images.SUFFIXES)
    n_texts = sum(counts[suffix] for suffix in TEXT_SUFFIXES)
    # A caption or two beside each image does not make a set of texts.
    kind: Kind = "image" if 3 * n_images >= n_texts else "text"
    wanted = images.SUFFIXES if kind == "image" else TEXT_SUFFIXES
    others = encodable(
        ", ".join(
            f"{count:,} {suffix or 'without an extension'}"
            for suffix, count in counts.most_common(12)
            if suffix not in wanted
        )
    )
    if not n_images + n_texts:
        raise InputError(
            f"{path} holds no images or text files. Found instead: {others or 'nothing'}. Pass "
            "a folder or archive of images or .txt files, or the path of one table."
        )
    return kind, [name for name in names if _suffix(name) in wanted], others


def _folder(root: Path) -> Listing:
    """Links are followed last, so that a folder is listed once, and under its own name."""
    names = []
    base = root.resolve()
    seen = set(base.parents)
    pending = [(False, "")]
    while pending:
        _, prefix = heapq.heappop(pending)
        if (real := (base / prefix).resolve()) in seen:
            continue
        seen.add(real)
        with os.scandir(real) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if entry.is_dir():
                    heapq.heappush(pending, (entry.is_symlink(), f"{prefix}{entry.name}/"))
                else:
                    names.append(prefix + entry.name)

    def identity(name: str) -> Hashable:
        with suppress(OSError):
            about = (base / name).stat()
            return about.st_dev, about.st_ino or name
        return name

    return Listing(names, lambda name: read_file(f"{base}/{name}"), identity)


def member_name(stored: str) -> str | None:
    """A member's name below the archive's root, or None for clutter. It is never used as a path."""
    parts = [part for part in stored.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return None if any(map(is_clutter, parts)) else "/".join(parts)


def _zip(path: Path) -> Listing:
    archive, lock = zipfile.ZipFile(path), threading.Lock()
    members: dict[str, zipfile.ZipInfo] = {}
    names = []

    def read(member: zipfile.ZipInfo, size: int) -> bytes:
        try:
            with lock, archive.open(member) as file:
                return file.read(size + 1)  # reaches the checksum, even if the size is a lie
        except RuntimeError as error:
            raise InputError(
                f"{path} needs a password, or is damaged or packed by an unknown method. Unpack "
                "it, and pass the folder."
            ) from error
        except (*_DAMAGE, ValueError) as error:
            raise unreadable(path, error) from error

    def fetch(name: str) -> bytes:
        require_small(members[name].file_size)
        if stat.S_ISLNK(members[name].external_attr >> 16):
            raise Unusable("link in a zip file")
        return read(members[name], members[name].file_size)

    weakref.finalize(fetch, archive.close)
    for member in archive.infolist():
        if not member.filename.endswith(("/", "\\")) and (name := member_name(member.filename)):
            members[name] = member
            names.append(name)
        else:
            read(member, 0)  # which compares the two copies of its name
    if sum(member.file_size for member in members.values()) > expansion_limit(path):
        raise expands_too_far(path)
    _require_all_listed(archive, path)
    return Listing(names, fetch, str)


def _require_all_listed(archive: zipfile.ZipFile, path: Path) -> None:
    """A damaged index, or that of the last of two joined archives, leaves stretches unlisted."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    starts = [member.header_offset for member in members] + [archive.start_dir]
    ends = [0] + [member.header_offset + 30 + member.compress_size for member in members]
    with path.open("rb") as file:
        for start, end, member in zip(starts, ends, [None, *members], strict=True):
            if member:
                file.seek(member.header_offset + 26)
                end += sum(struct.unpack("<HH", file.read(4)))  # its name and extra fields
            if start - end > 24:  # more than sizes and a checksum
                raise zipfile.BadZipFile


def _tar(path: Path) -> Listing:
    """A packed tar file can only be read from the start, so its members are kept aside."""
    spool = Spool()
    kept: dict[str, tuple[int, int]] = {}  # name: size, key
    names, room = [], expansion_limit(path)
    with tarfile.open(path) as archive:
        for member in archive:
            if (room := room - member.size - tarfile.BLOCKSIZE) < 0:
                raise expands_too_far(path)
            if not (name := member_name(member.name)):
                continue
            if member.isfile():
                file = archive.extractfile(member)
                data = file.read() if file and member.size <= MAX_FILE_BYTES else b""
                kept[name] = member.size, spool.keep(data)
            elif member.islnk() or member.issym():
                folder = posixpath.dirname(name) if member.issym() else ""
                target = posixpath.normpath(posixpath.join(folder, member.linkname))
                kept[name] = kept.get(target, (0, -1))
            else:
                continue
            names.append(name)
        _require_end(archive, room)

    def fetch(name: str) -> bytes:
        size, key = kept[name]
        require_small(size)
        if key < 0:
            raise Unusable("link to no earlier file in the archive")
        return spool.fetch(key)

    return Listing(names, fetch, lambda name: kept[name][1])


def _require_end(archive: tarfile.TarFile, room: int) -> None:
    """`tarfile` takes a cut or a bad header for the end, where a whole archive has only zeros.

    Reading them also reaches the checksum of a packed file.
    """
    zeros = 0
    while block := archive.fileobj.read(1 << 20):
        zeros += len(block)
        if block.strip(b"\0") or zeros > room:
            raise tarfile.ReadError
    if zeros < tarfile.BLOCKSIZE:
        raise tarfile.ReadError
