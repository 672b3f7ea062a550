"""What a result's own folder can show: that its plan and figures follow from its options."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from trainedon.audits import ctrl
from trainedon.audits.case import SIDES, seal_check
from trainedon.audits.choices import notes_on
from trainedon.audits.evidence import COVARIATE, REFERENCE, ROUGH, SCORE, columns
from trainedon.audits.health import needed, with_health
from trainedon.audits.opening import reference_method
from trainedon.audits.settings import Settings
from trainedon.audits.verdict import MARGIN, UNFINISHED, Finding, judge
from trainedon.methods import METHODS, choose_access, new_method
from trainedon.methods.base import Method
from trainedon.models.encoder import Access, Encoder, ModelOptions, Query
from trainedon.models.suspect import Suspect
from trainedon.protect.timestamp import Timestamp, read_token
from trainedon.results.verify import WORDING, Rules, VerifyResult
from trainedon.stats.looks import look_sizes, look_weights

_SENTENCES = ("reason", "stopped", "detail")
_SETTINGS = """column group stratify encoding delimiter skip_rows output_kind max_length family
    precision preprocessing"""
_COVARIATES = {
    "text": "difficulty, tokens, tokens a word, surprise from one side, rarity, "
    "help from repeats, word length",
    "image": "difficulty, distance from grey, overall contrast, saturation, horizontal edges, "
    "vertical edges, mean red, mean green, mean blue, flat colour, likeness to the whole, "
    "contrast, error in pixels",
}


class Absent(Encoder):
    """Stands for a model that is not at hand, so that its audit can be planned."""

    def __init__(self, access: Access, served: bool = False, spent: int = 0) -> None:
        self.offers, self.host, self._spent = (access,), "a server" if served else None, spent

    def run(self, queries: Sequence[Query], output: Access) -> list[np.ndarray]:
        raise ValueError("Only the model itself can answer.")

    def extra_queries(self) -> int:
        return self._spent


def settings_of(result: VerifyResult) -> Settings:
    names = ("access", "min_effect", "max_queries", "clean_reference")
    given = {name: result.settings[name] for name in names}
    given |= {"knobs": result.settings["set"], "reference": result.reference is not None}
    return Settings(result.alpha, result.seed, result.method, **given, send_anyway=True)


def method_of(result: VerifyResult, served: bool = False, spent: int = 0) -> Method:
    settings, model = settings_of(result), Absent(result.access, served, spent)  # type: ignore[arg-type]
    access = choose_access(model, settings.method, settings.access)
    suspect = Suspect(model, ModelOptions(result.kind), access)
    return new_method(settings.method, suspect, settings.method_knobs, settings.seed)


def references_of(result: VerifyResult, method: Method) -> list[Method | None]:
    """The reference's method at each access that gives the recorded columns."""
    if result.reference is None:
        return [None]
    options, settings = ModelOptions(result.kind), settings_of(result)
    suspects = (Suspect(Absent(level), options, level) for level in METHODS[result.method])
    methods = (reference_method(theirs, method, settings) for theirs in suspects)
    recorded = columns(result.scores, REFERENCE)
    return [one for one in methods if [REFERENCE + name for name in one.names] == recorded]


def timestamp(result: VerifyResult) -> Timestamp | None:
    if result.timestamp is None:
        return None
    return read_token(base64.b64decode(result.timestamp), result.seal or "")


def judged(result: VerifyResult, rules: Rules) -> Finding:
    """The finding that `rules` draw from the recorded scores."""
    table, looks = result.scores, enumerate(result.looks, start=1)
    tables = [(table[table["look"] <= number], look.queries) for number, look in looks]
    finding = (ctrl.rank if result.method == "ctrl" else judge)(rules, tables)
    if finding.verdict != "no-evidence" or result.format == 1:
        return finding
    if result.health is None:
        raise ValueError("A no needs the health check.")
    return with_health(finding, result.health, needed(result.kind, result.access))


def changes(result: VerifyResult) -> Iterator[str]:
    """What the record says that its options, its scores and its format's rules do not."""
    method, plan, worded = method_of(result), result.plan, result.wording == WORDING
    rules = _rules(result, method)
    yield from (
        f"the plan's {name}"
        for name in vars(rules)
        if not same(vars(rules)[name], vars(plan)[name])
    )
    yield from (name for name, holds in _conditions(result, method).items() if not holds)
    finding = judged(result, rules)
    pairs = {
        one.name: (getattr(finding, one.name), getattr(result, one.name)) for one in fields(finding)
    }
    pairs["checks"] = finding.checks, result.checks[: len(finding.checks)]
    pairs["two_sided"] = method.two_sided, result.two_sided
    pairs["where it stopped"] = finding.stopped == UNFINISHED, False
    del pairs["scores"]
    for name in ("score", "adjusted"):
        pairs[f"the {name} column"] = finding.scores[name].tolist(), result.scores[name].tolist()
    stamp, others = (
        timestamp(result),
        {one.name: one for one in result.checks[len(finding.checks) :]},
    )
    pairs["seal_date"] = stamp.date if stamp else None, result.seal_date
    pairs["the seal's check"] = result.seal and seal_check(stamp), others.pop("seal", None)
    if worded:
        pairs["the notes on options"] = notes_on(plan.choices), result.notes[: len(plan.choices)]
    pairs["other checks"] = sorted(others.keys() - {"copies", "probe"}), []
    yield from (
        name for name, pair in pairs.items() if not same({name: pair[0]}, {name: pair[1]}, worded)
    )


def _rules(result: VerifyResult, method: Method) -> Rules:
    """What is left as recorded takes the data or the model to derive."""
    plan, settings = result.plan, settings_of(result)
    if result.seal is None:
        declared = result.settings.get("random_split", plan.claim != "observational")
        claim = "declared" if declared else "observational"
    elif result.format == 1:
        claim = "sealed" if plan.claim == "sealed" else "declared"
    else:
        claim = "declared" if any(one.effect == "changed" for one in plan.choices) else "sealed"
    return replace(
        plan,
        alpha=result.alpha,
        seed=result.seed,
        weights=look_weights(len(plan.sizes)),
        two_sided=method.two_sided,
        min_effect=float(settings.min_effect),
        margin=MARGIN,
        claim=claim,  # type: ignore[arg-type]
        clean_reference=settings.clean_reference and settings.reference,
    )


def _conditions(result: VerifyResult, method: Method) -> dict[str, bool]:
    plan, table, current = result.plan, result.scores, result.format > 1
    ordered = plan.controls is not None and plan.controls.order is not None
    later = (result.date, result.health, result.timestamp, result.wording, plan.choices, ordered)
    conditions = {
        "the format": (result.date is not None and 1 <= result.wording <= WORDING)
        if current
        else not any(later) and not (plan.controls and plan.controls.unseen),
        "the settings": result.settings.keys() >= set(_SETTINGS.split())
        and isinstance(result.settings["preprocessing"], dict),
        "the controls": plan.controls is None and result.seal is not None
        if plan.paired
        else plan.controls is not None and ordered == (current and result.kind == "text"),
        "the looks of the rows": set(table["look"]) == set(range(1, len(result.looks) + 1)),
    }
    if result.method == "ctrl":
        return conditions | {"the plan's sizes": plan.sizes == [(1, ctrl.decoys_for(result.alpha))]}
    rough = current and result.kind == "text" and plan.claim == "observational"
    expected = [SCORE + name for name in method.names]
    expected += [COVARIATE + name for name in _COVARIATES[result.kind].split(", ")]
    expected += columns(table, REFERENCE) * (result.reference is not None)
    expected += [ROUGH + name for name in method.names] * rough
    last, tested = plan.sizes[-1], table["set"].value_counts()
    shapes = [look_sizes(*last, sum(last), mixed=mixed) for mixed in (False, True)]
    taken = zip(result.looks, plan.sizes, strict=False)
    return conditions | {
        "the columns": [name for name in table if ":" in name] == expected
        and bool(references_of(result, method)),
        "the plan's sizes": plan.sizes in (shapes if result.method == "auto" else [[last]]),
        "the looks' sizes": all(one.published <= a and one.private <= b for one, (a, b) in taken),
        "the items tested": tested.to_dict() == {name: result.sets[name].tested for name in SIDES},
    }


def same(ours: Any, theirs: Any, worded: bool = True) -> bool:
    """Equal, but for rounding, and for sentences unless they are `worded` by this release."""
    ours, theirs = to_jsonable_python(ours), to_jsonable_python(theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = (key for key in ours if worded or key not in _SENTENCES)
        return all(same(ours[key], theirs.get(key), worded) for key in keys)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(
            same(*pair, worded) for pair in zip(ours, theirs, strict=True)
        )
    if isinstance(ours, float) and isinstance(theirs, float):
        return abs(ours - theirs) <= 1e-9 + 1e-6 * abs(ours)
    return bool(ours == theirs)
