"""`trainedon verify`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from trainedon.cli import options as o
from trainedon.cli.running import running
from trainedon.errors import UsageError

if TYPE_CHECKING:
    from trainedon.results.verify import Preview


def verify(
    model: Annotated[
        str, Argument(help="A Hugging Face name or folder, a checkpoint, ONNX file or server.")
    ],
    published: o.Published = None,
    private: o.Private = None,
    random_split: o.RandomSplit = False,
    sealed: o.Sealed = None,
    method: o.Method = None,
    access: o.Access = None,
    reference: o.Reference = None,
    clean_reference: o.CleanReference = False,
    processor: o.Processor = None,
    column: o.Column = None,
    group: o.Group = None,
    stratify: o.Stratify = None,
    alpha: o.Alpha = None,
    max_queries: o.MaxQueries = None,
    min_effect: o.MinEffect = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and its cost.")] = False,
    yes: o.Yes = False,
    send_anyway: Annotated[
        bool, Option("--send-anyway", help="Query a server even if the controls have failed.")
    ] = False,
    out: o.Out = None,
    as_json: o.Json = False,
    seed: o.Seed = None,
    device: o.Device = None,
    cache: o.Cache = None,
    no_cache: o.NoCache = False,
    knobs: o.Knobs = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    skip_rows: o.SkipRows = 0,
    trust_code: o.TrustCode = False,
    output_kind: o.OutputKind = None,
    max_length: o.MaxLength = None,
    family: o.Family = None,
    served_name: o.ServedName = None,
) -> None:
    """Was MODEL pre-trained on the published set?"""
    given = dict(locals())
    with running():
        arguments = audit_arguments(given)
        from trainedon.audits.verify import verify
        from trainedon.report.preview import print_preview
        from trainedon.report.summary import print_summary
        from trainedon.results.files import as_json as to_json

        result = verify(**arguments)
    if as_json:
        typer.echo(to_json(result))
    elif dry_run:
        print_preview(result)
    else:
        print_summary(result)
        hint = "Add --out DIR to keep the result and get a report."
        typer.echo(f"Report: {out / 'report.html'}" if out else hint)


def audit_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options under their Python names. Wrong usage stops before any slow import."""
    if given["sealed"] is None and None in (given["published"], given["private"]):
        raise UsageError("Give --published and --private, or --sealed.")
    arguments = {k: v for k, v in given.items() if k not in ("as_json", "no_cache", "knobs")}
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return arguments | {
        "set": o.parse_knobs(given["knobs"]),
        "cache": None if given["no_cache"] else given["cache"] or home / "trainedon",
        "yes": given["yes"] or ask_consent,
    }


def ask_consent(preview: "Preview") -> bool:
    """Ask at a terminal. Elsewhere nobody can answer, so only --yes will do."""
    question = (
        f"Up to {preview.max_queries:,} queries, private items among them, would go to "
        f"{preview.host}. Send them?"
    )
    return sys.stdin.isatty() and typer.confirm(question, err=True)
