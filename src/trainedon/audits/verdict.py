"""From scores and rules to a verdict. `verify` and `recheck` both come through here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from trainedon.audits.evidence import (
    COVARIATE,
    REFERENCE,
    ROUGH,
    SCORE,
    Evidence,
    columns,
    response_to_clumsiness,
    weigh,
)
from trainedon.report.words import probability
from trainedon.results.common import Check
from trainedon.results.verify import Controls, Design, Look, Rules, Verdict
from trainedon.stats.looks import detectable_effect, margin_of_error

MARGIN = 0.2  # standard deviations; see docs/guarantee.md
UNFINISHED = "the scores end before the plan does"
# A control fails at this p-value. Refuting someone's word takes more than doubting a guess.
_CONTROL_LEVEL = {"sealed": 0.001, "declared": 0.001, "observational": 0.005}
_WORD_ORDER_LEVEL = 0.001
_HARDER_LEVEL = 0.002  # over all looks
# Holding back part of a public set would clear any model that saw all of it.
_SETTLE = (
    "Only a private set that never left the house and matches the published one can settle it; "
    "for data that is not yet public, `trainedon holdout` makes one."
)


@dataclass(frozen=True, eq=False)
class Finding:
    """The part of a result that follows from the scores. Fields are named as in `VerifyResult`."""

    verdict: Verdict
    reason: str
    p_value: float
    effect: float
    effect_interval: tuple[float, float]
    detectable_effect: float
    design: Design
    checks: list[Check]
    hidden_shift: float | None
    score_name: str
    stopped: str
    looks: list[Look]
    scores: pd.DataFrame


def judge(rules: Rules, tables: Iterable[tuple[pd.DataFrame, int]]) -> Finding:
    """Take looks until one gives a clear answer. `tables` yields the scores and queries so far."""
    looks: list[Look] = []
    for (table, queries), weight in zip(tables, rules.weights, strict=False):
        state = _State(rules, table, weight)
        main, units = state.main, table.groupby("set")["unit"].nunique()
        sizes = int(units["published"]), int(units["private"])
        looks.append(Look(*sizes, queries, weight, main.p_value, main.gap.effect, main.interval))
        p_value = min(1.0, *(look.p_value / look.weight for look in looks))
        significant = p_value <= rules.alpha
        if stopped := state.why_stop(significant, last=len(looks) == len(rules.weights)):
            break
    else:
        stopped = UNFINISHED
    verdict, reason = state.verdict(significant, p_value)
    return Finding(
        verdict=verdict,
        reason=reason,
        p_value=p_value,
        effect=main.gap.effect,
        effect_interval=main.interval,
        detectable_effect=state.detectable,
        design=state.design,
        checks=state.checks(significant),
        hidden_shift=main.smallest if significant and state.design == "observational" else None,
        score_name=main.column.removeprefix(SCORE),
        stopped=stopped,
        looks=looks,
        scores=table.assign(score=table[main.column], adjusted=main.values),
    )


class _State:
    """What one look shows, and what stands between it and an accusation."""

    def __init__(self, rules: Rules, table: pd.DataFrame, weight: float) -> None:
        self.rules, self.table, self.level = rules, table, rules.alpha * weight
        self.scores, self.references = columns(table, SCORE), columns(table, REFERENCE)
        self.covariates = columns(table, COVARIATE)
        self.main = self._weigh(self.scores, self.references + self.covariates, self.level)
        self.detectable = detectable_effect(self.main.gap, self.main.level, rules.two_sided)
        self.controls = _control_checks(rules.controls, rules.claim)
        self.difference = difference(rules.controls, rules.claim)
        self.differ = self.difference is not None
        doubt = margin_of_error(self.main.gap, 2 * _HARDER_LEVEL * weight)
        self.one_way = not rules.two_sided and rules.format > 1
        self.harder = self.one_way and self.main.gap.effect < -doubt

        self.theirs = self.alone = None
        self.reference_differs = False
        if self.references:
            doubt = _CONTROL_LEVEL[rules.claim]
            self.theirs = weigh(table, self.references, self.covariates, rules, doubt, True)
            self.reference_differs = self.theirs.p_value <= doubt
            if not rules.clean_reference:
                self.alone = self._weigh([self.main.column], self.covariates, 2 * self.main.level)
        refuted = self.differ or self.reference_differs
        self.design: Design = "observational" if refuted else rules.claim

    def _weigh(self, tested: list[str], against: list[str], level: float) -> Evidence:
        return weigh(self.table, tested, against, self.rules, level, self.rules.two_sided)

    @property
    def hurdle(self) -> float:
        """What an observational effect must exceed: the most that the sets alone could give."""
        controls, gaps = self.rules.controls, [0.0]
        if controls:
            gaps.append(abs(controls.reference_gap) + 2 * controls.reference_error)
        if self.theirs:
            gaps.append(abs(self.theirs.gap.effect) + 2 * self.theirs.gap.error)
        return max(max(gaps) + self.rules.margin, self.clumsiness)

    @cached_property
    def clumsiness(self) -> float:
        """The gap that clumsier wording could give this model without the controls seeing it."""
        order = self.rules.controls.order if self.rules.controls else None
        if order is None or not columns(self.table, ROUGH):
            return 0.0
        response = response_to_clumsiness(self.table, self.main.column)
        # A text that is spoilt already responds little, so the gap may be the rest of the response.
        whole = response + abs(self.main.gap.effect)
        return max(order.displaced * response, order.spoilt * whole)

    @property
    def clears(self) -> bool:
        return self.design != "observational" or self.main.smallest > self.hurdle

    @property
    def stands_alone(self) -> bool:
        """A reference that saw either set can fake a gap, which is then absent without it."""
        return self.alone is None or (
            self.alone.p_value <= self.alone.level
            and self.alone.gap.effect * self.main.gap.effect > 0
        )

    def why_stop(self, significant: bool, last: bool) -> str | None:
        if significant and self.differ:
            return "the sets differ, which more queries cannot mend"
        if significant and self.clears and self.stands_alone:
            return "the evidence was clear"
        if significant and not self.clears and self.main.largest < self.hurdle - self._slack():
            return "the gap is too small for sets that may not be a random split"
        if self.harder:
            return "the published items are clearly harder"
        maybe_harder = self.one_way and self.main.interval[1] < 0
        if self.main.largest < self.rules.min_effect and not maybe_harder:
            return f"any effect is smaller than {self.rules.min_effect:g}"
        return "the data or the query limit ran out" if last else None

    def _slack(self) -> float:
        """How far the hurdle could still fall as the reference is measured on more items."""
        return 4 * self.theirs.gap.error if self.theirs else 0.0

    def verdict(self, significant: bool, p_value: float) -> tuple[Verdict, str]:
        effect, chance = self.main.gap.effect, f"(p = {probability(p_value)})"
        found = f"The model finds the published items {'easier' if effect > 0 else 'harder'}"
        if self.difference is not None:
            return "inconclusive", self.difference
        if significant and not self.stands_alone:
            return "inconclusive", (
                f"{found} {chance} only when compared with the reference, which may have seen "
                "one of the sets. A reference known to have seen neither, declared with "
                "--clean-reference, would settle it."
            )
        if significant and not self.clears:
            return "inconclusive", (
                f"{found} {chance}, but by too little to rule out that the sets differ: the gap "
                f"may be as small as {self.main.smallest:.2f}, and {self.hurdle:.2f} is needed. "
                + self._cure()
            )
        if significant:
            return "trained-on", (
                f"{found} than the private ones, by more than chance explains "
                f"{chance}, and no control found another cause.{dating(self.design)}"
            )
        if self.references and self._weigh(self.scores, self.covariates, self.level).p_value <= (
            self.level
        ):
            return "inconclusive", (
                "The model treats the two sets differently, but so does the reference: either "
                "the sets differ or the reference saw one of them. A reference that saw neither "
                "would settle it."
            )
        if self.harder:
            return "inconclusive", (
                f"The model finds the published items {-effect:.2f} standard deviations harder "
                "than the private ones, which chance does not explain. It may have been made to "
                "unlearn them, the private set may have leaked, or the sets were given swapped."
            )
        return "no-evidence", (
            f"Chance can explain how the model treats the two sets {chance}; an effect smaller "
            f"than {self.detectable:.2f} standard deviations could have been missed."
        )

    def _cure(self) -> str:
        if self.reference_differs:
            return "The reference shows a gap of its own; one that saw neither set would settle it."
        return (
            "Give --random-split only if chance alone decided which items were published; a false "
            f"claim can accuse an innocent model. Otherwise: {_SETTLE}"
        )

    def checks(self, significant: bool) -> list[Check]:
        checks = list(self.controls)
        if self.theirs:
            gap = self.theirs.gap.effect
            detail = _gap_sentence("The given reference", gap, self.theirs.p_value)
            checks.append(Check("given reference", not self.reference_differs, gap, detail))
        if self.alone and significant:
            detail = _gap_sentence(
                "On its own, the model", self.alone.gap.effect, self.alone.p_value
            )
            effect = self.alone.gap.effect
            checks.append(Check("without the reference", self.stands_alone, effect, detail))
        if self.design == "observational" and significant and not self.differ:
            detail = (
                f"The gap is at least {self.main.smallest:.2f}; sets that may not be a random "
                f"split need more than {self.hurdle:.2f}."
            )
            checks.append(Check("margin", self.clears, self.hurdle, detail))
        return checks


def dating(design: Design) -> str:
    """What a sealed accusation must add."""
    words = " It counts only if a third party dated the seal before the model was made."
    return words * (design == "sealed")


def difference(controls: Controls | None, claim: Design) -> str | None:
    """Why these sets can get no verdict from any model's scores, if a control says so."""
    failed = [check.name for check in _control_checks(controls, claim) if not check.passed]
    if controls is None or not failed:
        return None
    what = {
        "blind classifier": _listed(controls.differing),
        "reference model": "how hard they are for a model that saw neither",
        "word order": "how well their words fit together",
    }[failed[0]]
    denial = "" if claim == "observational" else "are no random split: they "
    return (
        f"The two sets {denial}differ in {what}, which can fake or hide the trace of training. "
        + _SETTLE
    )


def _control_checks(controls: Controls | None, claim: Design) -> list[Check]:
    if controls is None:
        return []
    level = _CONTROL_LEVEL[claim]
    alike = controls.blind_p_value > level
    figures = f"AUC {controls.blind_auc:.2f}, p = {probability(controls.blind_p_value)}"
    blind = (
        f"Without any model, the sets cannot be told apart ({figures})."
        if alike
        else f"Without any model, the sets can be told apart ({figures}). They differ in "
        f"{_listed(controls.differing)}."
    )
    if controls.unseen:
        blind += (
            f" That is as the model gets them; as given, they differ in {_listed(controls.unseen)}."
        )
    gap, p_value = controls.reference_gap, controls.reference_p_value
    reference = _gap_sentence("A small model that never saw an item it scores", gap, p_value)
    checks = [
        Check("blind classifier", alike, controls.blind_auc, blind),
        Check("reference model", p_value > level, gap, reference),
    ]
    if order := controls.order:
        detail = (
            f"The published texts' words fit together {abs(order.gap):.2f} standard deviations "
            f"{'better' if order.gap >= 0 else 'worse'} (p = {probability(order.p_value)})."
        )
        checks.append(Check("word order", order.p_value > _WORD_ORDER_LEVEL, order.gap, detail))
    return checks


def _listed(features: list[str]) -> str:
    *others, last = features or ["many small ways"]
    return f"{', '.join(others)} and {last}" if others else last


def _gap_sentence(who: str, effect: float, p_value: float) -> str:
    return (
        f"{who} finds the published items {abs(effect):.2f} standard deviations "
        f"{'easier' if effect >= 0 else 'harder'} (p = {probability(p_value)})."
    )
