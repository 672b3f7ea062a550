"""What the model adds to a recheck: the audit is run again, every look of it, with no cache."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trainedon.audits.audit import Audit, open_audit
from trainedon.audits.case import Case
from trainedon.audits.recheck_data import plan_of, recorded_options
from trainedon.audits.recheck_record import same
from trainedon.audits.verify import Consent, require_consent
from trainedon.models.encoder import ModelOptions
from trainedon.models.image import ImagePreparer
from trainedon.report.words import probability
from trainedon.results.defaults import MOST_ALPHA
from trainedon.results.verify import VerifyResult

# How far a score may move, as a share of the scores' spread: in float32 on any hardware, and
# under bfloat16 or a server's noise. In the second case the p-value may move by a factor.
_EXACT, _ROUGH, _FACTOR = 0.01, 0.1, 2.0
_LABELS = ["look", "unit", "id", "set"]


def options_of(result: VerifyResult, case: Case, **given: Any) -> ModelOptions:
    options = recorded_options(result, case, **given)
    if options.precision == "auto" and result.settings["precision"] == "float32" and not case.seal:
        options = replace(options, precision="float32")
    if result.format == 1:  # which left these to the auditor, and whose defaults differed
        used = result.settings["preprocessing"]
        if result.kind == "text":
            options = replace(options, max_length=used["max_length"])
        elif options.processor is None:
            framing: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in used.items()}
            options = replace(options, processor=ImagePreparer(**framing))
    return options


def rerun(
    result: VerifyResult,
    case: Case,
    model: Any,
    reference: Any,
    options: ModelOptions,
    yes: Consent,
) -> tuple[list[str], str]:
    """What differs from the record, and what to say if nothing does."""
    with open_audit(case, model, reference, options, None) as audit:
        if found := list(_other_setup(result, audit)):
            return found, ""
        served = audit.method.suspect.encoder.host is not None
        if case.family is None and (served or audit.claim != "sealed" or result.format == 1):
            # What opening the model cost, and so a tight plan, can depend on the hardware.
            audit = replace(audit, plan=plan_of(result, case, served) or audit.plan)
        require_consent(audit.preview(), yes)
        if result.reference is not None and reference is None:
            return _without_reference(result, audit)
        fresh = audit.run(time.perf_counter())

    precisions = {one.settings["precision"] for one in (fresh, result)}
    exact = precisions == {"float32"} and not served and audit.method.suspect.jitter < 1e-4
    looks = (
        max(len(fresh.looks), len(result.looks))
        if exact
        else min(len(fresh.looks), len(result.looks))
    )
    found = _other_looks(fresh, result, looks, _EXACT if exact else _ROUGH)
    outcome = f"{fresh.verdict} ({fresh.design}) with p = {probability(fresh.p_value)}"
    factor = max(fresh.p_value / result.p_value, result.p_value / fresh.p_value)
    if (fresh.verdict, fresh.design, fresh.plan.sizes) != (
        result.verdict,
        result.design,
        result.plan.sizes,
    ) or factor > (1 + 1e-9 if exact else _FACTOR):
        found.append(f"the outcome, which is {outcome}")
    if result.format > 1 and not same(fresh.settings["knobs"], result.settings["knobs"]):
        found.append("the method's settings")
    if not _near(fresh.paper_p_value, result.paper_p_value):
        found.append("the paper's p-value")
    return found, f"Run again, all {len(fresh.scores):,} scores match, and it gives {outcome}."


def _other_setup(result: VerifyResult, audit: Audit) -> Iterator[str]:
    suspect, reference = audit.method.suspect, audit.reference
    if suspect.encoder.fingerprint != result.model.fingerprint:
        yield "the model's fingerprint"
    if (
        reference
        and result.reference
        and reference.suspect.encoder.fingerprint != result.reference.fingerprint
    ):
        yield "the reference's fingerprint"
    if suspect.access != result.access:
        yield f"the access, which is {suspect.access}"
    if result.format > 1:
        if not same(suspect.encoder.preparer.settings, result.settings["preprocessing"]):
            yield "how items are prepared (if the audit had a --processor, give it)"
        if audit.claim != result.plan.claim:
            yield f"the design, which these options make {audit.claim}"
        if audit.claim == "sealed" and suspect.encoder.precision != result.settings["precision"]:
            yield "the precision"


def _without_reference(result: VerifyResult, audit: Audit) -> tuple[list[str], str]:
    """Made-up scores of a reference can give any verdict, so the suspect's own must give it too."""
    alpha = min(2 * result.alpha, MOST_ALPHA) if result.verdict == "trained-on" else result.alpha
    case = replace(audit.case, settings=replace(audit.case.settings, alpha=alpha))
    alone = replace(audit, case=case).run(time.perf_counter())
    found = _other_looks(alone, result, min(len(alone.looks), len(result.looks)), _ROUGH)
    outcome = f"{alone.verdict} with p = {probability(alone.p_value)}"
    if found or result.verdict not in (alone.verdict, "inconclusive"):
        found.append(f"the outcome, which without the reference is {outcome} (give --reference)")
    return found, f"Run again without the reference, its scores match, and it gives {outcome}."


def _other_looks(fresh: VerifyResult, stored: VerifyResult, looks: int, share: float) -> list[str]:
    ours, theirs = (one.scores[one.scores["look"] <= looks] for one in (fresh, stored))
    return list(_other_scores(ours, theirs, share))


def _other_scores(fresh: pd.DataFrame, stored: pd.DataFrame, share: float) -> Iterator[str]:
    fresh, stored = (one.sort_values(_LABELS, ignore_index=True) for one in (fresh, stored))
    if not np.array_equal(fresh[_LABELS], stored[_LABELS]):
        yield "the items that were scored"
        return
    for name in (name for name in fresh if ":" in name):
        ours, theirs = fresh[name].to_numpy(dtype=float), stored[name].to_numpy(dtype=float)
        allowed = share * np.nanstd(ours) + 1e-6
        if not np.allclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True):
            yield f"the column {name}"


def _near(ours: float | None, theirs: float | None) -> bool:
    """The paper's p-values span hundreds of powers of ten, and its redraws may use bfloat16."""
    if ours is None or theirs is None:
        return ours == theirs
    powers = [math.log10(max(one, 1e-300)) for one in (ours, theirs)]
    return math.isclose(*powers, rel_tol=0.2, abs_tol=0.3)
