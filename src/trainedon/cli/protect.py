"""`trainedon holdout` and `trainedon mark`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from trainedon.cli.options import Column, Delimiter, Encoding, Group, Json, SkipRows
from trainedon.cli.running import running

if TYPE_CHECKING:
    from trainedon.protect import Protected

Data = Annotated[
    str, Argument(help="A folder or archive of images or texts, or a CSV, JSONL, Parquet or .txt.")
]
Out = Annotated[Path, Option(metavar="DIR", help="Write published/, private/ and seal.json here.")]
Alpha = Annotated[float, Option(help="The later audit's false-alarm rate, which is sealed now.")]
Timestamp = Annotated[
    str | None, Option(metavar="URL", help="Have this RFC 3161 authority date the seal.")
]
_ONLY_UNPUBLISHED = (
    "This protects only data that was never published. If any of it is already public, a model may "
    "have seen both sets, and an audit could clear a model that was trained on it."
)


def holdout(
    data: Data,
    out: Out,
    fraction: Annotated[float, Option(help="The share of items or groups to hold back.")] = 0.1,
    group: Group = None,
    column: Column = None,
    alpha: Alpha = 0.01,
    timestamp: Timestamp = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = 0,
    json: Json = False,
) -> None:
    """Before publishing: hold back a random part of the data, and seal the split.

    It protects only data that was never published.
    """
    with running():
        from trainedon import protect

        result = protect.holdout(
            data,
            out=out,
            fraction=fraction,
            group=group,
            column=column,
            alpha=alpha,
            timestamp=timestamp,
            encoding=encoding,
            delimiter=delimiter,
            skip_rows=skip_rows,
        )
    _show(result, json, dated=timestamp is not None)


def mark(
    data: Data,
    out: Out,
    scheme: Annotated[str, Option(help="How to mark the items: twins, or ctrl.")] = "twins",
    strength: Annotated[
        float | None, Option(help="How far pixels move, of 255. [default: 3; for ctrl 6.25]")
    ] = None,
    fraction: Annotated[
        float | None, Option(help="For ctrl: the share of images to mark. [default: 0.01]")
    ] = None,
    group: Group = None,
    column: Column = None,
    alpha: Alpha = 0.01,
    timestamp: Timestamp = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    skip_rows: SkipRows = 0,
    json: Json = False,
) -> None:
    """Before publishing: publish every item, slightly changed, and seal a twin of each.

    Images get a faint pattern of colour. In texts, about one character in 160 becomes a
    look-alike, which suits prose but not code. It protects only data that was never published.
    """
    with running():
        from trainedon import protect

        result = protect.mark(
            data,
            out=out,
            scheme=scheme,
            strength=strength,
            fraction=fraction,
            group=group,
            column=column,
            alpha=alpha,
            timestamp=timestamp,
            encoding=encoding,
            delimiter=delimiter,
            skip_rows=skip_rows,
        )
    _show(result, json, dated=timestamp is not None)


def _show(result: Protected, as_json: bool, dated: bool) -> None:
    import json
    import shlex
    from dataclasses import asdict

    from trainedon.report.words import printable

    if as_json:
        typer.echo(_ONLY_UNPUBLISHED, err=True)
        typer.echo(json.dumps(asdict(result), indent=2, default=str))
        return
    if result.scheme == "holdout":
        lines = [f"Held back {result.private:,} items, and left {result.published:,} to publish."]
    elif result.scheme == "ctrl":
        lines = [f"Added a secret trigger to {result.published:,} images ({result.psnr:.1f} dB)."]
    else:
        lines = [f"Made twins of {result.published:,} items, with {result.units:,} coin tosses."]
        lines.append(
            "About one character in 160 is now a look-alike; the words read the same."
            if result.psnr is None
            else f"Median PSNR against the originals: {result.psnr:.1f} dB."
        )
    folder = result.folder
    lines += [f"Note: {note}" for note in result.notes]
    lines += [
        "",
        _ONLY_UNPUBLISHED,
        f"1. Publish only what is in {folder / 'published'}. Never publish the originals.",
        f"2. Keep {folder} unchanged and to yourself, with a backup.",
        "3. The authority has dated this seal. Post it too, so that no other can take its place:"
        if dated
        else "3. Post this seal now, somewhere that dates it and that you cannot edit. It counts "
        "only against models made after that date:",
        f"   {result.digest}",
        f"4. To audit a model: trainedon verify MODEL --sealed {shlex.quote(str(folder))}",
    ]
    for line in lines:
        typer.echo(printable(line))
