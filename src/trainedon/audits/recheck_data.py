"""What the sets add to a recheck: the design, the controls, and which items each look takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace

import pandas as pd

from trainedon.audits import ctrl
from trainedon.audits.case import SIDES, Case, Sources, open_case
from trainedon.audits.choices import as_sealed, plan_choices, untried_choices
from trainedon.audits.differences import control
from trainedon.audits.plan import Plan, make_plan
from trainedon.audits.recheck_record import judged, method_of, references_of, same, settings_of
from trainedon.audits.scoring import labels_of
from trainedon.audits.settings import model_options
from trainedon.audits.verdict import difference
from trainedon.data import TableOptions
from trainedon.errors import InputError
from trainedon.models.encoder import ModelOptions
from trainedon.results.verify import Controls, VerifyResult

_MOST_SPENT = 128  # queries that opening a model can take, which a tight plan must leave out
_ROUNDING = 0.01  # of the controls' figures, on other hardware


def reopen(result: VerifyResult, given: Sources) -> Case:
    """The case again, with the recorded options and the rules of the recorded format."""
    recorded = result.settings
    if given.sealed is None:
        table = TableOptions(*(recorded[field.name] for field in fields(TableOptions)))
        reading = {name: recorded[name] for name in ("column", "group", "stratify")}
        given = replace(given, table=table, random_split=result.plan.claim == "declared", **reading)
    return replace(open_case(given, settings_of(result)), format=result.format)


def recorded_options(result: VerifyResult, case: Case, **given: object) -> ModelOptions:
    recorded = {name: result.settings[name] for name in ("output_kind", "max_length", "family")}
    return as_sealed(case, model_options(result.kind, case.settings.knobs, **recorded, **given))


def changes(result: VerifyResult, case: Case, unchecked: list[str]) -> list[str]:
    found = [
        f"the {name} set"
        for side, name in enumerate(SIDES)
        if (case.pool.sets[side].fingerprint, case.pool.usable[side])
        != (result.sets[name].fingerprint, result.sets[name].items)
    ]
    if case.digest != result.seal or not _follows_seal(result, case):
        found.append("the seal or the plan that it fixed")
    if (case.pool.paired, case.pool.kind) != (result.plan.paired, result.kind):
        found.append("the kind of items")
    return found or [*_other_controls(result, case, unchecked), *_other_rows(result, case)]


def _follows_seal(result: VerifyResult, case: Case) -> bool:
    if case.seal is None:
        return True
    planned, recorded = plan_choices(case), result.plan.choices
    untried = untried_choices(case, recorded_options(result, case))
    if result.format == 1:  # which no release writes for a seal that names its method's version
        departs = any(one.effect == "changed" for one in planned + untried)
        return case.seal.method_version is None and not (departs and result.plan.claim == "sealed")
    tried = {one.option for one in recorded[len(planned) :]}
    return recorded[: len(planned)] == planned and tried >= {one.option for one in untried}


def _other_controls(result: VerifyResult, case: Case, unchecked: list[str]) -> Iterator[str]:
    """A control's p-value can vary with NumPy's shuffles, but what it decides must not."""
    ours, recorded, claim = case.controlled[1], result.plan.controls, result.plan.claim
    if ours is None or recorded is None:
        return
    if recorded.unseen and difference(ours, claim) and case.seal is None:
        unchecked.append(
            "That what differs between the sets does not reach the model, unless --model is given."
        )
        return
    again = judged(result, replace(result.plan, controls=ours))
    decided = [(one.verdict, one.design, one.p_value, len(one.looks)) for one in (again, result)]
    moved = (abs(a - b) for a, b in zip(_figures(ours), _figures(recorded), strict=True))
    if not same(decided[0], decided[1]) or max(moved) > _ROUNDING or recorded.unseen:
        yield "the controls"
    outdated = result.format == 1 and result.verdict != "inconclusive"
    if outdated and (today := difference(control(case.pool, result.seed)[1], claim)):
        unchecked.append(f"A new run could be inconclusive. {today}")


def _figures(controls: Controls) -> list[float]:
    order = [controls.order.displaced, controls.order.spoilt] if controls.order else []
    return [controls.reference_gap, controls.reference_error, *order]


def plan_of(result: VerifyResult, case: Case, served: bool | None = None) -> Plan | None:
    """The plan that gives the recorded looks, for some model of the recorded kind."""
    for remote in (False, True) if served is None else (served,):
        for number in range(len(references_of(result, method_of(result)))):
            for plan in _plans(result, case, remote, number):
                if plan.sizes == result.plan.sizes and _fits(result, case, plan):
                    return plan
    return None


def _plans(result: VerifyResult, case: Case, served: bool, reference: int) -> Iterator[Plan]:
    def planned(spent: int) -> Plan | None:
        method = method_of(result, served, spent)
        try:
            return make_plan(case, method, references_of(result, method)[reference])
        except InputError:
            return None

    first, last = planned(0), planned(_MOST_SPENT)
    if first is not None:
        yield first
        if last is None or (last.sizes, len(last.fitted)) != (first.sizes, len(first.fitted)):
            yield from filter(None, map(planned, range(1, _MOST_SPENT + 1)))


def _fits(result: VerifyResult, case: Case, plan: Plan) -> bool:
    """Only a tokenizer can leave out planned items, and only the model can confirm that."""
    looks = enumerate(plan.added[: len(result.looks)], start=1)
    planned = pd.concat([labels_of(case, entries, look) for look, entries in looks])
    ours, recorded = _counted(planned), _counted(result.scores[list(planned)])
    return recorded <= ours if result.kind == "text" else recorded == ours


def _other_rows(result: VerifyResult, case: Case) -> Iterator[str]:
    if case.family is not None:
        triggers = ctrl.trigger_rows(case.family, ctrl.decoys_for(result.alpha))
        if _counted(triggers) != _counted(result.scores[list(triggers)]):
            yield "the triggers"
    elif plan_of(result, case) is None:
        yield "the looks, or the items that they take"


def _counted(table: pd.DataFrame) -> Counter[tuple[object, ...]]:
    return Counter(table.itertuples(index=False, name=None))
