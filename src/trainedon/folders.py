"""Output folders that appear whole or not at all, and never replace a file."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trainedon.errors import InputError

PathLike = str | os.PathLike[str]
_PREFIX = ".unfinished-"
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_unfinished: list[list[Path]] = []  # for each open `staged`, all that it has made so far
if hasattr(os, "register_at_fork"):  # or ending a worker would remove its parent's work
    os.register_at_fork(after_in_child=_unfinished.clear)


def require_free(out: PathLike, names: Iterable[str]) -> None:
    """Stop unless `names` can be created in `out`. Call it before any long work."""
    folder = Path(out).absolute()
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{out} already holds {', '.join(taken)}, and trainedon never overwrites files. "
            "Give --out a new folder, or move those away."
        )
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a folder that you can write to. Choose another --out.")


@contextmanager
def staged(out: PathLike) -> Iterator[Path]:
    """Yield an empty folder, whose entries move to `out` if the block ends without an error."""
    from filelock import FileLock

    folder = Path(out).absolute()
    beside = folder if folder.is_dir() else folder.parent
    beside.mkdir(parents=True, exist_ok=True)
    clear_leftovers(out)
    with _removed_at_end() as made:
        made.append(scratch := Path(tempfile.mkdtemp(prefix=_PREFIX, dir=beside)))
        with FileLock(scratch / "lock"):
            stage = scratch / "stage"
            stage.mkdir()  # only now, so that a stage with a free lock is a dead run's
            yield stage
            # The JSON record moves last: a folder that has it is whole.
            entries = sorted(stage.iterdir(), key=lambda path: path.suffix == ".json")
            require_free(out, [entry.name for entry in entries])
            if folder.exists():
                for entry in entries:
                    made.append(entry.rename(folder / entry.name))
                del made[1:]
            else:
                stage.rename(folder)


def clear_leftovers(out: PathLike) -> list[Path]:
    """Remove what killed runs left in or beside `out`. Returns what may be such, but remains."""
    from filelock import FileLock, Timeout

    folder, remaining = Path(out).absolute(), []
    for scratch in [*folder.glob(f"{_PREFIX}*"), *folder.parent.glob(f"{_PREFIX}*")]:
        with suppress(Timeout, OSError):  # its run is alive, or is another user's
            if scratch.is_symlink() or not (scratch / "stage").is_dir():
                continue
            if (scratch / "lock").exists():
                with FileLock(scratch / "lock", timeout=0):
                    _remove([scratch])
            remaining += [scratch] * scratch.exists()
    return remaining


@contextmanager
def _removed_at_end() -> Iterator[list[Path]]:
    """Yield a list of paths to remove, even if a signal would end Python without unwinding."""
    made: list[Path] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _ENDINGS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, _end))
        _unfinished.append(made)
        stack.callback(_unfinished.remove, made)
        stack.callback(_remove, made)
        yield made


def _end(number: int, _: object) -> None:
    for made in _unfinished:
        _remove(made)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process survives the signal


def _remove(paths: list[Path]) -> None:
    for path in paths:
        shutil.rmtree(path / "stage", ignore_errors=True)  # while its lock still marks it as ours
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()
