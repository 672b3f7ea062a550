"""One suspect against one case: planned first, and run only when the user agrees."""

from __future__ import annotations

import base64
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from trainedon.audits import health
from trainedon.audits.case import SIDES, Case
from trainedon.audits.choices import claim_of, model_choices, notes_on, plan_choices
from trainedon.audits.differences import control, controlled_entries
from trainedon.audits.evidence import SCORE
from trainedon.audits.opening import open_reference, open_suspect
from trainedon.audits.plan import Plan, make_plan
from trainedon.audits.scoring import score_looks
from trainedon.audits.verdict import MARGIN, Finding, difference, judge
from trainedon.data import Content, ItemSet
from trainedon.folders import PathLike
from trainedon.methods import new_method
from trainedon.methods.base import Method, PaperTest
from trainedon.models.cache import Cache
from trainedon.models.encoder import Encoder, ModelOptions, Preparer
from trainedon.models.shown import as_shown
from trainedon.models.suspect import Suspect
from trainedon.results.common import Check, now, versions
from trainedon.results.files import with_checksum
from trainedon.results.verify import (
    WORDING,
    Choice,
    Controls,
    Design,
    Health,
    ModelSummary,
    Preview,
    Rules,
    SetSummary,
    VerifyResult,
)
from trainedon.stats.looks import look_weights


@dataclass(frozen=True, eq=False)
class Audit:
    case: Case
    options: ModelOptions
    method: Method
    reference: Method | None
    plan: Plan
    choices: list[Choice]

    @property
    def claim(self) -> Design:
        return claim_of(self.case, self.choices)

    @cached_property
    def seen(self) -> Case:
        """Sets that differ are taken as the model gets them, if that leaves them alike."""
        case, preparer = self.case, self.method.suspect.encoder.preparer
        if not self._differ_as_given():
            return case
        published, private = (
            replace(
                one,
                load=partial(_load_shown, preparer, one),
                storage=one.storage[[]].reindex(range(len(one))),
            )
            for one in case.pool.sets
        )
        pool = replace(case.pool, sets=(published, private))
        (builtin, found), given = control(pool, case.settings.seed), case.controlled[1]
        if found is None or given is None or difference(found, self.claim):
            return case
        # Masks are drawn over a text's words. An image would be cropped a second time.
        seen = replace(case, pool=pool if pool.kind == "text" else case.pool)
        vars(seen)["controlled"] = builtin, replace(found, unseen=given.differing or ["wording"])
        return seen

    @property
    def controls(self) -> Controls | None:
        return self.seen.controlled[1]

    def _differ_as_given(self) -> bool:
        """A seal's sets differ only by chance, and a second try would add to alpha."""
        case = self.case
        return (
            case.format > 1 and not case.seal and bool(difference(case.controlled[1], self.claim))
        )

    def preview(self) -> Preview:
        encoders = [each.suspect.encoder for each in (self.method, self.reference) if each]
        host = " and ".join(dict.fromkeys(one.host for one in encoders if one.host)) or None
        guarded = host is not None and not self.case.settings.send_anyway
        return Preview(
            model=encoders[0].name,
            host=host,
            method=self.case.settings.method,
            access=self.method.suspect.access,
            design=self.claim,
            items=dict(zip(SIDES, self.case.pool.usable, strict=True)),
            fitted=len(self.plan.fitted),
            looks=[(*size, n) for size, n in zip(self.plan.sizes, self.plan.queries, strict=True)],
            max_queries=self.plan.queries[-1] + self.plan.spare,
            notes=self._notes(),
            ruled_out=difference(self.controls, self.claim) if guarded else None,
        )

    def item_ids(self) -> np.ndarray:
        """Every item that the audit can load, in the order that it would."""
        again = [controlled_entries(self.case.pool)] * self._differ_as_given()
        return self.case.pool.ids[np.concatenate([*again, self.plan.fitted, *self.plan.added])]

    def tables(self) -> Iterator[pd.DataFrame]:
        return score_looks(self.seen, self.plan, self.method, self.reference)

    def run(self, started: float) -> VerifyResult:
        """`started` is the `time.perf_counter()` at which the user's call began."""
        case, suspect, rules = self.case, self.method.suspect, self.rules()
        finding = self._judge(rules, ((table, suspect.queries) for table in self.tables()))
        paper, vitals = self._paper_test(finding.scores), None
        if finding.verdict == "no-evidence":
            suspect.require_steady()
            if case.format > 1:
                vitals = self._health(finding.scores)
                finding = health.with_health(
                    finding, vitals, health.needed(suspect.kind, suspect.access)
                )
        for each in filter(None, (self.method, self.reference)):
            each.suspect.finish()

        found = {field.name: getattr(finding, field.name) for field in fields(finding)}
        found["checks"] = [*finding.checks, *case.checks(), _probe_check(suspect)]
        token, stamp = (case.seal.token, case.seal.stamp) if case.seal else (None, None)
        result = VerifyResult(
            **found,
            format=case.format,
            alpha=rules.alpha,
            queries=suspect.queries,
            method=case.settings.method,
            access=suspect.access,
            paper_p_value=paper.p_value if paper else None,
            paper_draws=paper.draws if paper else None,
            kind=case.pool.kind,
            two_sided=rules.two_sided,
            notes=[*self._notes(), *self._limit_note(len(finding.looks), found)],
            sets=self._sets(finding.scores),
            model=_summary(suspect.encoder),
            reference=_summary(self.reference.suspect.encoder) if self.reference else None,
            seal=case.digest,
            seed=rules.seed,
            settings=self._settings(),
            versions=versions(),
            seconds=round(time.perf_counter() - started, 2),
            plan=rules,
            health=vitals,
            date=now(),
            seal_date=stamp.date if stamp else None,
            timestamp=base64.b64encode(token).decode() if token else None,
            wording=WORDING,
        )
        return with_checksum(result)

    def _judge(self, rules: Rules, tables: Iterable[tuple[pd.DataFrame, int]]) -> Finding:
        return judge(rules, tables)

    def _sets(self, scores: pd.DataFrame) -> dict[str, SetSummary]:
        sides = (scores[scores["set"] == name] for name in SIDES)
        return {
            SIDES[side]: self.case.summary(side, len(rows), int(rows["truncated"].sum()))
            for side, rows in enumerate(sides)
        }

    def rules(self) -> Rules:
        settings = self.case.settings
        return Rules(
            alpha=settings.alpha,
            seed=settings.seed,
            sizes=self.plan.sizes,
            weights=look_weights(len(self.plan.sizes)),
            two_sided=self.method.two_sided,
            paired=self.case.pool.paired,
            min_effect=float(settings.min_effect),
            margin=MARGIN,
            claim=self.claim,
            clean_reference=settings.clean_reference,
            controls=self.controls,
            choices=self.choices,
            format=self.case.format,
        )

    def _notes(self) -> list[str]:
        return [*notes_on(self.choices), *self.case.notes, *self.plan.notes]

    def _entries(self, rows: pd.DataFrame) -> np.ndarray:
        """The pool's entry for one row of each unit."""
        ids = self.case.pool.ids
        entry_of = {ids[entry].decode(): entry for entry in np.concatenate(self.plan.added)}
        return np.array([entry_of[one] for one in rows.drop_duplicates("unit")["id"]])

    def _spare(self) -> int:
        overrun = max(self.method.suspect.queries - self.plan.queries[-1], 0)
        return self.plan.spare - overrun

    def _health(self, scores: pd.DataFrame) -> Health:
        items = self.seen.items(self._entries(scores.sort_values("unit"))[: health.ITEMS])
        recorded = scores.set_index("id")[[SCORE + name for name in self.method.names]]
        found = health.measure_health(self.method, items, recorded, self._spare())
        alike = health.identical_twins(scores) if self.case.pool.paired else 0.0
        return replace(found, shared=max(found.shared, alike))

    def _paper_test(self, scores: pd.DataFrame) -> PaperTest | None:
        if self.case.settings.method == "auto":
            return None
        sides = []
        for name in SIDES:
            rows = scores[scores["set"] == name].drop_duplicates("unit")
            items = self.seen.items(self._entries(rows))
            sides.append((items, rows[[SCORE + one for one in self.method.names]].to_numpy()))
        paper = self.method.paper_test(self.seen.items(self.plan.fitted), sides)
        self.method.suspect.check()
        return paper

    def _limit_note(self, looks: int, found: dict[str, Any]) -> list[str]:
        cut_short = self.plan.limited and looks == len(self.plan.sizes)
        note = (
            "The query limit ended the audit before the data did. A rerun with more --max-queries "
            "is a second audit, with its own risk of a false accusation."
        )
        return [note] if cut_short and found["verdict"] != "trained-on" else []

    def _settings(self) -> dict[str, Any]:
        settings, sources, options = self.case.settings, self.case.sources, self.options
        encoder = self.method.suspect.encoder
        recorded = {
            "access": settings.access,
            "max_queries": settings.max_queries or self.method.default_budget,
            "min_effect": settings.min_effect,
            "clean_reference": settings.clean_reference,
            "set": {key: str(value) for key, value in settings.knobs.items()},
            "knobs": asdict(self.method.knobs),
            "column": sources.column,
            "group": sources.group,
            "stratify": sources.stratify,
            **asdict(sources.table),
            "output_kind": options.output_kind,
            "max_length": options.max_length,
            "family": options.family,
            "random_split": sources.random_split,
            "precision": encoder.precision,
            "preprocessing": encoder.preparer.settings,
        }
        return dict(to_jsonable_python(recorded, fallback=lambda number: number.item()))  # NumPy's


@contextmanager
def open_audit(
    case: Case, model: object, reference: object, options: ModelOptions, cache: PathLike | None
) -> Iterator[Audit]:
    """Open the models and plan the audit. No item has reached a model when it is yielded."""
    settings, choices = case.settings, plan_choices(case) + model_choices(case, model, options)
    with ExitStack() as stack:
        store = None if cache is None else stack.enter_context(closing(Cache(cache)))
        opened = open_suspect(model, options, settings.method, settings.access, store)
        suspect, second = stack.enter_context(opened), None
        method = new_method(settings.method, suspect, settings.method_knobs, settings.seed)
        if reference is not None:
            second = stack.enter_context(
                open_reference(reference, options, settings, method, store)
            )
        yield plan_audit(case, options, method, second, choices)


def plan_audit(
    case: Case, options: ModelOptions, method: Method, second: Method | None, choices: list[Choice]
) -> Audit:
    if case.family is None:
        return Audit(case, options, method, second, make_plan(case, method, second), choices)
    from trainedon.audits.ctrl import plan_triggers  # which builds on `Audit`

    return plan_triggers(case, options, method, case.family, choices)


def _load_shown(preparer: Preparer, items: ItemSet, rows: Sequence[int]) -> list[Content]:
    return as_shown(preparer, items.load(rows)) if rows else []


def _summary(encoder: Encoder) -> ModelSummary:
    return ModelSummary(encoder.name, encoder.fingerprint)


def _probe_check(suspect: Suspect) -> Check:
    moved = max(suspect.jitter, suspect.drift)
    detail = (
        "Fixed inputs got the same answers from start to end."
        if moved < 1e-4
        else f"Answers to fixed inputs jittered by {moved:.2%} of their spread, and did not drift."
    )
    if suspect.one_by_one:
        detail += " The model mixes up the replies to a batch, so each input was sent alone."
    return Check("probe", True, moved, detail)
