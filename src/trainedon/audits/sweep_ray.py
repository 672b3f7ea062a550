"""A sweep's suspects on Ray. Workers get the items that the plans can use, and no data file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from trainedon import progress
from trainedon.audits.sweep_job import Failure, Job, Planned
from trainedon.audits.sweep_suspects import Listed, files_of, public_name
from trainedon.cluster import Cluster
from trainedon.data.items import Content, ItemSet
from trainedon.results.verify import VerifyResult

_BLOCK = 32  # items in one stored object; a node fetches only the blocks that its looks reach
Block = Callable[[], list[str | np.ndarray]]
Places = dict[bytes, tuple[Block, int]]  # an item's id: its block, and its position in that


def plan_on(
    cluster: Cluster, job: Job, suspects: list[Listed]
) -> Iterator[tuple[Listed, Planned | Failure]]:
    """A plan depends on the model, which may fit in no machine but a worker."""
    with progress.task("Planning on the cluster"):
        yield from _each(cluster, _portable(job, {}).plan, job, suspects)


def run_on(
    cluster: Cluster, job: Job, suspects: list[Listed]
) -> Iterator[tuple[Listed, VerifyResult | Failure]]:
    ready = []
    wanted: dict[bytes, None] = {}  # a set that keeps its order
    for suspect, plan in plan_on(cluster, job, suspects):
        if isinstance(plan, Failure):
            yield suspect, plan
        else:
            ready.append(suspect)
            wanted |= dict.fromkeys(plan.item_ids.tolist())
    if not ready:
        return
    shipped = _portable(job, _ship(cluster, job.case.pool.sets, list(wanted)))
    with progress.task("Auditing on the cluster", len(ready)) as advance:
        for outcome in _each(cluster, shipped.run, job, ready):
            yield outcome
            advance(1)


def _each(
    cluster: Cluster, work: Callable[[Any], Any], job: Job, suspects: list[Listed]
) -> Iterator[tuple[Listed, Any]]:
    others = [_Located.here(job.reference), _Located.here(job.options.processor)]
    there = partial(_as_here, work, os.getcwd(), others)  # noqa: PTH109
    models = ((_Located.here(suspect.model),) for suspect in suspects)
    for position, outcome in cluster.finishing(there, models, job.options.device):
        failed = isinstance(outcome, Exception)
        yield suspects[position], Failure(str(outcome)) if failed else outcome


@dataclass(frozen=True)
class _Located:
    """A path that is missing on a worker could pass there for a Hugging Face name."""

    model: Any
    sizes: list[tuple[str, int]]

    @classmethod
    def here(cls, model: Any) -> _Located:
        return cls(model, [(name, size) for name, size, _ in files_of(model)])


def _as_here(
    work: Callable[[Any], Any], folder: str, others: list[_Located], suspect: _Located
) -> Any:
    """On a worker: paths mean what they mean to the user, or the suspect fails."""
    with chdir(folder) if os.path.isdir(folder) else nullcontext():  # noqa: PTH112
        for one in (suspect, *others):
            if _Located.here(one.model).sizes != one.sizes:
                return Failure(
                    f"The Ray worker does not have the same files at {public_name(one.model)}. "
                    "Put them at that path on every node, or leave out --ray."
                )
        return work(suspect.model)


def _ship(cluster: Cluster, sets: Sequence[ItemSet], ids: Sequence[bytes]) -> Places:
    places: Places = {}
    with progress.task("Sending items to the cluster", len(ids)) as advance:
        for items in sets:
            row_of = {items.ids[row]: int(row) for row in np.flatnonzero(np.isin(items.ids, ids))}
            ours = [one for one in ids if one in row_of]
            for start in range(0, len(ours), _BLOCK):
                some = ours[start : start + _BLOCK]
                block = cluster.put([_packed(one) for one in items.load([row_of[i] for i in some])])
                places |= {one: (block, position) for position, one in enumerate(some)}
                advance(len(some))
    return places


def _packed(content: Content) -> str | np.ndarray:
    """Workers read arrays in place, where an image would be copied with its whole block."""
    return content if isinstance(content, str) else np.asarray(content)


def _load(places: Places, ids: np.ndarray, rows: Sequence[int]) -> list[Content]:
    wanted = [places[ids[row]] for row in rows]
    blocks = {block: block() for block in {block for block, _ in wanted}}
    found = (blocks[block][position] for block, position in wanted)
    return [one if isinstance(one, str) else Image.fromarray(one) for one in found]


def _portable(job: Job, places: Places) -> Job:
    """The job without open files, the caller's own lists and tables, or this machine's cache."""
    case = job.case
    published, private = (_outline(items, places) for items in case.pool.sets)
    sources = case.sources
    if sources.sealed is None:
        sources = replace(sources, published=published.source, private=private.source)
    pool = replace(case.pool, sets=(published, private))
    light = replace(case, pool=pool, sources=sources)
    vars(light)["controlled"] = case.controlled  # run here, once
    return replace(job, case=light, cache=None)


def _outline(items: ItemSet, places: Places) -> ItemSet:
    return ItemSet(
        source=items.source,
        kind=items.kind,
        ids=items.ids,
        load=partial(_load, places, items.ids),
        where=str,
        sketches=np.empty((0, 0)),
        storage=pd.DataFrame(),
        groups=None if items.groups is None else np.empty(0, object),
    )
