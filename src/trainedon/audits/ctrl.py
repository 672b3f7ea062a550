"""The audit of a `ctrl` seal. It compares triggers, where every other audit compares items.

The published trigger and the decoys are independent draws from one family, and all are tried on
the same unmarked images. To a model that does not depend on which one was published, each is as
likely to come first, so the published one's rank is an exact p-value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trainedon import progress
from trainedon.audits import health
from trainedon.audits.audit import Audit
from trainedon.audits.case import SIDES, Case
from trainedon.audits.evidence import SCORE
from trainedon.audits.plan import Plan, reserve, spare
from trainedon.audits.verdict import Finding, dating
from trainedon.data.triggers import Family
from trainedon.errors import InputError, ModelError
from trainedon.methods.base import Items, Method, PaperTest
from trainedon.methods.ctrl import Ctrl
from trainedon.models import probe
from trainedon.models.encoder import ModelOptions
from trainedon.models.masks import keyed_rng
from trainedon.report.words import probability
from trainedon.results.verify import Choice, Health, Look, Rules, SetSummary, Verdict
from trainedon.stats.looks import POWER
from trainedon.stats.ranks import rank_p_values

_COLUMN = SCORE + "reaction"
_PROBES = 4  # twice at the start, then after the triggers and after the paper's test


def decoys_for(alpha: float) -> int:
    return math.ceil(10 / alpha - 1e-9)


def trigger_rows(family: Family, decoys: int) -> pd.DataFrame:
    """The labels of the table of scores. The decoys are its private set."""
    numbers = np.arange(1 + decoys)
    names = [family.name(number) for number in range(1 + decoys)]
    return pd.DataFrame({"id": names, "set": np.where(numbers == 0, *SIDES), "unit": numbers})


@dataclass(frozen=True, eq=False)
class TriggerAudit(Audit):
    family: Family
    tried_on: Items  # originals of marked images
    compared: int  # pairs of a marked image and its original, for the paper's test

    def item_ids(self) -> np.ndarray:
        ids = self.case.pool.ids
        return np.concatenate([np.array(self.tried_on.ids, ids.dtype), ids[self._pairs()]])

    def _pairs(self) -> np.ndarray:
        return self.case.pool.entries(self.case.pool.sides[0][: self.compared])

    def tables(self) -> Iterator[pd.DataFrame]:
        method, rows = self.method, []
        method.suspect.start()
        with progress.task("Trying the triggers", len(self.tried_on)) as advance:
            for chunk in method.chunks(self.tried_on):
                rows.append(method.score(chunk))
                advance(len(chunk))
        method.suspect.check()
        scores = np.concatenate(rows).mean(axis=0)
        if np.ptp(scores) < 1e-9:
            raise ModelError(
                f"{method.suspect.encoder.name} gives the same output with any trigger, so there "
                "is no verdict. Check that its weights are loaded and that it sees colour."
            )
        yield trigger_rows(self.family, len(scores) - 1).assign(look=1, **{_COLUMN: scores})

    def _judge(self, rules: Rules, tables: Iterable[tuple[pd.DataFrame, int]]) -> Finding:
        return rank(rules, tables)

    def _paper_test(self, scores: pd.DataFrame) -> PaperTest | None:
        pool, entries = self.case.pool, self._pairs()
        sides = [entries[pool.published[entries] == side] for side in (True, False)]
        unscored = [(self.case.items(side), np.empty((len(side), 0))) for side in sides]
        paper = self.method.paper_test(self.tried_on, unscored)
        self.method.suspect.check()
        return paper

    def _health(self, scores: pd.DataFrame) -> Health:
        entries = self._pairs()
        originals = self.case.items(entries[~self.case.pool.published[entries]][: health.ITEMS])
        return health.measure_health(self.method, originals, pd.DataFrame(), self._spare())

    def _sets(self, scores: pd.DataFrame) -> dict[str, SetSummary]:
        return {name: self.case.summary(side, self.compared, 0) for side, name in enumerate(SIDES)}


def plan_triggers(
    case: Case, options: ModelOptions, method: Method, family: Family, choices: list[Choice]
) -> TriggerAudit:
    assert isinstance(method, Ctrl)  # `open_case` allows such a seal no other
    decoys, originals = decoys_for(case.settings.alpha), case.pool.sets[1]
    compared = min(max(method.knobs.compared, 3), len(case.pool.sides[0]))
    fixed = method.suspect.queries + _PROBES * probe.QUERIES + 2 * compared
    limit, each = case.settings.max_queries or method.default_budget, 2 + decoys
    reserved = reserve(case, limit) * (case.format > 1)
    wanted = min(method.knobs.images, len(originals))
    count = min(wanted, (limit - fixed - reserved) // each)
    if count < 1:
        raise InputError(
            f"--alpha {case.settings.alpha:g} needs {decoys:,} decoys. Raise --max-queries (now "
            f"{limit:,}); {fixed + each + reserve(case, None):,} is enough, and "
            f"{fixed + wanted * each + reserve(case, None):,} is far better."
        )
    method.aim(family, 1 + decoys)
    # The pool's order depends on the marked images, and so on the trigger. This one does not.
    rows = keyed_rng(case.settings.seed, "images").permutation(np.argsort(originals.ids))[:count]
    ids = originals.ids[rows].astype(str).tolist()
    images = Items(ids, ids, lambda some: originals.load(rows[list(some)].tolist()))
    note = f"The published trigger and {decoys:,} decoys are each tried on {count} unmarked images."
    nothing = np.empty(0, dtype=int)
    cost = fixed + count * each
    plan = Plan(
        nothing, [], [(1, decoys)], [cost], count < wanted, (note,), spare(case, limit, cost)
    )
    return TriggerAudit(case, options, method, None, plan, choices, family, images, compared)


def rank(rules: Rules, tables: Iterable[tuple[pd.DataFrame, int]]) -> Finding:
    """The verdict from the triggers' scores. `verify` and `recheck` both come through here."""
    ((table, queries),) = tables
    scores, published = table[_COLUMN].to_numpy(), (table["set"] == "published").to_numpy()
    (ours,), theirs = scores[published], scores[~published]
    if len(theirs) != decoys_for(rules.alpha) or not np.isfinite(scores).all():
        raise ValueError("The table lacks some of the planned decoys.")
    p_value = float(rank_p_values(-scores[published], -theirs)[0])
    ahead = round(p_value * len(scores)) - 1

    spread = max(theirs.std(), abs(ours - theirs.mean()) / 1e3) or 1.0
    reactions = (theirs.mean() - scores) / spread  # in standard deviations of the decoys'
    effect, null = float(reactions[published][0]), reactions[~published]
    levels = [1 - rules.alpha / 2, rules.alpha / 2, 1 - rules.alpha, 1 - POWER]
    high, low, critical, weak = np.quantile(null, levels).tolist()
    interval = (effect - high, effect - low)

    place = (
        f"{ahead:,} of {len(theirs):,} unpublished decoys moved its outputs as far "
        f"(p = {probability(p_value)})"
    )
    verdict: Verdict = "trained-on" if p_value <= rules.alpha else "no-evidence"
    reasons = {
        "trained-on": f"The model reacts to the published trigger in particular: {place}."
        + dating(rules.claim),
        "no-evidence": f"The model does not single out the published trigger: {place}.",
    }
    return Finding(
        verdict=verdict,
        reason=reasons[verdict],
        p_value=p_value,
        effect=effect,
        effect_interval=interval,
        detectable_effect=critical - weak,
        design=rules.claim,
        checks=[],
        hidden_shift=None,
        score_name=_COLUMN.removeprefix(SCORE),
        stopped="every trigger was tried",
        looks=[Look(1, len(theirs), queries, 1.0, p_value, effect, interval)],
        scores=table.assign(score=scores, adjusted=-reactions),
    )
