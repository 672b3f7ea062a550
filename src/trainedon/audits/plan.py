"""Which items are fitted on and which are tested at each look, fixed before any query."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from trainedon.audits import health
from trainedon.audits.case import Case
from trainedon.data.pool import Pool
from trainedon.errors import InputError
from trainedon.methods.base import FEWEST_FITTED, Method
from trainedon.models import probe
from trainedon.models.masks import keyed_rng
from trainedon.stats.looks import FEWEST, look_sizes

_OPENING_PROBES = 2
_LEAST_RESERVE = 16 * probe.QUERIES  # for the probe after each look; the rest is the health check's
_RESERVED_SHARE = 6  # of a small query limit, at most one part in so many
ROUGHENED = 24


@dataclass(frozen=True, eq=False)
class Plan:
    fitted: np.ndarray  # entries of the pool
    added: list[np.ndarray]  # the entries that each look adds, the two sets shuffled together
    sizes: list[tuple[int, int]]  # published and private units by each look
    queries: list[int]  # by each look, at most
    limited: bool  # by the query limit rather than by the data
    notes: tuple[str, ...]
    spare: int  # further queries that the health check may use
    roughened: int = 0  # private texts of the first look that are also scored made clumsy


def reserve(case: Case, limit: int | None) -> int:
    """Queries set aside for the checks that follow the looks."""
    most = _LEAST_RESERVE + health.MOST_QUERIES * (case.format > 1)
    return most if limit is None else max(min(limit // _RESERVED_SHARE, most), _LEAST_RESERVE)


def spare(case: Case, limit: int | None, planned: int) -> int:
    most = health.MOST_QUERIES * (case.format > 1)
    return most if limit is None else max(min(limit - planned, most), 0)


def roughens(case: Case) -> bool:
    """Whether the verdict must allow for clumsier wording, which a random split rules out."""
    undeclared = case.seal is None and not case.sources.random_split
    return undeclared and case.pool.kind == "text" and case.format > 1


def make_plan(case: Case, method: Method, reference: Method | None) -> Plan:
    pool, suspect = case.pool, method.suspect
    largest = int(np.bincount(pool.units).max())  # items in a unit
    per_unit = largest // 2 if pool.paired else largest  # a pair counts once on each side
    limit = case.settings.max_queries or method.default_budget
    roughened = ROUGHENED if limit is None else min(max(limit // 16 // method.passes, 4), ROUGHENED)
    roughened *= roughens(case)
    opening = suspect.queries + probe.QUERIES * _OPENING_PROBES + roughened * method.passes
    overhead = opening + reserve(case, limit)
    offered = None if limit is None else max((limit - overhead) // largest, 1)
    counts = (len(pool.sides[0]), len(pool.sides[1]))
    needs = method.needs(*counts, offered)
    # The reference may need fitting where the suspect's own head does not.
    wanted = max(needs.fitted, reference.needs(*counts, offered).fitted if reference else 0)

    givers = pool.sides[:1] if needs.fitted_from == "published" else pool.sides
    aside = np.unique(np.concatenate([side[:-FEWEST] for side in givers]))[:wanted]
    if len(aside) < min(wanted, FEWEST_FITTED):
        raise InputError(
            f"This method sets aside at least {FEWEST_FITTED} items to fit on, and must leave "
            f"{FEWEST} a side to test. Give more data; hundreds a side are far better."
        )
    sides = [np.setdiff1d(side, aside) for side in pool.sides]
    if case.format > 1 and pool.strata.any():
        sides = _matched(pool, sides)
    fitted = pool.entries(aside)
    fixed = len(fitted) * needs.fit_passes + needs.further_queries

    cost = method.passes * per_unit
    room = sum(counts) if limit is None else (limit - overhead - fixed) // cost
    ours, theirs = map(len, sides)
    if needs.sizes is not None:
        asked = (max(needs.sizes),) * 2 if pool.paired else needs.sizes
        sizes = [(min(asked[0], ours), min(asked[1], theirs))]
    elif room >= 2 * FEWEST:
        budget = room - room % 2 if pool.paired else room
        sizes = look_sizes(ours, theirs, budget, mixed=suspect.encoder.host is not None)
    else:
        sizes = [(0, 0)]
    if min(sizes[-1]) < FEWEST:
        least = opening + fixed + 2 * FEWEST * cost
        least += max(_LEAST_RESERVE, least // (_RESERVED_SHARE - 2))
        raise InputError(
            f"These settings leave fewer than {FEWEST} items a side to test. Raise --max-queries "
            f"(now {limit or 'unlimited'}); about {least:,} is the least "
            "that can work, and a few thousand are far better."
        )

    rng, before, added = keyed_rng(case.settings.seed, "order"), (0, 0), []
    for size in sizes:
        units = (side[start:stop] for side, start, stop in zip(sides, before, size, strict=True))
        added.append(rng.permutation(pool.entries(*units)))
        before = size
    steps = (len(entries) * method.passes + probe.QUERIES for entries in added)
    queries = list(accumulate(steps, initial=opening + fixed))[1:]
    limited = needs.sizes is None and sizes[-1] != look_sizes(ours, theirs, ours + theirs)[-1]
    left = spare(case, limit, queries[-1])
    return Plan(fitted, added, sizes, queries, limited, needs.notes, left, roughened)


def _matched(pool: Pool, sides: list[np.ndarray]) -> list[np.ndarray]:
    """Each side's units in an order that fills every look with pairs from the same strata."""
    stratum = pool.strata[np.unique(pool.units, return_index=True)[1]]
    ours, theirs = (pd.DataFrame({"unit": side, "stratum": stratum[side]}) for side in sides)
    ours, theirs = (one.assign(rank=one.groupby("stratum").cumcount()) for one in (ours, theirs))
    pairs = ours.merge(theirs, on=["stratum", "rank"])
    if len(pairs) < FEWEST:
        raise InputError(
            f"--stratify leaves only {len(pairs)} published items with a private one of the same "
            f"stratum, and a test needs {FEWEST}. Use a coarser column, or give more data."
        )
    first = pairs["unit_x"].to_numpy(), pairs["unit_y"].to_numpy()
    return [np.r_[some, np.setdiff1d(side, some)] for some, side in zip(first, sides, strict=True)]
