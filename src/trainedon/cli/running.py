"""How every command runs: progress on stderr, and errors without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from trainedon.errors import TrainedOnError, UsageError

_NO_MEMORY = re.compile(
    "out of memory|allocate memory|bad_alloc|failed to map segment|cannot map zero-fill"
    "|can't start new thread|failed to launch worker thread|paging file is too small"
    "|could not create a primitive$",
    re.IGNORECASE,
)


@contextmanager
def running() -> Iterator[None]:
    """Exit with 2 on wrong usage, and with 1 if the work cannot be done."""
    try:
        with _naming_memory():
            from trainedon import progress

            with progress.shown():
                yield
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None
    except TrainedOnError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except OSError as error:
        typer.echo(f"Error: {error}. Fix that, then run the same command again.", err=True)
        raise typer.Exit(1) from None


@contextmanager
def _naming_memory() -> Iterator[None]:
    """Libraries report a lack of memory in many ways, and wrap each other's reports."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TrainedOnError) and "memory" in str(error):
            raise
        cause: BaseException | None = error
        while cause and not (isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause))):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        raise TrainedOnError(
            "The run is out of memory. Free some, raise the limit (`ulimit -v`, or the "
            "container's), or use a smaller model or data set."
        ) from None
