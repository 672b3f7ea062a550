"""From a method's scores to p-values, statuses, and the accuracy to expect."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from trainedon.audits.origins_checks import run_checks, unconfirmed
from trainedon.audits.origins_rows import Origins
from trainedon.results.common import Check
from trainedon.results.origins import Expectation
from trainedon.shadows.likeness import LIKENESS
from trainedon.shadows.references import Audit, Reference, Scores
from trainedon.stats import ranks

_WEAK = 0.2  # an audit that expects to decide a smaller share of origins says so
_LOWEST = 0.1  # absent origins score as proxy origins do, so scoring below these proves no more


@dataclass(frozen=True)
class Decision:
    table: pd.DataFrame
    expected: Expectation
    checks: list[Check]
    withheld: Check | None  # the failed check that explains most
    weak: bool  # whether it would decide little even if every check passed


def decide(
    audit: Audit,
    data: Origins,
    scores: Scores,
    references: list[Reference],
    alpha: float,
    onward: bool,
    rng: np.random.Generator,
) -> Decision:
    queried, null = scores.target[~data.proxy], scores.target[data.proxy]
    p_present = ranks.rank_p_values(queried, null)
    found = queried[ranks.discoveries(p_present, alpha)]
    present = ranks.transfer(
        scores.members, scores.strangers, null, found, _dilution(audit, references)
    )
    # The rehearsal is the best guess of how far present origins lead. But `missing` takes it on
    # trust only at the right training size, and only for as few rows as an origin may have given.
    known = audit.learner.training_rows and not data.repeats_kept
    trusted = np.array([1 / audit.plan.surplus if known else 0, 1])
    sure, likely = ranks.supported_leads(queried, null, present, trusted)
    lead, raised = present.mean() - null.mean(), np.maximum(queried, np.quantile(null, _LOWEST))
    p_missing, rehearsed = (
        ranks.rank_p_values(-raised, (1 - share) * lead - present) for share in (sure, 1)
    )
    present = present - (1 - likely) * lead

    checks, learnt = run_checks(audit, references, scores.target, onward)
    unlike = next((c for c in checks if c.name == LIKENESS and not c.passed), None)
    calls = [ranks.discoveries(p, alpha).any() for p in (p_missing, rehearsed)]
    if sure <= trusted[0] and calls == [False, True] and not unlike:
        checks.append(unconfirmed(audit, data.repeats_kept))
    failed = [check for check in checks if not check.passed]
    p_missing[learnt | bool(failed)] = 1
    if unlike:
        p_present[:] = 1
    table = pd.DataFrame(
        {
            "origin": data.names[~data.proxy],
            "status": ranks.statuses(p_present, p_missing, alpha),
            "score": queried,
            "p_present": p_present,
            "p_missing": p_missing,
            "rows": np.bincount(audit.scored.origin)[~data.proxy],
        }
    ).sort_values("score", kind="stable")
    if data.too_small:
        small = pd.DataFrame(data.too_small.items(), columns=["origin", "rows"])
        table = pd.concat([table, small.assign(status="too few rows")])
    threshold = float(np.median(present) + np.median(null)) / 2
    decided = partial(ranks.share_decided, present, null, len(queried), alpha, rng)
    at_best = decided()
    expected = Expectation(
        auc=ranks.auc(present, null),
        accuracy=ranks.balanced_accuracy(present, null, threshold),
        threshold=threshold,
        decided=0.0 if unlike else decided(missing=False) if failed else at_best,
    )
    table = table.astype({"origin": str, "status": str}).reset_index(drop=True)
    return Decision(table, expected, checks, unlike or next(iter(failed), None), at_best < _WEAK)


def _dilution(audit: Audit, references: list[Reference]) -> float:
    """One origin sways a model less, the more other rows it was trained on."""
    if not references or not audit.learner.training_rows:
        return 1.0
    trainable = audit.rows.origin[audit.plan.trained]
    size = np.mean([reference.members[trainable].sum() for reference in references])
    return min(float(size) / audit.learner.training_rows, 1.0)


def summarise(decision: Decision, min_rows: int) -> str:
    """The finding in plain sentences."""
    counts = decision.table.status.value_counts()
    parts = [f"{counts.get(status, 0):,} {status}" for status in ("missing", "present", "unsure")]
    if small := counts.get("too few rows", 0):
        parts.append(f"{small:,} with too few rows (the minimum is {min_rows})")
    summary = f"Of {len(decision.table):,} origins: {', '.join(parts)}."
    if decision.weak and counts.get("unsure", 0) > counts.sum() / 2:
        summary += (
            " This audit is weak: one origin changes this model too little to tell. "
            "An unsure origin may be present or missing."
        )
    return f"{summary} {decision.withheld.detail}" if decision.withheld else summary
