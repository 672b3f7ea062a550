"""Running a plan: the table of scores, look by look."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from trainedon import progress
from trainedon.audits.case import Case
from trainedon.audits.evidence import COVARIATE, REFERENCE, ROUGH, SCORE
from trainedon.audits.plan import Plan
from trainedon.controls.word_order import roughened
from trainedon.errors import InputError
from trainedon.methods.base import Item, Items, Method
from trainedon.methods.covariates import hidden_counts, sample_covariates
from trainedon.models.shown import shown
from trainedon.stats.looks import FEWEST


def score_looks(
    case: Case, plan: Plan, method: Method, reference: Method | None
) -> Iterator[pd.DataFrame]:
    """Yield the scores so far at each look. No query is made before a look is asked for."""
    methods = [method, reference] if reference else [method]
    for each in methods:
        each.suspect.start()
        each.fit(case.items(plan.fitted))
    parts = []
    for look, entries in enumerate(plan.added, start=1):
        label = f"Look {look} of at most {len(plan.added)}"
        part = _scored(case, entries, method, label)
        if reference:
            theirs = _scored(case, entries, reference, f"{label}, the reference", False)
            part = part.join(theirs, how="inner")
        if look == 1 and plan.roughened:
            private = part.index[~case.pool.published[part.index]].sort_values()
            part = part.join(_rough(case, private.to_numpy()[: plan.roughened], method))
        for each in methods:
            each.suspect.check()
        parts.append(_labelled(case, part, look))
        table = pd.concat(parts).sort_values(["look", "unit", "id"], ignore_index=True)
        _require_sound(table, method, reference, FEWEST // 2 if case.format > 1 else 1)
        yield table


def _scored(
    case: Case, entries: np.ndarray, method: Method, label: str, suspected: bool = True
) -> pd.DataFrame:
    """A row for each of the entries that the model can be asked about, indexed by entry."""
    items = case.items(entries)
    names = [(SCORE if suspected else REFERENCE) + name for name in method.names]
    frames = []
    with progress.task(label, len(items)) as advance:
        for chunk in method.chunks(items):
            index = entries[[item.position for item in chunk]]
            frame = pd.DataFrame(method.score(chunk), index, names)
            if suspected:
                covariates = _covariates(case, case.pool.units[index], chunk, method)
                frame = frame.join(covariates.add_prefix(COVARIATE).set_axis(index))
                frame["truncated"] = [item.sample.truncated for item in chunk]
            frames.append(frame)
            advance(len(chunk))
    if not frames:
        raise InputError(_unreadable(method))
    return pd.concat(frames)


def _rough(case: Case, entries: np.ndarray, method: Method) -> pd.DataFrame:
    """The scores of these texts with their long words out of place."""
    items, names = case.items(entries), [ROUGH + name for name in method.names]
    ids = [f"{one} roughened" for one in items.ids]
    rough = Items(ids, items.mask_keys, lambda some: [*map(roughened, items.load(some))])
    table = pd.DataFrame(np.nan, entries, names)
    for chunk in method.chunks(rough):
        table.iloc[[item.position for item in chunk]] = method.score(chunk)
    return table


def _covariates(case: Case, units: np.ndarray, chunk: list[Item], method: Method) -> pd.DataFrame:
    """What makes these items hard for any model, the most telling column first."""
    builtin, controls = case.controlled
    contents = [item.content for item in chunk]
    if controls and controls.unseen and case.pool.kind == "image":  # texts come as shown
        contents = [
            shown(method.suspect.encoder.preparer, one.content, one.sample) for one in chunk
        ]
    hidden = [hidden_counts(item, method) for item in chunk]
    theirs = builtin.of(contents, units, hidden)
    ours = sample_covariates(chunk, method.suspect.kind)
    return pd.concat([theirs.iloc[:, :1], ours, theirs.iloc[:, 1:]], axis=1)


def _labelled(case: Case, part: pd.DataFrame, look: int) -> pd.DataFrame:
    """Only now do the scores meet their sets."""
    pool = case.pool
    if pool.paired:  # a twin that could not be scored takes its partner out
        part = part[pd.Series(pool.mask_keys[part.index]).duplicated(keep=False).to_numpy()]
    return labels_of(case, part.index.to_numpy(), look).join(part)


def labels_of(case: Case, entries: np.ndarray, look: int) -> pd.DataFrame:
    pool = case.pool
    labels = {
        "id": pool.ids[entries].astype(str),
        "set": np.where(pool.published[entries], "published", "private"),
        "unit": pool.units[entries],
        "stratum": pool.strata[entries],
        "look": look,
    }
    return pd.DataFrame(labels, index=entries)


def _require_sound(
    table: pd.DataFrame, method: Method, reference: Method | None, fewest: int
) -> None:
    units = table.groupby(["stratum", "set"])["unit"].nunique().unstack(fill_value=0)
    if units.shape[1] < 2 or units.min(axis=1).sum() < fewest:
        raise InputError(_unreadable(method))
    for prefix, each in ((SCORE, method), (REFERENCE, reference)):
        if each is not None:
            scores = table[[prefix + name for name in each.names]].to_numpy()
            varies = np.ptp(scores, axis=0) > 1e-6 * np.abs(scores).max(axis=0)
            if not (np.isfinite(scores).all() and varies.all()):
                raise each.suspect.constant()


def _unreadable(method: Method) -> str:
    return (
        f"{method.suspect.encoder.name} finds too little to hide in most of these items. Check "
        "--column and --max-length, and that the model reads this language."
    )
