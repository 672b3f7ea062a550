"""The result of `verify` in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group
from rich.panel import Panel
from rich.text import Text

from trainedon.report import findings
from trainedon.report.terminal import console, facts, text
from trainedon.report.words import probability
from trainedon.results.verify import SetSummary, VerifyResult

_COLOURS = {"trained-on": "red", "no-evidence": "blue", "inconclusive": "yellow"}
_WIDEST = 100  # columns; longer lines are hard to read


def print_summary(result: VerifyResult) -> None:
    """Print the verdict, its reason and what it rests on."""
    colour = _COLOURS[result.verdict]
    verdict = Panel(
        Group(text(findings.HEADLINES[result.verdict], "bold"), text(result.reason)),
        title=text(result.verdict, f"bold {colour}"),
        title_align="left",
        border_style=colour,
    )
    screen = console()
    screen.print(verdict, facts(_rows(result)), width=min(screen.width, _WIDEST))


def _rows(result: VerifyResult) -> Iterator[tuple[str, str | Text]]:
    yield "Model", result.model.name
    for name, summary in result.sets.items():
        yield name.capitalize(), _describe(summary, result.kind)
    yield "Measured", " ".join([findings.gap(result), findings.chance(result)])
    if result.verdict == "no-evidence":
        yield "Limit", findings.missed(result)
    for caution in findings.cautions(result):
        yield "", caution
    yield "Rests on", f"{findings.rests_on(result)} ({result.design})"
    for number, check in enumerate(result.checks):
        mark = text("passed ", "green") if check.passed else text("FAILED ", "bold red")
        yield (
            "" if number else "Controls",
            Text.assemble(mark, text(f"{check.name}: {check.detail}")),
        )
    if result.verdict == "trained-on":
        yield "Limit", "It does not say who trained the model, or whether that was lawful."
    if result.paper_p_value is not None:
        paper = probability(result.paper_p_value)
        yield "Paper's test", f"p = {paper}. It overstates evidence and never decides the verdict."
    yield "Cost", f"{result.queries:,} queries; method {result.method}, access {result.access}"
    if result.date:
        yield "Date", result.date
    for note in result.notes:
        yield "Note", note


def _describe(summary: SetSummary, kind: str) -> str:
    parts = [f"{summary.source}: {summary.tested:,} of {summary.items:,} {kind}s tested"]
    if summary.truncated:
        parts.append(f"{summary.truncated:,} cut to the model's window")
    if summary.skipped:
        parts.append(f"left out ({findings.left_out(summary.skipped)})")
    return "; ".join(parts)
