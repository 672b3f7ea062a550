"""A sealed folder, checked and read for an audit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from trainedon.data import ItemSet, TableOptions, read_items
from trainedon.data.triggers import Family
from trainedon.errors import InputError
from trainedon.folders import PathLike
from trainedon.protect.seal import NAME, SIDES, TOKEN, portable, read_seal

Scheme = Literal["holdout", "twins", "ctrl"]


@dataclass(frozen=True, eq=False)
class Sealed:
    """Two sets, and the audit that was planned for them before any suspect was seen.

    The sets hold only items that took part in the draw. Their `groups` are the units that were
    drawn, with copies already merged. Both twins of a pair are in one unit, which shares one coin.
    """

    scheme: Scheme
    digest: str  # what the owner posted in public
    seed: int
    alpha: float
    plan: dict[str, Any]  # options of `verify`, and `method_version`
    published: ItemSet
    private: ItemSet
    pairs: np.ndarray | None  # twins and ctrl: (P, 2) rows, published then private
    family: Family | None = None  # ctrl: the published trigger and its decoys
    token: bytes | None = None  # a timestamp authority's reply, not yet checked


def open_seal(folder: PathLike) -> Sealed:
    """Read what `holdout` or `mark` wrote. Raises an InputError that names anything edited."""
    root = Path(folder).expanduser()
    root = root.parent if root.name == NAME and root.is_file() else root
    record = read_seal(root)
    if record["scheme"] not in get_args(Scheme):
        raise InputError(f"{root} uses a scheme that this release lacks. Upgrade trainedon.")
    split = record["split"]
    sets = {side: _read(root, side, record["reading"]) for side in SIDES}
    rows = {side: pd.Index(_keys(sets[side])).get_indexer(split[side]["items"]) for side in SIDES}
    usable = {side: rows[side] >= 0 for side in SIDES}
    pairs = None
    if record["scheme"] != "holdout":  # both sides list the pairs in one order
        usable = dict.fromkeys(SIDES, usable["published"] & usable["private"])
        pairs = np.arange(usable["private"].sum()).repeat(2).reshape(-1, 2)
    published, private = (
        _drawn(sets[side], rows[side], np.array(split[side]["units"]), usable[side])
        for side in SIDES
    )
    return Sealed(
        scheme=record["scheme"],
        digest=record["digest"],
        seed=record["seed"],
        alpha=record["alpha"],
        plan=record["plan"],
        published=published,
        private=private,
        pairs=pairs,
        family=Family(**split["family"]) if record["scheme"] == "ctrl" else None,
        token=(root / TOKEN).read_bytes() if (root / TOKEN).is_file() else None,
    )


def _read(root: Path, side: str, reading: dict[str, Any]) -> ItemSet:
    source = root / side / reading["name"]
    if not source.resolve().is_relative_to((root / side).resolve()):
        raise InputError(f"{root / NAME} names data outside its folder, so it was edited.")
    options = TableOptions(reading["encoding"], reading["delimiter"], reading["skip_rows"])
    return read_items(source, name=side, column=reading["column"], table=options)


def _keys(items: ItemSet) -> list[Any]:
    """What the seal knows each item by: its file's name, or its row."""
    records, files = items.layout.records.tolist(), items.layout.files
    return [portable(files[record]) for record in records] if files else records


def _drawn(items: ItemSet, rows: np.ndarray, units: np.ndarray, usable: np.ndarray) -> ItemSet:
    """The sealed items, in the seal's order. Others were never to be tested, so are not lost."""
    rows, layout = rows[usable], items.layout
    others = len(items) - len(rows)
    notes = [f"Items of {items.source} that are not part of the test: {others:,}."] * (others > 0)
    return replace(
        items,
        ids=items.ids[rows],
        load=lambda wanted: items.load(rows[np.asarray(wanted, dtype=int)].tolist()),
        where=lambda row: items.where(int(rows[row])),
        sketches=items.sketches[rows],
        storage=items.storage.iloc[rows].reset_index(drop=True),
        groups=units[usable].astype(str).astype(object),
        skipped=[] if usable.all() else items.skipped,
        notes=items.notes + notes,
        layout=replace(layout, records=layout.records[rows], lines=None),
        stored_hashes=items.stored_hashes[rows] if items.kind == "image" else items.stored_hashes,
    )
