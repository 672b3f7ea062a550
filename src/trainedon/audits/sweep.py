"""`sweep`: which of these encoders were pre-trained on the published set?"""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from trainedon import progress
from trainedon.audits.case import SIDES, Case
from trainedon.audits.choices import claim_of, plan_choices
from trainedon.audits.sweep_folder import SweepFolder, require_ours
from trainedon.audits.sweep_job import Failure, Job, Planned
from trainedon.audits.sweep_ray import plan_on, run_on
from trainedon.audits.sweep_suspects import Listed, list_suspects, require_one_keyholder
from trainedon.audits.verify import Consent, open_shared, require_consent, verify
from trainedon.cluster import Cluster, connected
from trainedon.errors import InputError, UsageError
from trainedon.results.common import FORMAT, Check, now, versions
from trainedon.results.defaults import LEAST_ALPHA
from trainedon.results.sweep import SweepPreview, SweepResult, SweepRow, SweptSet
from trainedon.results.verify import Choice, ModelSummary, VerifyResult

_SHARED_CHECKS = ("blind classifier", "reference model", "word order", "copies", "seal")
Outcome = tuple[Listed, VerifyResult | Failure]


def sweep(
    models: Iterable[Any] | Mapping[str, Any],
    published: Any = None,
    private: Any = None,
    *,
    ray: str | None = None,
    **options: Any,
) -> Any:
    """Run `verify` on each of m models at alpha / m, reading the data and running controls once.

    `models` is a list, or a dict that names them; `options` are those of `verify`. Returns a
    `SweepResult`, whose `table` has a row for each model, or with `dry_run` a `SweepPreview`.
    A model that cannot be audited is a row with its reason. With `out`, the same call resumes.
    `ray` is the address of a running Ray cluster, which then receives items of both sets.
    """
    started = time.perf_counter()
    call = inspect.signature(verify).bind(None, published, private, **options)
    call.apply_defaults()
    given, suspects = call.arguments, list_suspects(models)
    require_one_keyholder([given["reference"], *(suspect.model for suspect in suspects)])
    out = None if given["dry_run"] else given["out"]
    if out is not None:
        require_ours(out)

    with connected(ray) as cluster:
        whole, model_options = open_shared(given)
        job = Job(_divided(whole, len(suspects)), model_options, given["reference"], given["cache"])
        if given["dry_run"]:
            return _preview(whole, job, suspects, cluster)
        folder = None if out is None else SweepFolder(out, job, suspects)
        tally = _Tally(suspects)
        for suspect, outcome in _finished(job, suspects, folder):
            tally.add(suspect, outcome, folder)
        resumed = sum(row.verdict != "failed" for row in tally.rows.values())
        for suspect, outcome in _audited(job, tally.waiting(), given["yes"], cluster):
            if folder is not None and isinstance(outcome, VerifyResult):
                folder.keep(suspect, outcome)
            tally.add(suspect, outcome, folder)

    result = tally.result(whole, resumed, time.perf_counter() - started)
    if folder is not None:
        folder.summarise(result)
    return result


def _divided(case: Case, suspects: int) -> Case:
    """Bonferroni's rule, which holds however alike the suspects are."""
    alpha = case.settings.alpha
    if alpha / suspects < LEAST_ALPHA:
        raise UsageError(
            f"Alpha {alpha:g} over {suspects:,} suspects leaves each less than {LEAST_ALPHA:g}, "
            "the least that can be tested. List fewer suspects, or raise --alpha."
        )
    note = (
        f"This is one of {suspects:,} audits in a sweep, so its alpha is {alpha:g} divided by "
        f"{suspects:,}."
    )
    settings = replace(case.settings, alpha=alpha / suspects)
    return replace(case, settings=settings, notes=case.notes + [note] * (suspects > 1))


def _finished(job: Job, suspects: list[Listed], folder: SweepFolder | None) -> Iterator[Outcome]:
    if folder is not None:
        for suspect in suspects:
            if outcome := job.attempt(partial(folder.finished, suspect), suspect.model):
                yield suspect, outcome


def _audited(
    job: Job, suspects: list[Listed], yes: Consent, cluster: Cluster | None
) -> Iterator[Outcome]:
    """Every question is asked first, so that nobody need stay for the rest."""
    refused = {
        suspect: refusal
        for suspect in suspects
        if job.sends_items(suspect.model) and (refusal := _refusal(job, suspect, yes))
    }
    yield from refused.items()
    here, there = _share_out(job, [one for one in suspects if one not in refused], cluster)
    if cluster is not None and there:
        yield from run_on(cluster, job, there)
    for number, suspect in enumerate(here, start=1):
        with progress.task(f"Suspect {number} of {len(here)}: {suspect.name}"):
            outcome = job.run(suspect.model, agreed=job.sends_items(suspect.model))
        yield suspect, outcome


def _refusal(job: Job, suspect: Listed, yes: Consent) -> Failure | None:
    if yes is True:
        return None
    plan = job.plan(suspect.model)
    if isinstance(plan, Failure):
        return plan
    try:
        require_consent(plan.preview, yes)
    except InputError as error:
        return Failure(str(error))
    return None


def _share_out(
    job: Job, suspects: list[Listed], cluster: Cluster | None
) -> tuple[list[Listed], list[Listed]]:
    """Those to audit here, and on the cluster. Servers stay here, and so do their keys."""
    there = [one for one in suspects if cluster is not None and not job.sends_items(one.model)]
    return [one for one in suspects if one not in there], there


def _preview(
    whole: Case, job: Job, suspects: list[Listed], cluster: Cluster | None
) -> SweepPreview:
    here, there = _share_out(job, suspects, cluster)
    found = {suspect: job.plan(suspect.model) for suspect in here}
    if cluster is not None and there:
        found.update(plan_on(cluster, job, there))
    outcomes = {suspect.name: found[suspect] for suspect in suspects}
    plans = {name: one.preview for name, one in outcomes.items() if isinstance(one, Planned)}
    return SweepPreview(
        alpha=whole.settings.alpha,
        alpha_each=job.case.settings.alpha,
        plans=plans,
        failed={name: one.reason for name, one in outcomes.items() if isinstance(one, Failure)},
        max_queries=sum(plan.max_queries for plan in plans.values()),
    )


class _Tally:
    """Keeps a row of each result and lets go of its scores."""

    def __init__(self, suspects: list[Listed]) -> None:
        self.suspects = suspects
        self.rows: dict[Listed, SweepRow] = {}
        self.checks: list[Check] = []
        self.reference: ModelSummary | None = None
        self.choices: list[Choice] = []

    def waiting(self) -> list[Listed]:
        return [suspect for suspect in self.suspects if suspect not in self.rows]

    def add(
        self, suspect: Listed, outcome: VerifyResult | Failure, folder: SweepFolder | None
    ) -> None:
        if isinstance(outcome, Failure):
            self.rows[suspect] = SweepRow(suspect.name, "failed", outcome.reason)
        else:
            place = None if folder is None else folder.place(suspect)
            self.rows[suspect] = SweepRow.of(suspect.name, outcome, len(self.suspects), place)
            self.checks = [check for check in outcome.checks if check.name in _SHARED_CHECKS]
            self.reference = outcome.reference
            self.choices += outcome.plan.choices

    def result(self, case: Case, resumed: int, seconds: float) -> SweepResult:
        summaries = {name: case.summary(side, 0, 0) for side, name in enumerate(SIDES)}
        return SweepResult(
            format=FORMAT,
            alpha=case.settings.alpha,
            alpha_each=case.settings.alpha / len(self.suspects),
            suspects=[self.rows[suspect] for suspect in self.suspects],
            resumed=resumed,
            method=case.settings.method,
            design=claim_of(case, plan_choices(case) + self.choices),
            checks=self.checks,
            sets={
                name: SweptSet(one.source, one.fingerprint, one.items, one.skipped)
                for name, one in summaries.items()
            },
            reference=self.reference,
            seal=case.digest,
            notes=case.notes,
            seed=case.settings.seed,
            versions=versions(),
            seconds=round(seconds, 2),
            date=now(),
        )
