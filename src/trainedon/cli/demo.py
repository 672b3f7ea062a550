"""`trainedon demo`."""

import json
import os
import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from trainedon.cli import options
from trainedon.cli.running import running
from trainedon.folders import require_free

_FOLDER = "trainedon-demo"
_QUESTIONS = {
    "seen": "1. Was it trained on the part that it saw?",
    "unseen": "2. Was it trained on a part that it never saw?",
}
_RESULTS = (*_QUESTIONS, "origins")


def demo(
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help=f"Write everything here. [default: a new ./{_FOLDER}]"),
    ] = None,
    seed: Annotated[
        int, Option(min=0, help="Seed of every random draw. [default: 0]", show_default=False)
    ] = 0,
    as_json: options.Json = False,
) -> None:
    """Train small models on bundled data and audit them, offline."""
    with running():
        out = out or _new_folder()
        require_free(out, ("inputs", *_RESULTS))
        _verify(out, seed, show=not as_json)
        _origins(out, seed, show=not as_json)
        if as_json:
            results = {n: json.loads((out / n / "result.json").read_bytes()) for n in _RESULTS}
            typer.echo(json.dumps(results, indent=2))
        else:
            _next_steps(out, seed)


def _new_folder() -> Path:
    names = (_FOLDER if number == 1 else f"{_FOLDER}-{number}" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _verify(out: Path, seed: int, show: bool) -> None:
    if show:
        _say("Training a small text encoder on one part of Alice's Adventures in Wonderland.")
    from trainedon.demo import verify
    from trainedon.report.summary import print_summary

    verify.prepare(out / "inputs", seed)
    for part, question in _QUESTIONS.items():
        if show:
            _say(f"\n{question}")
        result = verify.audit(out / "inputs", part, out / part, seed)
        if show:
            print_summary(result)


def _origins(out: Path, seed: int, show: bool) -> None:
    from trainedon.demo import origins
    from trainedon.report.origins import print_summary

    if show:
        _say("\n3. Another model: which sources of data were in its training set?")
    result = origins.run(out / "origins", seed)
    if show:
        print_summary(result)


def _next_steps(out: Path, seed: int) -> None:
    inputs = out / "inputs"
    command = ["trainedon", "verify", inputs / "model", "--published", inputs / "seen.txt"]
    command += ["--private", inputs / "private.txt", "--random-split", "--seed", seed]
    _say("\nOpen the reports in a browser:")
    for name in _RESULTS:
        _say(f"  {out / name / 'report.html'}", style="")
    _say("Repeat the first audit yourself:")
    _say(f"  {shlex.join(map(str, command))}", style="")


def _say(line: str, style: str = "bold") -> None:
    from trainedon.report.terminal import console, text

    console().print(text(line, style), soft_wrap=True)
