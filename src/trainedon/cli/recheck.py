"""`trainedon recheck`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from trainedon.cli import options as o
from trainedon.cli.running import running
from trainedon.cli.verify import ask_consent


def recheck(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out folder of `verify`.")],
    model: Annotated[str | None, Option(help="The suspect, to run the audit again.")] = None,
    reference: o.Reference = None,
    sealed: o.Sealed = None,
    published: o.Published = None,
    private: o.Private = None,
    processor: o.Processor = None,
    served_name: o.ServedName = None,
    device: o.Device = None,
    trust_code: o.TrustCode = False,
    yes: o.Yes = False,
    as_json: o.Json = False,
) -> None:
    """Recompute a result. Exits with 1 if anything disagrees."""
    given = {key: value for key, value in locals().items() if key != "as_json"}
    given["yes"] = yes or ask_consent
    with running():
        from trainedon.audits.recheck import recheck
        from trainedon.report.preview import print_recheck
        from trainedon.results.files import as_json as to_json

        outcome = recheck(**given)
    if as_json:
        typer.echo(to_json(outcome))
    else:
        print_recheck(outcome)
    raise typer.Exit(0 if outcome.agrees else 1)
