"""From the tables to rows that a model takes, refusing what no audit could use."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from trainedon.audits.origins_tables import SIDES, Table
from trainedon.errors import InputError
from trainedon.models.hub import list_names
from trainedon.results.origins import TableSummary
from trainedon.shadows.forms import choose_form
from trainedon.shadows.labels import encode_labels
from trainedon.shadows.learner import Form, Learner, Rows, has_gaps
from trainedon.shadows.plan import proxies_needed
from trainedon.shadows.repeats import find_repeats
from trainedon.shadows.vectors import as_vectors

PROXY_ADVICE = (
    "A proxy table has the query table's columns, and rows from origins that the model surely "
    "never saw: users who joined after it was trained, say, or origins that you set aside at "
    "random before training. Move such origins' rows from the query table to a table of their own."
)


@dataclass(frozen=True)
class Origins:
    """Rows sorted by origin and shuffled within each, by their content and the seed alone."""

    rows: Rows
    names: np.ndarray  # (G,)
    proxy: np.ndarray  # (G,)
    too_small: dict[str, int]  # queried origins that have too few usable rows, and how many
    summaries: dict[str, TableSummary]
    repeats_kept: bool  # rows repeat, but are too coarse to tell copies from coincidences


def make_rows(
    table: Table,
    learner: Learner,
    sources: dict[str, Any],
    prepare: Form | None,
    *,
    min_rows: int,
    alpha: float,
    rng: np.random.Generator,
) -> Origins:
    _require_disjoint(table.index)
    _require_enough(table, min_rows, alpha)
    usable = table.usable
    features = table.features.iloc[usable].reset_index(drop=True)
    inputs = _inputs(features, table, learner, prepare)
    lengths = features.iloc[:, 0].str.len().to_numpy(int) if table.kind == "text" else None
    rows = Rows(inputs, np.zeros(len(usable)), usable, lengths)  # `origin` numbers rows for now
    if not prepare and table.kind is None:
        rows = _without_gaps(rows, table, learner)
    rows = _labelled(rows, table, learner)
    _require_enough(table, min_rows, alpha)

    rows = rows.take(np.isin(rows.origin, table.usable))
    origin = table.index.origin.iloc[rows.origin]
    hashes = _hashes(table.features.iloc[rows.origin], rows.labels, origin)
    order = np.lexsort((hashes, pd.factorize(origin.to_numpy(), sort=True)[0]))
    rows, hashes = rows.take(order), hashes[order]
    repeats_kept = _skip_repeats(rows, table, min_rows)
    _require_enough(table, min_rows, alpha)

    left = np.flatnonzero(np.isin(rows.origin, table.usable))
    numbers, names, in_proxy = _numbered(table, rows.origin[left])
    hashes, order = hashes[left], np.lexsort((rng.random(len(left)), numbers))
    summaries = {
        side: _summary(table, side, sources[side], hashes[in_proxy == (side == "proxy")])
        for side in SIDES
    }
    return Origins(
        replace(rows.take(left[order]), origin=numbers[order]),
        names,
        np.bincount(numbers, in_proxy) > 0,
        _too_small(table, set(names)),
        summaries,
        repeats_kept,
    )


def _inputs(features: pd.DataFrame, table: Table, learner: Learner, prepare: Form | None) -> Any:
    if prepare:
        learner.require_accepted(inputs := _prepared(prepare, features))
        return inputs
    index = table.index.iloc[table.usable]

    def order() -> np.ndarray:
        hashes = _hashes(features, index.label.to_numpy(), index.origin)
        return np.unique(hashes, return_index=True)[1]

    return choose_form(learner, features, table.kind, index.label.to_numpy(), order)(features)


def _numbered(table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These rows' origins as numbers, the names of those, and which rows are the proxy's."""
    index = table.index.iloc[rows]
    numbers, names = pd.factorize(index.origin.to_numpy(), sort=True)
    return numbers, names, (index.side == "proxy").to_numpy()


def _skip_repeats(rows: Rows, table: Table, min_rows: int) -> bool:
    """Returns whether some had to stay."""
    numbers, _, in_proxy = _numbered(table, rows.origin)
    proxy = np.bincount(numbers, in_proxy) > 0
    repeats = find_repeats(replace(rows, origin=numbers), as_vectors(rows), proxy, min_rows)
    table.skip(rows.origin[repeats.within], "repeats a row of its origin")
    table.skip(rows.origin[repeats.across], "another origin holds it too")
    return repeats.natural


def _require_disjoint(index: pd.DataFrame) -> None:
    query, proxy = (set(index.origin[index.side == side]) - {""} for side in SIDES)
    if shared := query & proxy:
        raise InputError(
            f"{len(shared):,} origins are in both the query and the proxy table: "
            f"{list_names(shared)}. Keep each in one. {PROXY_ADVICE}"
        )


def _require_enough(table: Table, min_rows: int, alpha: float) -> None:
    """Set aside the origins that have too few rows, and stop if too few origins are left."""
    index = table.index
    sizes = index.origin.map(index.origin.iloc[table.usable].value_counts()).fillna(0)
    table.skip((sizes < min_rows).to_numpy(), "too few rows")
    left = index.iloc[table.usable]
    query, proxy = (left.origin[left.side == side].nunique() for side in SIDES)
    if not query:
        raise InputError(
            f"No queried origin has {min_rows} usable rows{_left_out(table, 'query')}. "
            "Check --origin, add rows, or lower the minimum with --set min_rows=N."
        )
    if proxy < (needed := proxies_needed(alpha)):
        raise InputError(
            f"The proxy table has {proxy} origins with {min_rows} or more usable rows"
            f"{_left_out(table, 'proxy')}. At alpha {alpha:g} it needs at least {needed}, and "
            f"{5 * needed} are better. Add origins, or raise --alpha. {PROXY_ADVICE}"
        )


def _skipped(table: Table, side: str) -> dict[str, int]:
    counts = Counter(table.index.skipped[table.index.side == side])
    counts["empty row"] = table.empty_rows[side]
    return {reason: count for reason, count in sorted(counts.items()) if reason and count}


def _left_out(table: Table, side: str) -> str:
    reasons = [f"{reason}: {count:,}" for reason, count in _skipped(table, side).items()]
    return f" (rows left out: {'; '.join(reasons)})" if reasons else ""


def _prepared(prepare: Form, features: pd.DataFrame) -> Any:
    inputs = prepare(features.copy())
    if sparse.issparse(inputs):
        inputs = inputs.tocsr()
    elif not isinstance(inputs, pd.DataFrame):
        texts = isinstance(next(iter(inputs), None), str)
        inputs = np.asarray(inputs, dtype=object if texts else None)
    if inputs.shape[:1] != (len(features),):
        raise InputError(
            f"`prepare` returned shape {inputs.shape} for {len(features):,} rows. "
            "Have it return one entry a row."
        )
    return inputs


def _without_gaps(rows: Rows, table: Table, learner: Learner) -> Rows:
    gaps = has_gaps(rows.inputs)
    if not gaps.any() or learner.accepts_gaps(rows.take(gaps).inputs):
        return rows
    table.skip(rows.origin[gaps], "a feature is missing")
    return rows.take(~gaps)


def _labelled(rows: Rows, table: Table, learner: Learner) -> Rows:
    if not len(rows):
        return rows
    if learner.task == "tokens":
        labels = learner.token_ids(rows.inputs)
        table.skip(rows.origin[(labels < 0).all(axis=1)], "text too short")
    else:
        texts = table.index.label.iloc[rows.origin].tolist()
        learner.settle(rows.inputs, texts)
        labels = encode_labels(learner, texts)
    return Rows(rows.inputs, labels, rows.origin, rows.lengths)


def _hashes(features: pd.DataFrame, labels: np.ndarray, origin: pd.Series) -> np.ndarray:
    """One number a row that depends on its content, and not on how a file stored it."""
    columns = [origin.to_numpy(), labels[:, 0] if labels.ndim > 1 else labels]
    for _, cells in features.items():
        numeric = cells.dtype.kind in "fiub"
        columns.append(
            cells.to_numpy(np.float32, na_value=np.nan) if numeric else list(map(_key, cells))
        )
    return pd.util.hash_pandas_object(
        pd.DataFrame(dict(enumerate(columns))), index=False
    ).to_numpy()


def _key(cell: Any) -> str:
    content = cell.tobytes() if hasattr(cell, "tobytes") else ascii(cell).encode()
    return hashlib.sha256(content).hexdigest()


def _summary(table: Table, side: str, source: Any, hashes: np.ndarray) -> TableSummary:
    used = table.index.iloc[table.usable]
    return TableSummary(
        source=os.fspath(source) if isinstance(source, str | os.PathLike) else "in memory",
        fingerprint=hashlib.sha256(np.sort(hashes).astype("<u8").tobytes()).hexdigest(),
        origins=used.origin[used.side == side].nunique(),
        rows=len(hashes),
        skipped=_skipped(table, side),
    )


def _too_small(table: Table, kept: set[str]) -> dict[str, int]:
    query = table.index[table.index.side == "query"]
    usable = Counter(query.origin[query.skipped == "too few rows"])
    return {name: usable[name] for name in sorted(set(query.origin) - kept - {""})}
