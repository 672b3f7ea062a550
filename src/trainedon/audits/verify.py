"""`verify`: was this encoder pre-trained on the published set?"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, overload

from trainedon.audits.audit import open_audit
from trainedon.audits.case import Case, Sources, open_case
from trainedon.audits.choices import as_sealed
from trainedon.audits.settings import Settings, model_options
from trainedon.data import TableOptions
from trainedon.errors import InputError, UsageError
from trainedon.folders import PathLike, require_free, staged
from trainedon.models.encoder import ModelOptions
from trainedon.results.files import RECORD, REPORT, SCORES, write_result
from trainedon.results.verify import Preview, VerifyResult

Consent = bool | Callable[[Preview], bool]


@overload
def verify(model: Any, *sets: Any, dry_run: Literal[True], **options: Any) -> Preview: ...
@overload
def verify(model: Any, *sets: Any, **options: Any) -> VerifyResult: ...
def verify(  # type: ignore[misc]
    model: Any,
    published: Any = None,
    private: Any = None,
    *,
    random_split: bool = False,
    sealed: PathLike | None = None,
    method: str | None = None,
    access: str | None = None,
    reference: Any = None,
    clean_reference: bool = False,
    processor: Any = None,
    column: str | None = None,
    group: str | None = None,
    stratify: str | None = None,
    alpha: float | None = None,
    max_queries: int | None = None,
    min_effect: float | None = None,
    dry_run: bool = False,
    yes: Consent = False,
    send_anyway: bool = False,
    out: PathLike | None = None,
    seed: int | None = None,
    device: str | None = None,
    cache: PathLike | None = None,
    set: Mapping[str, object] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int = 0,
    trust_code: bool = False,
    output_kind: str | None = None,
    max_length: int | None = None,
    family: str | None = None,
    served_name: str | None = None,
) -> VerifyResult | Preview:
    """Test whether `model` was pre-trained on `published`, against `private` items it never saw.

    Returns a `VerifyResult`, or with `dry_run` a `Preview` of the plan and its cost. The options
    are those of the command (docs/options.md); None means the default, or what the seal fixed.
    `yes` agrees to send items to a server; it may be a function that is shown the `Preview`.
    Nothing is printed, and nothing is written without `out` or `cache`.
    """
    given, started = dict(locals()), time.perf_counter()
    if out is not None and not dry_run:
        require_free(out, [RECORD, SCORES, REPORT])
    case, options = open_shared(given)
    with open_audit(case, model, reference, options, None if dry_run else cache) as audit:
        if dry_run:
            return audit.preview()
        require_consent(audit.preview(), yes)
        result = audit.run(started)
    if out is not None:
        with staged(out) as folder:
            write_files(result, folder)
    return result


def open_shared(given: Mapping[str, Any]) -> tuple[Case, ModelOptions]:
    """Check the arguments of `verify`, by name, and read the sets: all that needs no suspect."""

    def named(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names}

    table = TableOptions(**named("encoding", "delimiter", "skip_rows"))
    sets = named("published", "private", "random_split", "sealed", "column", "group", "stratify")
    sources = Sources(**sets, table=table)
    knobs = {key: value for key, value in (given["set"] or {}).items() if value is not None}
    test = named("alpha", "seed", "method", "access", "min_effect", "max_queries")
    flags = named("clean_reference", "send_anyway") | {"reference": given["reference"] is not None}
    settings = Settings(**test, **flags, knobs=knobs)
    if settings.clean_reference and not settings.reference:
        raise UsageError("--clean-reference describes a --reference. Give one, or leave it out.")

    case = open_case(sources, settings)
    running = named("device", "processor", "trust_code", "max_length")
    described = named("output_kind", "family", "served_name")
    return case, as_sealed(case, model_options(case.pool.kind, knobs, **running, **described))


def require_consent(preview: Preview, yes: Consent) -> None:
    if preview.ruled_out is not None:
        raise InputError(
            f"{preview.ruled_out} The verdict could only be inconclusive, so no item was sent to "
            f"{preview.host}. Add --send-anyway to get the figures all the same."
        )
    if preview.host is not None and not (yes(preview) if callable(yes) else yes):
        raise InputError(
            f"This audit would send up to {preview.max_queries:,} queries to {preview.host}, "
            "private items among them, and whoever runs that host could keep them. No item was "
            "sent. Add --yes (yes=True in Python) to agree; --max-queries lowers the count."
        )


def write_files(result: VerifyResult, folder: Path) -> None:
    from trainedon.report.verify import render  # matplotlib is slow to import

    write_result(result, folder)
    (folder / REPORT).write_text(render(result), encoding="utf-8")
