"""The two ways to prepare a data set: hold some of it back, or publish one twin of each item."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainedon import folders
from trainedon.data import ItemSet, TableOptions, read_items
from trainedon.data.cells import without_causes
from trainedon.data.tables import open_table
from trainedon.errors import UsageError
from trainedon.protect import ctrl
from trainedon.protect.dealers import Dealer, HoldOut, Twins
from trainedon.protect.other_cells import OtherCells, survey
from trainedon.protect.seal import NAME, SIDES, TOKEN, write_seal
from trainedon.protect.sealed import Scheme
from trainedon.protect.timestamp import require_url
from trainedon.protect.traces import Traces
from trainedon.protect.units import Units, find_units
from trainedon.protect.writing import Job, write_sets
from trainedon.protect.writing.memory import to_arrow
from trainedon.results.defaults import (
    ALPHA,
    LEAST_ALPHA,
    MAX_QUERIES,
    METHOD_VERSION,
    MOST_ALPHA,
    PLAN,
)

_STRENGTHS = {"twins": 3.0, "ctrl": ctrl.STRENGTH}
_PLAN = PLAN | {"max_queries": MAX_QUERIES, "method_version": METHOD_VERSION}


@dataclass(frozen=True)
class Protected:
    """What `holdout` or `mark` wrote."""

    scheme: Scheme
    folder: Path  # holds published/, private/ and seal.json
    digest: str  # the seal to post in public; it reveals nothing of the data
    published: int  # items that an audit can test
    private: int
    units: int  # independent draws: groups, with copies merged
    psnr: float | None  # image twins: the published images' median against the originals, in dB
    notes: list[str]


def holdout(
    data: Any,
    *,
    out: folders.PathLike,
    fraction: float = 0.1,
    group: str | None = None,
    column: str | None = None,
    alpha: float = ALPHA,
    timestamp: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int = 0,
) -> Protected:
    """Hold back a random `fraction` of the units of `data`, and seal the split.

    This protects only data that was never published. A unit is an item or a `group`, together
    with its copies, near-copies and companions. Publish `out`/published, keep the rest of `out`,
    and later pass `out` to `verify` as `sealed`.
    The draw comes from the operating system and takes no seed: a split that could be repeated
    could also be chosen. `timestamp` is the URL of an RFC 3161 authority, which dates the seal.
    """
    if not 0 < fraction < 1:
        raise UsageError(f"--fraction is {fraction}. Give a share between 0 and 1, such as 0.1.")
    options = TableOptions(encoding, delimiter, skip_rows)
    return _protect(
        data,
        out,
        column,
        group,
        options,
        alpha,
        timestamp,
        lambda items, units, traces: HoldOut(items, units, traces, fraction),
        marking=False,
    )


def mark(
    data: Any,
    *,
    out: folders.PathLike,
    scheme: str = "twins",
    strength: float | None = None,
    fraction: float | None = None,
    group: str | None = None,
    column: str | None = None,
    alpha: float = ALPHA,
    timestamp: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int = 0,
) -> Protected:
    """Make two slightly different twins of each item; publish one by a coin toss, seal the other.

    Images get a faint, smooth pattern of colour or its negative, of `strength` (3) levels in 255.
    In texts, about one character in 160 becomes a look-alike, a different one in each twin.
    A `group`, or an item and its copies, share one coin. This protects only data that was never
    published.

    The scheme "ctrl" is a baseline for images: it adds one secret trigger of `strength` (6.25)
    levels to a `fraction` (0.01) of them, and to at least 32. The others are published unchanged.

    References
    ----------
    Huang, Gong and Reiter. A General Framework for Data-Use Auditing of ML Models. CCS 2024.
    """
    if scheme not in _STRENGTHS:
        raise UsageError(f"--scheme is {scheme!r}. The schemes are: twins, ctrl.")
    if fraction is not None and not (scheme == "ctrl" and 0 < fraction <= 1):
        raise UsageError("--fraction is the share that --scheme ctrl marks, above 0 and up to 1.")
    if scheme == "ctrl" and group is not None:
        raise UsageError("--scheme ctrl compares triggers, not items. Leave out --group.")
    levels = _STRENGTHS[scheme] if strength is None else strength
    if not 1 <= levels <= 32:
        raise UsageError(f"--strength is {strength}. Give 1 to 32 levels, such as 3.")
    options = TableOptions(encoding, delimiter, skip_rows)

    def dealer(items: ItemSet, units: Units, traces: Traces) -> Dealer:
        if scheme == "ctrl":
            return ctrl.Triggered(items, units, traces, levels, fraction or ctrl.FRACTION)
        return Twins(items, units, traces, levels, options.codec)

    return _protect(data, out, column, group, options, alpha, timestamp, dealer, marking=True)


@without_causes()
def _protect(
    data: Any,
    out: folders.PathLike,
    column: str | None,
    group: str | None,
    options: TableOptions,
    alpha: float,
    timestamp: str | None,
    make_dealer: Callable[[ItemSet, Units, Traces], Dealer],
    marking: bool,
) -> Protected:
    if not LEAST_ALPHA <= alpha <= MOST_ALPHA:
        raise UsageError(f"--alpha must be between {LEAST_ALPHA} and {MOST_ALPHA}, not {alpha}.")
    if timestamp is not None:
        require_url(timestamp)
    out = Path(out).expanduser()
    leftovers = [
        f"{path} may hold private items of an interrupted run. Delete it."
        for path in folders.clear_leftovers(out)
    ]
    folders.require_free(out, [*SIDES, NAME, TOKEN])
    if isinstance(data, str | os.PathLike):
        _require_outside(out, Path(data).expanduser())
    elif isinstance(data, Iterator):
        data = list(data)  # it is read twice
    items = read_items(data, name="original", column=column, group=group, table=options)
    if items.layout.container == "memory":
        data, name = to_arrow(data, items)
        items = replace(items, layout=replace(items.layout, column=name))
    table = None if items.layout.files else open_table(data, options, items.source)
    traces = Traces(items, options.codec)
    cells = survey(table, items, traces, marking) if table else OtherCells()
    units = find_units(items, cells, traces, marking)
    dealer = make_dealer(items, units, traces)
    with folders.staged(out) as stage:
        written = write_sets(Job(items, table, cells, options, dealer, stage))
        split = dealer.split(written.keys)
        plan = _PLAN | ({"method": "ctrl"} if dealer.scheme == "ctrl" else {})
        audit = {"seed": secrets.randbits(32), "alpha": float(alpha), "plan": plan}
        parts = {"scheme": dealer.scheme, **audit, "reading": written.reading, "split": split}
        digest = write_seal(stage, parts, timestamp)
        _level_times(stage)
    return Protected(
        scheme=dealer.scheme,
        folder=out,
        digest=digest,
        published=len(split["published"]["items"]),
        private=len(split["private"]["items"]),
        units=len({unit for side in SIDES for unit in split[side]["units"]}),
        psnr=dealer.psnr,
        notes=leftovers + units.notes + dealer.notes() + written.notes,
    )


def _require_outside(out: Path, data: Path) -> None:
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise UsageError(
            f"--out {out} lies inside {data}, so the private set would be published with it. "
            "Choose a folder elsewhere."
        )


def _level_times(folder: Path) -> None:
    """Pauses between the files' times would show where private items were written."""
    now = int(time.time())
    for path in folder.rglob("*"):
        os.utime(path, (now, now))
