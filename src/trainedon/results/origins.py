"""The result of `origins`, as an object and as JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from trainedon.results.common import Check
from trainedon.results.verify import ModelSummary


@dataclass(frozen=True)
class Expectation:
    """How well the method does, by a rehearsal on origins whose status is known."""

    auc: float
    accuracy: float  # balanced, if every origin had to be called at `threshold`
    threshold: float
    decided: float  # the share that would get a status, if half the origins were present


@dataclass(frozen=True)
class Point:
    """The paper's method at one value of one setting."""

    value: str
    accuracy: float  # balanced, per origin
    auc: float
    bag_accuracy: float
    coverage: float | None = None  # of a bag size
    note: str = ""  # a layer's type and size


@dataclass(frozen=True)
class Analysis:
    setting: str  # layer, feature, bag_size, meta or shadow_epochs
    points: list[Point]
    chosen: str | None


@dataclass(frozen=True)
class TableSummary:
    """What became of one table's rows. It holds no content."""

    source: str
    fingerprint: str
    origins: int  # with enough rows
    rows: int  # of those origins
    skipped: dict[str, int]  # reason: rows


@dataclass(frozen=True, kw_only=True)
class OriginsResult:
    """Which origins fed the model? docs/origins.md defines each field.

    `table` has a row per queried origin: `origin`, `status`, `score`, `p_present`, `p_missing`
    and `rows`. `proxy_scores` has the proxy origins' scores, among which `p_present` ranks.
    """

    format: int
    method: str
    alpha: float
    summary: str
    expected: Expectation
    checks: list[Check]
    notes: list[str]
    references: int
    analyses: list[Analysis]
    label_correlations: dict[str, float]
    model: ModelSummary
    data: dict[str, TableSummary]  # "query" and "proxy"
    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]
    seconds: float
    date: str
    table: pd.DataFrame = field(repr=False, compare=False)
    proxy_scores: pd.DataFrame = field(repr=False, compare=False)

    def named(self, status: str) -> list[str]:
        """The origins that have this status."""
        return self.table.origin[self.table.status == status].tolist()

    def to_json(self) -> str:
        """The text of result.json."""
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("table", "proxy_scores"):
            record[name] = record[name].astype(object).where(record[name].notna(), None)
            record[name] = record[name].to_dict("records")
        return json.dumps(to_jsonable_python(record), indent=2, allow_nan=False)

    def _repr_html_(self) -> str:
        from trainedon.report.origins import notebook_view

        return notebook_view(self)
