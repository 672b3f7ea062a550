"""A dry run's plan and a recheck's outcome in the terminal."""

from __future__ import annotations

from trainedon.report.terminal import console, facts, table, text
from trainedon.results.verify import Preview, Recheck


def print_preview(preview: Preview) -> None:
    rows = [
        ("Model", preview.model),
        ("Method", f"{preview.method}, with {preview.access} access"),
        ("Design", preview.design),
        ("Items", ", ".join(f"{count:,} {name}" for name, count in preview.items.items())),
        ("Fitted on", f"{preview.fitted:,} items, which are not tested"),
        ("Cost", f"at most {preview.max_queries:,} queries; it stops at the first clear answer"),
        *([("Sent to", f"{preview.host}, private items included")] if preview.host else []),
        *([("Will stop", preview.ruled_out)] if preview.ruled_out else []),
        *(("Note", note) for note in preview.notes),
    ]
    looks = ([number, *(f"{n:,}" for n in look)] for number, look in enumerate(preview.looks, 1))
    headers = ["Look", "Published", "Private", "Queries by then"]
    console().print(facts(rows), "", table(headers, looks), "", "No item was sent to the model.")


def print_recheck(outcome: Recheck) -> None:
    headline = (
        text(f"Agrees with the recorded verdict, {outcome.verdict}.", "bold green")
        if outcome.agrees
        else text(f"DISAGREES: do not rely on the recorded verdict, {outcome.verdict}.", "bold red")
    )
    rows = [
        *(("passed" if c.passed else "FAILED", f"{c.name}: {c.detail}") for c in outcome.checks),
        *(("not checked", sentence) for sentence in outcome.not_checked),
    ]
    console().print(headline, facts(rows))
