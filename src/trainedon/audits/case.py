"""The owner's side of an audit: two sets and their controls, whichever model is suspected."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trainedon import controls
from trainedon.audits.differences import control
from trainedon.audits.settings import Settings
from trainedon.data import MOST_DECODED, TableOptions, read_items
from trainedon.data.pool import COPY, Pool, pool_sets
from trainedon.data.triggers import Family
from trainedon.errors import InputError, UsageError
from trainedon.folders import PathLike
from trainedon.methods.base import Items
from trainedon.protect import open_seal
from trainedon.protect.timestamp import Timestamp, read_token
from trainedon.results.common import Check
from trainedon.results.defaults import LEAST_ALPHA, MOST_ALPHA
from trainedon.results.verify import FORMAT, Controls, SetSummary
from trainedon.stats.looks import FEWEST

SIDES = ("published", "private")
_LISTED = 100
_UNEQUAL_LOSS = 0.05


@dataclass(frozen=True)
class Sources:
    """The data options of `verify`."""

    published: Any = None
    private: Any = None
    random_split: bool = False
    sealed: PathLike | None = None
    column: str | None = None
    group: str | None = None
    stratify: str | None = None
    table: TableOptions = TableOptions()  # noqa: RUF009 - frozen

    def __post_init__(self) -> None:
        given = (self.published is not None, self.private is not None)
        if self.sealed is None and not all(given):
            raise UsageError("Give --published and --private, or --sealed.")
        reading = (self.column, self.group, self.stratify, self.table != TableOptions())
        if self.sealed is not None and (any(given) or any(reading)):
            raise UsageError(
                "--sealed holds both sets and says how to read and group them. Leave out "
                "--published, --private, --column, --group, --stratify and the table options."
            )


@dataclass(frozen=True)
class Seal:
    digest: str
    settings: Settings  # of the audit that it fixed
    method_version: int | None  # None in a seal that is older than result format 2
    token: bytes | None
    stamp: Timestamp | None


@dataclass(frozen=True, eq=False)
class Case:
    pool: Pool
    sources: Sources
    settings: Settings
    seal: Seal | None
    notes: list[str]
    family: Family | None = None  # of the trigger, if `mark --scheme ctrl` made the seal
    format: int = FORMAT  # whose rules apply; only `recheck` asks for earlier ones

    @property
    def digest(self) -> str | None:
        return self.seal.digest if self.seal else None

    def items(self, entries: np.ndarray) -> Items:
        """These entries of the pool, without their labels."""
        pool = self.pool
        return Items(
            pool.ids[entries].astype(str).tolist(),
            pool.mask_keys[entries].astype(str).tolist(),
            lambda some: pool.load(entries[list(some)]),
        )

    @cached_property
    def controlled(self) -> tuple[controls.Reference, Controls | None]:
        """The built-in reference and what the controls find. Twins need no controls."""
        return control(self.pool, self.settings.seed, with_order=self.format > 1)

    def checks(self) -> list[Check]:
        """The controls that were settled when the sets were read."""
        copies = [sum(one.reason == COPY for one in side) for side in self.pool.left_out]
        detail = (
            f"Items with a copy or near-copy were left out: {copies[0]:,} published and "
            f"{copies[1]:,} private."
            if any(copies)
            else "No item has a copy or near-copy outside its own group."
        )
        checks = [] if self.pool.paired else [Check("copies", True, sum(copies), detail)]
        if self.seal is not None:
            checks.append(seal_check(self.seal.stamp))
        return checks

    def summary(self, side: int, tested: int, truncated: int) -> SetSummary:
        items, left_out = self.pool.sets[side], self.pool.left_out[side]
        return SetSummary(
            source=items.source,
            fingerprint=items.fingerprint,
            items=self.pool.usable[side],
            tested=tested,
            truncated=truncated,
            skipped=dict(Counter(one.reason for one in left_out)),
            skipped_items=[f"{one.where}: {one.reason}" for one in left_out[:_LISTED]],
        )


def seal_check(stamp: Timestamp | None) -> Check:
    dated = (
        "It holds no timestamp, so ask for proof of its date."
        if stamp is None
        else f"It was dated {stamp.date} by an authority that names itself {stamp.authority!r}."
    )
    detail = (
        "Both sets and the split match the seal. An owner could draw again until a model is "
        "accused, so a seal counts only if a third party dated it before the model was made. "
        + dated
    )
    return Check("seal", True, None, detail)


def open_case(sources: Sources, settings: Settings) -> Case:
    """Read and pool both sets."""
    seal, pairs, family = None, None, None
    if sources.sealed is None:
        settings = settings.completed({})
        reading = {"column": sources.column, "group": sources.group, "stratify": sources.stratify}
        published, private = (
            read_items(data, name=name, table=sources.table, most_decoded=MOST_DECODED, **reading)
            for name, data in zip(SIDES, (sources.published, sources.private), strict=True)
        )
    else:
        sealed = open_seal(sources.sealed)
        alpha = min(max(sealed.alpha, LEAST_ALPHA), MOST_ALPHA)
        plan = {"seed": sealed.seed, "alpha": alpha, **sealed.plan}
        version, settings = plan.pop("method_version", None), settings.completed(plan)
        stamp = None if sealed.token is None else read_token(sealed.token, sealed.digest)
        seal = Seal(sealed.digest, Settings().completed(plan), version, sealed.token, stamp)
        published, private = sealed.published, sealed.private
        pairs, family = sealed.pairs, sealed.family
    _require_matching(settings, family)
    settings = replace(settings, seed=int(settings.seed), alpha=float(settings.alpha))
    settings = replace(settings, max_queries=settings.max_queries and int(settings.max_queries))
    pool = pool_sets(published, private, settings.seed, pairs)
    _require_enough(pool)
    notes = [*published.notes, *private.notes, *_unequal_losses(pool)]
    return Case(pool, sources, settings, seal, list(dict.fromkeys(notes)), family)


def _require_matching(settings: Settings, family: Family | None) -> None:
    """Marked images differ from their originals for any model, so no test of items is valid."""
    if family is None and settings.method == "ctrl":
        raise UsageError("--method ctrl needs --sealed with the output of `mark --scheme ctrl`.")
    if family is not None and (settings.method != "ctrl" or settings.reference):
        raise UsageError(
            "This seal holds a CTRL trigger, which only its own test can judge. Leave out "
            "--method and --reference."
        )


def _require_enough(pool: Pool) -> None:
    counts = map(len, pool.sides)
    for name, items, left_out, count in zip(SIDES, pool.sets, pool.left_out, counts, strict=True):
        if count < FEWEST:
            lost = Counter(one.reason for one in left_out)
            why = "".join(f" {n:,} left out: {reason}." for reason, n in lost.most_common())
            raise InputError(
                f"The {name} set ({items.source}) is too small: it has {count} usable "
                f"{'items' if items.groups is None else 'groups'}, and a test needs at least "
                f"{FEWEST}.{why} Give more data; hundreds a side are far better."
            )


def _unequal_losses(pool: Pool) -> list[str]:
    lost = zip(pool.left_out, pool.usable, strict=True)
    ours, theirs = (len(out) / (len(out) + usable) for out, usable in lost)
    note = (
        f"The sets lost unequal shares of their items: {ours:.0%} of the published and "
        f"{theirs:.0%} of the private. Check that both were collected and stored alike."
    )
    return [note] if abs(ours - theirs) > _UNEQUAL_LOSS else []
