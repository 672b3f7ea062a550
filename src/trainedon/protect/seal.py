"""seal.json: a salted hash over both sets' bytes, the split, and the audit that was planned."""

from __future__ import annotations

import hashlib
import json
import secrets
import unicodedata
from pathlib import Path
from typing import Any

from trainedon import progress
from trainedon.data.files import list_files
from trainedon.errors import InputError
from trainedon.protect.timestamp import request_token
from trainedon.results.common import now

FORMAT = 1
NAME, TOKEN = "seal.json", "seal.tsr"
SIDES = ("published", "private")
# What is sealed, and what a message calls it.
_PARTS = {
    "format": "format",
    "scheme": "scheme",
    "seed": "audit's seed",
    "alpha": "audit's alpha",
    "plan": "audit's plan",
    "reading": "way to read the sets",
    "split": "record of the split",
    "files": "list of files",
    "date": "date",
}
_CURE = (
    "Restore the folder as holdout or mark wrote it. To audit the sets as they are now, pass "
    "them as --published and --private, without the seal."
)


def write_seal(folder: Path, parts: dict[str, Any], authority: str | None = None) -> str:
    """Seal the sets in `folder` with `parts`, have `authority` date that, and return the digest."""
    salt = secrets.token_hex(32)
    parts = {"format": FORMAT, "date": now()} | parts | {"files": _file_hashes(folder)}
    hashes = {name: _hash(salt, parts[name]) for name in _PARTS}
    digest = _hash(salt, hashes)
    record = {"format": FORMAT, "digest": digest, "salt": salt, "hashes": hashes} | parts
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    (folder / NAME).write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    if authority is not None:
        (folder / TOKEN).write_bytes(request_token(authority, digest))
    return digest


def read_seal(folder: Path) -> dict[str, Any]:
    """The contents of seal.json, once they and every sealed file are found unchanged."""
    record = _parse(folder / NAME)
    salt, hashes = record["salt"], record["hashes"]
    parts = [name for name in _PARTS if name != "date" or name in record or name in hashes]
    edited = [_PARTS[name] for name in parts if _hash(salt, record.get(name)) != hashes.get(name)]
    if not edited and _hash(salt, hashes) != record["digest"]:
        edited = ["digest, or a hash that it covers,"]
    if edited:
        what = "salt" if len(edited) == len(parts) else " and the ".join(edited)
        raise InputError(f"The seal is broken: the {what} in {folder / NAME} was edited. {_CURE}")
    if changes := _changes(record["files"], _file_hashes(folder)):
        raise InputError(f"The seal of {folder} is broken: {changes}. {_CURE}")
    return record


def _parse(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give --sealed the folder that holdout or "
            f"mark wrote, which holds {NAME}, published and private."
        ) from None
    except (ValueError, RecursionError):
        record = None
    found = record.get("format") if isinstance(record, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this release reads format {FORMAT}. Upgrade trainedon."
        )
    types = {"salt": str, "hashes": dict, "digest": str}
    if found is None or not all(isinstance(record.get(key), kind) for key, kind in types.items()):
        raise InputError(f"{path} is not a whole seal: it was edited or damaged. {_CURE}")
    return record


def _hash(salt: str, value: Any) -> str:
    spelled = json.dumps([salt, value], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(spelled.encode()).hexdigest()


def _file_hashes(folder: Path) -> dict[str, str]:
    """SHA-256 by path. Hidden files, such as a repository's, come and go without counting."""
    paths = sorted(
        f"{side}/{name}"
        for side in SIDES
        if (folder / side).is_dir()
        for name in list_files(folder / side, "folder")[0]
    )
    hashes = {}
    with progress.task("Hashing the sealed files", len(paths)) as advance:
        for path in paths:
            hashes[portable(path)] = _file_hash(folder / path)
            advance(1)
    return hashes


def _file_hash(path: Path) -> str:
    if not path.is_file():  # a broken link, or a pipe that might never end
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def portable(name: str) -> str:
    """One spelling of a file's name: copying to or from macOS can respell its accents."""
    return unicodedata.normalize("NFC", name)


def _changes(sealed: dict[str, str], found: dict[str, str]) -> str:
    kinds = {
        "edited": [path for path in sealed if found.get(path, sealed[path]) != sealed[path]],
        "removed": [path for path in sealed if path not in found],
        "added": [path for path in found if path not in sealed],
    }
    return "; ".join(f"{kind}: {some_of(paths)}" for kind, paths in kinds.items() if paths)


def some_of(names: list[str]) -> str:
    """The first few names, escaped for a terminal."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more
