"""Scoring every item once, for benchmarks that then analyse the scores many times."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainedon.audits.audit import open_audit
from trainedon.audits.case import Case, Sources, open_case
from trainedon.audits.settings import Settings, model_options

WORK = Path(__file__).parent / "work"
PRIVATE = 40_000  # no suspect was trained on a row from here on


def rows(data: Path, name: str, start: int, count: int) -> pd.DataFrame:
    return pd.read_parquet(data / f"{name}.parquet").iloc[start : start + count]


def score_all(
    model: Any, sources: Sources, reference: Any = None, **settings: Any
) -> tuple[Case, pd.DataFrame]:
    """`verify`'s table of scores for all items that it does not set aside, with `entry`."""
    case = open_case(
        sources, Settings(max_queries=10**9, **settings, reference=reference is not None)
    )
    options = model_options(case.pool.kind, case.settings.knobs)
    with open_audit(case, model, reference, options, WORK / "cache") as audit:
        entries = np.setdiff1d(np.arange(len(case.pool.ids)), audit.plan.fitted)
        roughened = len(entries) if audit.plan.roughened else 0
        plan = replace(audit.plan, added=[entries], roughened=roughened)
        (table,) = replace(audit, plan=plan).tables()
    entry_of = dict(zip(case.pool.ids.astype(str), range(len(case.pool.ids)), strict=True))
    return case, table.assign(entry=table["id"].map(entry_of))


def print_table(table: Iterable[dict[str, Any]]) -> None:
    """As Markdown, each row as soon as it is known."""
    for number, row in enumerate(table):
        heading = [] if number else [row, ["---"] * len(row)]
        for cells in (*heading, row.values()):
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()
