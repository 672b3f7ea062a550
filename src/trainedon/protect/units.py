"""Which records chance must decide together, and which may never be published."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from trainedon import progress
from trainedon.data import ItemSet, copy_clusters
from trainedon.errors import InputError
from trainedon.protect import names
from trainedon.protect.names import FEW, Link
from trainedon.protect.other_cells import OtherCells, file_links
from trainedon.protect.traces import Traces

FEWEST_UNITS = 20  # a side; no audit runs on fewer
_MOST_SHOWING = 0.1  # of the rows; past this, it is the column that should go
_TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class Units:
    """Records are a source's rows or files, usable or not, numbered from 0."""

    of: np.ndarray  # each record's unit, from 0; -1 if nothing ties it to a tested item
    tested: list[int]  # the records that take part in the draw
    kin: np.ndarray  # a number for each record, shared by the copies and versions of an item
    barred: set[int]  # records that show others' items, and so belong to no one unit
    notes: list[str]

    @property
    def count(self) -> int:
        return int(self.of.max()) + 1


def find_units(items: ItemSet, cells: OtherCells, traces: Traces, marking: bool) -> Units:
    """Twins are all published, so under `marking` only copies and groups share a unit."""
    records, unusable = items.layout.records, items.layout.unusable
    size = len(records) + len(unusable)
    barred, notes = _showing(items, cells)
    copies = _chained(records, copy_clusters(items))
    digests, quotes = _digests(items, traces, _components(size, copies))
    if digests:
        first = items.where(int(np.searchsorted(records, min(digests))))
        notes.append(
            f"Texts that list or repeat many other items are kept private, and not tested: "
            f"{len(digests):,}, such as {first}."
        )
    barred |= digests
    tested = records[~np.isin(records, list(barred))]

    groups = _group_links(items)
    paths = dict(enumerate(items.layout.files)) or cells.paths
    named = np.array(list(paths), int)
    versions, alike = (named[_array(found)] for found in names.links(list(paths.values())))
    kin = _components(size, copies, versions)

    def numbered(*links: np.ndarray) -> np.ndarray:
        labels = _components(size, copies, groups, *links)
        numbers = np.full(size, -1)
        distinct = pd.unique(labels[tested])
        numbers[distinct] = np.arange(len(distinct))
        return numbers[labels]

    shown = [] if marking else [*quotes, *cells.links, *file_links(cells, traces)]
    ties = [] if marking else [versions, _array(shown)]
    units = numbered(*ties)
    if len(alike) and items.layout.files and items.groups is None and not marking:
        # Nothing tells a translation from the next class, so they go together if the set allows.
        if (joined := numbered(*ties, alike)).max() + 1 >= 2 * FEWEST_UNITS:
            units = joined
        elif not np.array_equal(joined, units):
            one, other = (paths[record] for record in alike[0])
            notes.append(
                f"Files with like names, such as {one!r} and {other!r}, were taken for separate "
                "items. If they are versions of one, publish nothing: list them in a table, and "
                "name what belongs together with --group."
            )
    given = len(tested) if items.groups is None else len(set(items.groups))
    if (drawn := units.max() + 1) < given:
        what = "items" if items.groups is None else "groups"
        how = "Copies and near-copies" if marking else "Copies, quotations and like names"
        notes.append(f"{how} join the {given:,} {what} into {drawn:,} units.")
    return Units(units, tested.tolist(), kin, barred, notes)


def _showing(items: ItemSet, cells: OtherCells) -> tuple[set[int], list[str]]:
    """The rows that would publish an original beside its twin."""
    notes = []
    for column, rows in cells.showing.items():
        where = f"{len(rows):,} rows, such as row {min(rows) + 1}"
        if len(rows) > _MOST_SHOWING * len(items):
            raise InputError(
                f"The column {column!r} of {items.source} may hold unmarked items ({where}), and "
                "would publish them beside their twins. Remove that column, or use `trainedon "
                "holdout`."
            )
        notes.append(
            f"Rows whose {column!r} may hold an unmarked item are kept private, and not tested: "
            f"{where}."
        )
    return set().union(*cells.showing.values()), notes


def _digests(items: ItemSet, traces: Traces, clusters: np.ndarray) -> tuple[set[int], list[Link]]:
    """Texts such as an all.txt or an index, and the links from any that repeat just a few items."""
    if items.kind != "text":
        return set(), []
    digests, quoted = set(), defaultdict[int, dict[int, int]](dict)
    with progress.task("Searching the texts for each other", len(items)) as advance:
        for records, texts in _batches(items):
            for place, other in traces.held_in(texts):
                if clusters[other] != clusters[records[place]] and other not in traces.short:
                    quoted[records[place]][clusters[other]] = other
            for record, text in zip(records, texts, strict=True):
                if len(traces.named_in(text)) > max(FEW, text.count("\n") / 2):
                    digests.add(record)
            advance(len(records))
    digests |= {record for record, others in quoted.items() if len(others) > FEW}
    pairs = ((record, other) for record, others in quoted.items() for other in others.values())
    return digests, [pair for pair in pairs if digests.isdisjoint(pair)]


def _batches(items: ItemSet) -> Iterator[tuple[list[int], list[str]]]:
    for start in range(0, len(items), _TEXTS_AT_ONCE):
        rows = range(start, min(start + _TEXTS_AT_ONCE, len(items)))
        yield items.layout.records[rows].tolist(), list(map(str, items.load(rows)))


def _group_links(items: ItemSet) -> np.ndarray:
    if items.groups is None:
        return _array([])
    lost = {record: group for record, group in items.layout.unusable.items() if group}
    labels = np.array([*items.groups, *lost.values()], object)
    return _chained(np.array([*items.layout.records, *lost]), pd.factorize(labels)[0])


def _chained(records: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Links from each record to the first with its label."""
    _, firsts, same = np.unique(labels, return_index=True, return_inverse=True)
    return np.stack([records, records[firsts[same]]], axis=1)


def _array(links: Sequence[Link]) -> np.ndarray:
    return np.array(links, int).reshape(-1, 2)


def _components(size: int, *links: np.ndarray) -> np.ndarray:
    a, b = np.concatenate(links).T
    graph = sparse.coo_array((np.ones(len(a), bool), (a, b)), shape=(size, size))
    return connected_components(graph, directed=False)[1]
