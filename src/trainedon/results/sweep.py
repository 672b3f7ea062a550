"""The result of `sweep`: a row for each suspect."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Literal

import pandas as pd

from trainedon.results.common import Check
from trainedon.results.verify import Design, ModelSummary, Preview, Verdict, VerifyResult

TABLE = "table.csv"
_FIGURES = ("p_value", "p_adjusted", "effect", "effect_low", "effect_high", "detectable_effect")


@dataclass(frozen=True)
class SweepRow:
    """One suspect. One that `failed` has only a reason, and is neither accused nor cleared."""

    model: str
    verdict: Verdict | Literal["failed"]
    reason: str
    p_value: float | None = None  # its own, to compare with alpha / m
    p_adjusted: float | None = None  # m times that, to compare with alpha
    effect: float | None = None
    effect_low: float | None = None
    effect_high: float | None = None
    detectable_effect: float | None = None
    queries: int | None = None
    access: str | None = None
    design: Design | None = None
    fingerprint: str | None = None
    folder: str | None = None  # of its own result, inside `out`

    @classmethod
    def of(cls, model: str, result: VerifyResult, suspects: int, folder: str | None) -> SweepRow:
        return cls(
            model=model,
            verdict=result.verdict,
            reason=result.reason,
            p_value=result.p_value,
            p_adjusted=min(result.p_value * suspects, 1.0),
            effect=result.effect,
            effect_low=result.effect_interval[0],
            effect_high=result.effect_interval[1],
            detectable_effect=result.detectable_effect,
            queries=result.queries,
            access=result.access,
            design=result.design,
            fingerprint=result.model.fingerprint,
            folder=folder,
        )


@dataclass(frozen=True)
class SweptSet:
    source: str
    fingerprint: str
    items: int  # usable
    skipped: dict[str, int]  # reason: count


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """Which of these models were pre-trained on the published set? See docs/sweep.md."""

    format: int
    alpha: float  # for all suspects together
    alpha_each: float
    suspects: list[SweepRow]  # in the order given
    resumed: int  # suspects whose results an earlier run left in `out`
    method: str
    design: Design  # as claimed; a row says what the controls left of that
    checks: list[Check]  # the controls that all suspects share
    sets: dict[str, SweptSet]
    reference: ModelSummary | None
    seal: str | None
    notes: list[str]
    seed: int
    versions: dict[str, str]
    seconds: float
    date: str

    @property
    def table(self) -> pd.DataFrame:
        """A row for each suspect, with the fields of `SweepRow`."""
        frame = pd.DataFrame([asdict(row) for row in self.suspects])
        return frame.astype(dict.fromkeys(_FIGURES, "float64") | {"queries": "Int64"})

    def named(self, verdict: str) -> list[str]:
        """The suspects with this verdict."""
        return [row.model for row in self.suspects if row.verdict == verdict]

    def _repr_html_(self) -> str:
        from trainedon.report.sweep import notebook_view

        return notebook_view(self)


@dataclass(frozen=True)
class SweepPreview:
    """What a sweep would do and cost; `dry_run` returns it."""

    alpha: float
    alpha_each: float
    plans: dict[str, Preview]
    failed: dict[str, str]  # why a suspect has no plan
    max_queries: int
