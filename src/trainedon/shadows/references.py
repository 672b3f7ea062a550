"""Trains the models that stand in for the target, and checks that they can."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pickle import PicklingError
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from trainedon import progress
from trainedon.cluster import Cluster
from trainedon.errors import ModelError
from trainedon.shadows import quality
from trainedon.shadows.failures import explained
from trainedon.shadows.knobs import Knobs
from trainedon.shadows.learner import Learner, Rows
from trainedon.shadows.plan import Plan

Probe = Callable[[Learner, Any, Rows, np.ndarray], Any]  # (learner, model, rows, its outputs)
_TRIES = 2  # references that may fail to learn before the audit stops


@dataclass(frozen=True)
class Audit:
    """What every method starts from."""

    learner: Learner
    rows: Rows
    plan: Plan
    knobs: Knobs
    scored: Rows  # the rows that `plan.scored` marks
    target: np.ndarray  # the target's outputs on those
    cluster: Cluster | None = None  # where the references are trained, if not here

    @property
    def fresh(self) -> np.ndarray:
        """Which of the scored rows no reference trains on."""
        return self.plan.fresh[self.plan.scored]

    def training_rows(self, members: np.ndarray) -> Rows:
        return self.rows.take(members[self.rows.origin] & self.plan.trained)


@dataclass(frozen=True)
class Reference:
    members: np.ndarray  # (G,) the origins that it was trained on
    outputs: np.ndarray  # on the scored rows
    probed: Any  # what the probe found
    model: Any  # None unless it was kept


@dataclass(frozen=True)
class Scores:
    """What a method finds. Higher means present."""

    target: np.ndarray  # (G,) every origin's score on the target, proxy origins included
    members: np.ndarray  # scores of proxy origins on references that were trained on them
    strangers: np.ndarray  # and on references that were not


def train_references(
    audit: Audit,
    members: np.ndarray,
    rng: np.random.Generator,
    *,
    keep: int,
    probe: Probe | None = None,
    onward: bool = False,
) -> list[Reference]:
    """One reference per row of `members`. Only the first `keep` hold on to their model."""
    seeds = rng.integers(2**31, size=len(members)).tolist()
    epochs = audit.knobs.shadow_epochs if onward else None

    def jobs() -> Iterator[Any]:
        for index, (mine, seed) in enumerate(zip(members, seeds, strict=True)):
            rows = audit.training_rows(mine)
            arguments = (audit.learner, rows, audit.scored, seed, epochs, probe, index < keep)
            yield delayed(_train)(*arguments)

    try:
        return _collect(audit, members, jobs(), audit.knobs.jobs or audit.learner.jobs)
    except (PicklingError, BrokenProcessPool):  # the model or `train` cannot leave this process
        return _collect(audit, members, jobs(), 1)


def _collect(
    audit: Audit, members: np.ndarray, jobs: Iterator[Any], at_once: int
) -> list[Reference]:
    done: list[Reference] = []
    with progress.task("Training references", len(members)) as advance:
        if audit.cluster is None:
            results = Parallel(at_once, return_as="generator", batch_size=1, max_nbytes=None)(jobs)
        else:  # the learner holds the target's weights, and is sent only once
            work, device = partial(_train, audit.learner), getattr(audit.learner, "device", "cpu")
            results = audit.cluster.starmap(work, (job[1][1:] for job in jobs), str(device))
        try:
            for mine, result in zip(members, results, strict=True):
                done.append(Reference(mine, *result))
                if len(done) == _TRIES:
                    _require_learning(audit, done)
                advance(1)
        finally:
            with warnings.catch_warnings(action="ignore"):  # joblib warns of cancelled work
                results.close()
    return done


def _train(
    learner: Learner,
    rows: Rows,
    scored: Rows,
    seed: int,
    epochs: int | None,
    probe: Probe | None,
    keep: bool,
) -> tuple[np.ndarray, Any, Any]:
    cure = (
        "If you passed `train`, it must work as train(model, inputs, labels); otherwise give more "
        "proxy rows, or pass one."
    )
    with explained(f"Training a reference on {len(rows):,} rows failed", cure, rows.inputs):
        if epochs is None:
            model = learner.fit(rows, seed)
        else:
            model = learner.onward(learner.model, rows, epochs, seed)
    outputs = learner.predict(model, scored)
    return outputs, probe and probe(learner, model, scored, outputs), model if keep else None


def _require_learning(audit: Audit, first: list[Reference]) -> None:
    task, labels = audit.learner.task, audit.scored.labels[audit.fresh]
    outputs = [reference.outputs[audit.fresh] for reference in first]
    cure = (
        "Check that --label and --features are right, and that `train` updates the model that it "
        "is handed; for the default recipe, try --set epochs=N or --set learning_rate=R."
    )
    if not any(quality.beats_chance(task, output, labels) for output in outputs):
        raise ModelError(
            "The reference models learn nothing: "
            f"{quality.against_chance(task, outputs[0], labels)}. {cure}"
        )
    if np.array_equal(*outputs):
        raise ModelError(
            "The reference models learn nothing: two that were trained on different rows give "
            f"the same outputs, with {quality.describe(task, outputs[0], labels)}. {cure}"
        )
