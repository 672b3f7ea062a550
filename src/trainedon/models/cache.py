"""Finished work on disk, keyed by content, so that a rerun repeats none of it."""

from __future__ import annotations

import hashlib
import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from trainedon.errors import InputError
from trainedon.folders import PathLike

SIZE_LIMIT = 4 << 30  # bytes; past it, the oldest entries go
_PATIENCE = 60  # seconds to wait for another audit's write
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_SETUP = """
    PRAGMA trusted_schema = OFF; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS entries (key TEXT UNIQUE, checksum BLOB, array BLOB);
"""
_BYTES_USED = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = """
    DELETE FROM entries WHERE rowid IN (
        SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT count(*) / 16 + 1 FROM entries)
    )
"""


def cache_key(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        piece = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        digest.update(len(piece).to_bytes(8) + piece)
    return digest.hexdigest()[:40]


class Cache:
    """Arrays by key. Whatever is damaged counts as absent, and nothing is ever unpickled."""

    def __init__(self, folder: PathLike) -> None:
        self._path = Path(folder, "scores", "entries.sqlite")
        with self._guarded():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._open()

    def get(self, key: str) -> np.ndarray | None:
        wanted = "SELECT CAST(checksum AS BLOB), CAST(array AS BLOB) FROM entries WHERE key = ?"
        with self._guarded(), suppress(ValueError, EOFError):
            for checksum, stored in self._store.execute(wanted, [key]).fetchall():
                if stored and checksum == _checksum(key, stored):
                    return np.lib.format.read_array(io.BytesIO(stored), allow_pickle=False)
        return None

    def put(self, entries: Mapping[str, np.ndarray]) -> None:
        """Store all of the entries or none."""
        with self._guarded(), self._store:
            for key, array in entries.items():
                np.save(buffer := io.BytesIO(), array, allow_pickle=False)
                row = key, _checksum(key, buffer.getvalue()), buffer.getvalue()
                self._store.execute("REPLACE INTO entries VALUES (?, ?, ?)", row)
            while self._store.execute(_BYTES_USED).fetchone()[0] > SIZE_LIMIT:
                if not self._store.execute(_DROP_OLDEST).rowcount:
                    break

    def close(self) -> None:
        self._store.close()

    def _open(self) -> None:
        self._store = sqlite3.connect(self._path, timeout=_PATIENCE)
        self._store.executescript(_SETUP)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Start a damaged file afresh, and explain any other failure."""
        try:
            try:
                yield
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if not getattr(error, "sqlite_errorname", _DAMAGED[0]).startswith(_DAMAGED):
                    raise
                self.close()
                for ending in ("", "-wal", "-shm"):
                    Path(f"{self._path}{ending}").unlink(missing_ok=True)
                self._open()
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot use the cache in {self._path.parent} ({error}). Free some space and run "
                "the same command to resume, or choose another --cache."
            ) from None


def _checksum(key: str, stored: bytes) -> bytes:
    """It covers the key, so that a whole entry in the wrong place is damaged too."""
    digest = hashlib.sha256(key.encode())
    digest.update(stored)
    return digest.digest()
