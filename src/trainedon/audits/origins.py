"""Which origins fed a model's training set?"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from trainedon.audits.origins_decision import decide, summarise
from trainedon.audits.origins_rows import PROXY_ADVICE, Origins, make_rows
from trainedon.audits.origins_tables import Columns, read_tables
from trainedon.cluster import connected
from trainedon.data import TableOptions
from trainedon.errors import InputError, ModelError, UsageError
from trainedon.folders import PathLike, require_free, staged
from trainedon.models.faults import unchained
from trainedon.results.common import FORMAT, now, versions, with_knobs
from trainedon.results.files import RECORD, REPORT, SCORES
from trainedon.results.origins import Analysis, OriginsResult
from trainedon.results.verify import ModelSummary
from trainedon.shadows import paper, quality
from trainedon.shadows.gain import gain_scores
from trainedon.shadows.knobs import Knobs
from trainedon.shadows.learner import Form, Learner, TargetOptions, Train
from trainedon.shadows.loading import import_function, open_target
from trainedon.shadows.plan import make_plan
from trainedon.shadows.references import Audit, Reference, Scores
from trainedon.shadows.study import Study, label_correlations, layers_to_try

METHODS = ("auto", "shadow", "mi", "random")
_TABLE = "origins.csv"
_ORIGINS_STUDIED = 120  # by `auto`, which only plots the paper's analyses


@unchained()
def origins(
    model: Any,
    *,
    query: Any,
    proxy: Any = None,
    origin: str,
    label: str | None = None,
    features: Sequence[str] | str | None = None,
    train: Train | str | None = None,
    method: str = "auto",
    alpha: float = 0.05,
    base: Any = None,
    classes: Sequence[Any] | str | None = None,
    prepare: Form | None = None,
    processor: Any = None,
    output_kind: str | None = None,
    max_length: int | None = None,
    trust_code: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int = 0,
    device: str | None = None,
    seed: int | None = None,
    set: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    ray: str | None = None,
) -> OriginsResult:
    """Find which origins (users, writers, counties) had rows in the model's training set.

    Parameters
    ----------
    model
        A scikit-learn estimator, a torch module, a transformers model, or a file, folder or
        Hugging Face name that holds one. It is left unchanged.
    query
        A DataFrame or file with a few rows of each origin in question. They need not be
        training rows.
    proxy
        The same for origins that the model surely never saw.
    origin, label, features
        Column names. `label` defaults to "label", and `features` to those that the model names,
        or else to all other columns.
    train
        `train(model, inputs, labels)` trains a fresh model in place, or returns a trained one,
        the way the target was trained. scikit-learn models need none.
    method
        "auto"; "shadow" for the published method; "mi" or "random" for its baselines.
    alpha
        The false discovery rate, among `present` and among `missing` origins.
    base
        The pre-trained model that the target was fine-tuned from.
    classes
        A torch module's labels, in the order of its outputs.
    prepare
        Turns a DataFrame of the feature columns into the model's inputs.
    set
        Knobs, such as {"references": 32}.
    out
        A folder for result.json, origins.csv, scores.parquet and report.html.
    ray
        The address of a running Ray cluster to train the references on. It receives the model
        and rows of both tables.

    docs/origins.md describes the other options, and what the statuses rest on.
    """
    started, seed = time.perf_counter(), seed or 0
    _check_options(proxy, method, alpha, seed)
    knobs = with_knobs(Knobs(), set)
    if out is not None:
        require_free(out, (RECORD, _TABLE, SCORES, REPORT))
    train = import_function(train) if isinstance(train, str) else train
    options = TargetOptions(
        train, base, _listed(classes), output_kind, processor, max_length, device, trust_code, knobs
    )
    learner = open_target(model, options)
    learner.training_rows = knobs.training_rows or learner.training_rows
    fingerprint = learner.fingerprint()  # before a prediction can leave anything in the model
    onward = method == "shadow" and knobs.start == "target"
    _check_knobs(learner, knobs, onward)

    rng = np.random.default_rng(seed)
    sources = {"query": query, "proxy": proxy}
    columns = Columns(origin, label, _listed(features))
    table = read_tables(sources, columns, learner, TableOptions(encoding, delimiter, skip_rows))
    data = make_rows(
        table, learner, sources, prepare, min_rows=knobs.min_rows, alpha=alpha, rng=rng
    )
    audit = _start(learner, data, knobs, rng)
    with connected(ray) as cluster:
        scores, references, analyses = _run(method, replace(audit, cluster=cluster), rng)
    decision = decide(audit, data, scores, references, alpha, onward, rng)

    queried = audit.scored.take(~data.proxy[audit.scored.origin])
    likely = scores.target[queried.origin] > decision.expected.threshold
    result = OriginsResult(
        format=FORMAT,
        method=method,
        alpha=alpha,
        summary=summarise(decision, knobs.min_rows),
        expected=decision.expected,
        checks=decision.checks,
        notes=list(learner.notes),
        references=len(references),
        analyses=analyses,
        label_correlations=label_correlations(learner, queried, likely),
        model=ModelSummary(_name(model), fingerprint),
        data=data.summaries,
        seed=seed,
        settings={
            "origin": str(origin),
            "label": None if learner.task == "tokens" else str(label or "label"),
            "features": [str(name) for name in table.features.columns],
            "task": learner.task,
            "train": train and _name(train),
            "base": None if base is None else _name(base),
            **asdict(knobs),
        },
        versions=versions(),
        seconds=time.perf_counter() - started,
        date=now(),
        table=decision.table,
        proxy_scores=pd.DataFrame({"origin": data.names, "score": scores.target})[data.proxy],
    )
    if out is not None:
        _write(result, out)
    return result


def _check_options(proxy: Any, method: str, alpha: float, seed: int) -> None:
    if proxy is None:
        raise UsageError(f"origins needs --proxy. {PROXY_ADVICE}")
    if method not in METHODS:
        raise UsageError(f"--method must be one of {', '.join(METHODS)}, not {method!r}.")
    if not 0 < alpha < 0.5:
        raise UsageError(f"--alpha must lie between 0 and 0.5, not {alpha}.")
    if seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}.")


def _check_knobs(learner: Learner, knobs: Knobs, onward: bool) -> None:
    layers_to_try(learner, knobs)
    if onward and not learner.can_continue:
        raise InputError(
            "This estimator has no partial_fit, so it cannot be trained onward. "
            "Leave out --set start=target."
        )


def _listed(names: Sequence[Any] | str | None) -> list[Any] | None:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return None if names is None else list(names)


def _name(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return getattr(value, "__name__", type(value).__name__)


def _start(learner: Learner, data: Origins, knobs: Knobs, rng: np.random.Generator) -> Audit:
    """Run the target, and stop before any training if its outputs are of no use."""
    plan = make_plan(data.rows.origin, data.proxy, knobs.max_rows, rng, learner.training_rows)
    scored = data.rows.take(plan.scored)
    target = learner.predict(learner.model, scored)
    if learner.task == "values" and target.shape[1] > 1:
        raise ModelError(
            f"The model predicts {target.shape[1]} values at once. Audit one at a time."
        )
    if (target == target[0]).all():
        raise ModelError(
            "The model's outputs are constant: it gives every row the same answer. Check that it "
            "is the trained model, and that --features are its inputs."
        )
    if not quality.beats_chance(learner.task, target, scored.labels):
        raise ModelError(
            "The model is no better than chance on these rows, and reference models would learn "
            f"nothing like it: {quality.against_chance(learner.task, target, scored.labels)}. "
            "Check --label, and that the features have the order and scale used in training."
        )
    return Audit(learner, data.rows, plan, knobs, scored, target)


def _run(
    method: str, audit: Audit, rng: np.random.Generator
) -> tuple[Scores, list[Reference], list[Analysis]]:
    if method == "random":
        return paper.random_scores(audit, rng), [], []
    if method == "mi":
        return *paper.membership_scores(audit, rng), []
    if method == "shadow":
        return paper.shadow_scores(audit, rng)
    scores, references = gain_scores(audit, rng)
    if not audit.knobs.analyses:
        return scores, references, []
    study = Study(audit, references[0], references[1], _ORIGINS_STUDIED, rng)
    study.vary_epochs(study.choose(meta_models=False))
    return scores, references, study.analyses


def _write(result: OriginsResult, out: PathLike) -> None:
    from trainedon.report.origins import render
    from trainedon.report.spreadsheet import as_csv

    everyone = pd.concat([result.table, result.proxy_scores.assign(status="proxy")])
    with staged(out) as folder:
        everyone.to_parquet(folder / SCORES, index=False)
        (folder / _TABLE).write_text(as_csv(result.table), encoding="utf-8", newline="")
        (folder / REPORT).write_text(render(result), encoding="utf-8")
        (folder / RECORD).write_text(result.to_json() + "\n", encoding="utf-8")
