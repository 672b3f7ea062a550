"""The one pass over a source that gives each item its id and its sketch."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from trainedon import progress
from trainedon.data.cells import Entry, Source, label_text
from trainedon.data.items import ItemSet, Skipped
from trainedon.data.sampling import choose_sample
from trainedon.data.shelves import ImageShelf, TextShelf
from trainedon.data.standins import require_content
from trainedon.data.textfiles import TableOptions
from trainedon.errors import InputError

_BATCH_ITEMS = 512
_BATCH_BYTES = 4 << 20
_SAMPLE = 500  # texts that show whether a set holds texts at all


def scan(
    source: Source,
    name: str,
    options: TableOptions,
    grouped: bool,
    stratified: bool,
    most_decoded: int | None,
) -> ItemSet:
    shelf = ImageShelf(source.where) if source.kind == "image" else TextShelf(source.where, options)
    entries: Iterable[tuple[int, Entry]] = enumerate(source.entries())
    notes, unread = list(source.notes), np.empty(0, np.uint64)
    if source.kind == "image" and most_decoded is not None and source.count > most_decoded:
        chosen, unread = choose_sample(source, name, most_decoded, grouped)
        entries = compress(entries, chosen)
        if len(unread):
            notes.append(
                f"The {name} set has {source.count:,} images. {chosen.sum():,} of them, chosen by "
                "a hash, were decoded and used; the rest were only searched for identical files."
            )

    skipped, groups, strata, lines = [], [], [], array("q")
    unusable = {}
    with progress.task(f"Reading the {name} set", source.count - len(unread)) as advance:
        for batch in _batches(entries):
            faults = {record: _label_fault(entry, grouped, stratified) for record, entry in batch}
            faults |= shelf.add({record: e.cell for record, e in batch if not faults[record]})
            for record, entry in batch:
                if fault := faults[record]:
                    skipped.append(Skipped(source.where(record), str(fault)))
                    unusable[record] = label_text(entry.group) if grouped else ""
                    continue
                groups += [label_text(entry.group)] if grouped else []
                strata += [label_text(entry.stratum)] if stratified else []
                lines.extend(entry.lines or ())
            advance(len(batch))
    if not shelf.records:
        raise _nothing_usable(source, skipped)

    records, ids = np.array(shelf.records), np.frombuffer(shelf.ids, "S32")
    if source.kind == "text":  # sampled by content, so that order plays no part
        sample = np.argpartition(ids, min(_SAMPLE, len(ids)) - 1)[:_SAMPLE]
        texts = (str(shelf.load([row])[0]) for row in sample)
        require_content(texts, source.name)
    return ItemSet(
        source=source.name if source.layout.path else f"the {name} set",
        kind=source.kind,
        ids=ids,
        load=shelf.load,
        where=lambda row: source.where(int(records[row])),
        sketches=shelf.sketches(),
        storage=shelf.storage(),
        groups=np.array(groups, object) if grouped else None,
        strata=np.array(strata, object) if stratified else None,
        skipped=skipped,
        notes=notes + shelf.notes(),
        layout=replace(
            source.layout,
            records=records,
            unusable=unusable,
            lines=np.reshape(lines, (-1, 2)) if lines else None,
        ),
        stored_hashes=np.array(shelf.stored_hashes, np.uint64),
        unread=unread,
    )


def _batches(entries: Iterable[tuple[int, Entry]]) -> Iterator[list[tuple[int, Entry]]]:
    batch, size = [], 0
    for record, entry in entries:
        batch.append((record, entry))
        size += len(entry.cell) if isinstance(entry.cell, str | bytes) else 0
        if len(batch) == _BATCH_ITEMS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _label_fault(entry: Entry, grouped: bool, stratified: bool) -> str | None:
    if grouped and not label_text(entry.group):
        return "empty cell in the --group column"
    if stratified and not label_text(entry.stratum):
        return "empty cell in the --stratify column"
    return None


def _nothing_usable(source: Source, skipped: list[Skipped]) -> InputError:
    example = {skip.reason: skip.where for skip in reversed(skipped)}
    found = "; ".join(
        f"{reason} ({count:,}, such as {example[reason]})"
        for reason, count in Counter(skip.reason for skip in skipped).most_common(5)
    )
    cure = (
        "Check the files."
        if source.layout.files
        else "Check --column. Paths start from the table's folder, and URLs are never fetched."
    )
    notes = "".join(f" {note}" for note in source.notes)
    return InputError(f"{source.name} has no usable {source.kind}s. Found: {found}.{notes} {cure}")
