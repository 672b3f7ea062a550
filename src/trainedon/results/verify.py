"""The result of `verify`, as an object and as the files in `--out`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import pandas as pd

from trainedon.results.common import Check

Verdict = Literal["trained-on", "no-evidence", "inconclusive"]
Design = Literal["sealed", "declared", "observational"]
Effect = Literal["changed", "needed", "default", "stricter"]

FORMAT = 2  # it also names the rules that a verdict follows; `recheck` keeps those of each
WORDING = 1  # raise it when a sentence or the report changes, so that stored ones still recheck


@dataclass(frozen=True)
class Look:
    """The evidence at one of the planned sample sizes."""

    published: int  # units tested so far
    private: int
    queries: int  # spent so far
    weight: float  # this look's share of alpha
    p_value: float  # of this look alone; it rejects if p_value / weight <= alpha
    effect: float
    effect_interval: tuple[float, float]  # holds at all looks at once


@dataclass(frozen=True)
class SetSummary:
    """What became of one set's items. It holds no content."""

    source: str
    fingerprint: str
    items: int  # usable, after `skipped`
    tested: int
    truncated: int  # tested texts that were cut to the model's window
    skipped: dict[str, int]  # reason: count, copies included
    skipped_items: list[str]  # "where: reason", the first hundred


@dataclass(frozen=True)
class ModelSummary:
    name: str
    fingerprint: str


@dataclass(frozen=True)
class PaperDraws:
    """The K difficulties a side that the paper's t-test compares (its Figure 6)."""

    published: list[float]
    private: list[float]
    relative: bool


@dataclass(frozen=True)
class WordOrder:
    """How the wording of two sets of texts compares."""

    gap: float  # how much better the published texts' words fit together
    p_value: float
    displaced: float  # the clumsiness that could go unseen; 1 is all long words out of place
    spoilt: float  # the share of its sense that one set could have lost unseen


@dataclass(frozen=True)
class Controls:
    """What the controls that need no suspect found, on up to several thousand items a side."""

    blind_auc: float
    blind_p_value: float
    differing: list[str]  # the features that tell the sets apart
    reference_gap: float  # how much easier the built-in reference finds the published set
    reference_error: float
    reference_p_value: float
    order: WordOrder | None = None
    unseen: list[str] = field(default_factory=list)  # differences that do not reach the model


@dataclass(frozen=True)
class Choice:
    """An option that departs from a seal's plan. Only one that is `changed` ends the design."""

    option: str
    value: str
    effect: Effect


@dataclass(frozen=True)
class Health:
    """Whether a run without a finding could have seen anything."""

    pairs: int  # of an item and a scrambled copy
    recognised: float  # the share of items that the model tells from their copies
    p_value: float
    mismatch: float | None  # of scores asked for singly and in batches, in standard deviations
    unknown: float  # the share of tokens that the tokenizer does not know
    shared: float  # the share of what cutting left that other items hold too
    doubts: list[str]  # what is plainly wrong with a model that is open to view


@dataclass(frozen=True)
class Rules:
    """All that was fixed before the first query. With the scores, it determines the verdict."""

    alpha: float
    seed: int
    sizes: list[tuple[int, int]]  # published and private units at each look
    weights: list[float]  # each look's share of alpha
    two_sided: bool
    paired: bool
    min_effect: float
    margin: float  # by which an observational effect must clear the reference's gap
    claim: Design
    clean_reference: bool
    controls: Controls | None  # twins need none
    choices: list[Choice] = field(default_factory=list)
    format: int = FORMAT


@dataclass(frozen=True)
class Preview:
    """What an audit would do and cost; `dry_run` returns it."""

    model: str
    host: str | None  # where the items would be sent
    method: str
    access: str
    design: Design
    items: dict[str, int]  # usable, by set
    fitted: int  # items set aside to fit on
    looks: list[tuple[int, int, int]]  # published units, private units, queries by then at most
    max_queries: int
    notes: list[str]
    ruled_out: str | None = None  # why sending items to the host would be in vain


@dataclass(frozen=True)
class Recheck:
    """What `recheck` found, and what it had no means to check."""

    agrees: bool
    verdict: str  # as recorded
    checks: list[Check]
    not_checked: list[str]


@dataclass(frozen=True, kw_only=True)
class VerifyResult:
    """Was the model pre-trained on the published set? docs/results.md defines each field.

    `scores` has a row per tested item: `id`, `set` (published or private), `unit`, `look` (from
    1), `score` (how hard it was to restore), `adjusted` (the same less what any model finds hard,
    in standard deviations), and the columns that the adjustment used.
    """

    format: int
    verdict: Verdict
    reason: str
    p_value: float
    alpha: float
    effect: float
    effect_interval: tuple[float, float]
    detectable_effect: float
    queries: int
    method: str
    access: str
    design: Design
    checks: list[Check]
    paper_p_value: float | None

    kind: Literal["text", "image"]
    two_sided: bool
    score_name: str  # which of the method's scores gave the strongest evidence
    stopped: str  # a plain phrase: why no further look was taken
    hidden_shift: float | None  # observational: the unseen gap that would erase the finding
    looks: list[Look]
    notes: list[str]
    sets: dict[str, SetSummary]  # "published" and "private"
    model: ModelSummary
    reference: ModelSummary | None  # the user's; the built-in one appears in `checks`
    seal: str | None
    paper_draws: PaperDraws | None
    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]
    seconds: float
    plan: Rules
    health: Health | None = None
    date: str | None = None  # by the auditor's clock
    seal_date: str | None = None  # by a third party's
    timestamp: str | None = None  # that party's RFC 3161 reply, in base64
    wording: int = 0
    checksum: str = ""  # of every other field and the scores; it shows accidents and crude edits
    scores: pd.DataFrame = field(repr=False, compare=False)

    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True}

    def _repr_html_(self) -> str:
        from trainedon.report.verify import notebook_view

        return notebook_view(self)
