"""What the statuses rest on. Any failed check withholds `missing`; `likeness` withholds both."""

from __future__ import annotations

import numpy as np
from scipy.stats import betabinom

from trainedon.results.common import Check
from trainedon.shadows import quality
from trainedon.shadows.likeness import likeness
from trainedon.shadows.references import Audit, Reference

_LEVEL = 0.002


def run_checks(
    audit: Audit, references: list[Reference], scores: np.ndarray, onward: bool
) -> tuple[list[Check], np.ndarray]:
    """The checks, and which queried origins the target fits too well to be missing."""
    proxy = audit.plan.proxy
    if not references:
        return [], np.zeros((~proxy).sum(), dtype=bool)
    unseen = [audit.fresh & ~reference.members[audit.scored.origin] for reference in references]
    outputs = [reference.outputs for reference in references]
    task, labels = audit.learner.task, audit.scored.labels
    resemblance = quality.resemblance(task, audit.target, outputs, unseen, labels)

    errors = np.ma.masked_array(
        [_errors(audit, output) for output in outputs], [r.members for r in references]
    )
    hardness = (errors - errors.mean(1, keepdims=True)).mean(0).filled(0)
    gain = hardness - _errors(audit, audit.target)
    learnt = gain[~proxy] > gain[proxy].max()
    odd = learnt & (scores[~proxy] < np.quantile(scores[proxy], 0.75))
    checks = [resemblance, alike := likeness(audit, hardness, in_doubt=not resemblance.passed)]
    if alike.passed:
        checks += _overlooked(int(odd.sum()), len(odd), int(proxy.sum()))
    if onward:
        detail = (
            "Shadows trained onward from the target saw their origins last, and remember them "
            "better than it does its own. So no origin is called missing, and the accuracy to "
            "expect is too high."
        )
        checks.append(Check("rehearsal", False, None, detail))
    return checks, learnt


def _errors(audit: Audit, outputs: np.ndarray) -> np.ndarray:
    """(G,) a model's mean error on each origin."""
    rows = audit.scored
    errors = quality.row_errors(audit.learner.task, outputs, rows.labels)
    return np.bincount(rows.origin, errors) / np.bincount(rows.origin)


def _overlooked(odd: int, queried: int, proxies: int) -> list[Check]:
    """Scores are made for fresh rows, and can turn upside down on rows that were trained on."""
    p_value = float(betabinom.sf(odd - 1, queried, 1, proxies))
    detail = (
        f"The model fits {odd:,} queried origins better than any proxy origin, yet they score "
        "low, as happens when their rows were trained on. So no origin is called missing, and the "
        "scores may mislead. Query rows that the model was not trained on, with --method auto."
    )
    return [Check("scores", False, p_value, detail)] if p_value <= _LEVEL else []


def unconfirmed(audit: Audit, repeats_kept: bool) -> Check:
    """Only the rehearsal says that a present origin would show, and it may be too easy."""
    cure = "Add ten or so origins to the query that it surely was trained on"
    if not audit.learner.training_rows:
        cause = "it does not record the size of its training set"
        cure = f"{cure}, or give that size with --set training_rows=N"
    elif repeats_kept:
        cause = "rows repeat, which makes origins easy for the references"
    else:
        cause = "an origin may have given it fewer rows than it gave a reference"
    detail = (
        "No origin is called missing, since nothing confirms that a present one would stand out "
        f"on this model: {cause}, and too few queried origins stand out. {cure}."
    )
    return Check("strength", False, None, detail)
