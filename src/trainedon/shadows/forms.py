"""Which form of its inputs was a model trained on?

That it runs on one proves nothing: broadcasting lets a colour network take grey images, and any
network takes pixels on the wrong scale. So where it runs on several, the labels decide.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from trainedon.data import Kind
from trainedon.errors import InputError, ModelError
from trainedon.models.faults import NoMemoryError
from trainedon.shadows.labels import encode_labels
from trainedon.shadows.learner import Form, Learner, Rows, has_gaps

_SAMPLE = 1000
_BETTER_Z = 3.0  # how clearly a form must beat the likeliest one


def choose_form(
    learner: Learner,
    features: pd.DataFrame,
    kind: Kind | None,
    labels: np.ndarray,
    order: Callable[[], np.ndarray],
) -> Form:
    """`order` gives the rows to try, in an order that the table's own has no part in."""
    forms = learner.forms(features, kind)
    probe = features.iloc[np.argsort(has_gaps(features), stable=True)[:2]]
    accepted, refusals = {}, []
    for name, form in forms.items():
        try:
            learner.require_accepted(form(probe))
            accepted[name] = form
        except NoMemoryError:
            raise
        except ModelError as refusal:
            refusals.append(refusal)
    if not accepted:
        raise refusals[0]
    best = likeliest = next(iter(accepted))
    if len(accepted) > 1:
        rows = order()
        rows = rows[~has_gaps(features)[rows]][:_SAMPLE]
        merits = {}
        for name, form in accepted.items():
            with suppress(InputError, ModelError):  # the audit meets it again, if all fail
                merits[name] = _merits(learner, form(features.iloc[rows]), labels[rows].tolist())
        best = _best(merits) if merits else likeliest
    if best != likeliest:
        learner.notes += (f"The model was given {best}, on which it predicts best.",)
    return accepted[best]


def _merits(learner: Learner, inputs: np.ndarray, texts: list[str]) -> np.ndarray:
    """(N,) how well each row is predicted. Confidence earns nothing, and classes count alike."""
    trial = copy.copy(learner)
    trial.settle(inputs, texts)
    labels = encode_labels(trial, texts)
    outputs = trial.predict(trial.model, Rows(inputs, labels, np.zeros(len(labels))))
    if trial.task == "values":
        return -np.abs(outputs - labels).sum(1, dtype=float)
    return (outputs.argmax(1) == labels) / np.bincount(labels)[labels]


def _best(merits: dict[str, np.ndarray]) -> str:
    first = next(iter(merits))
    gains = {name: merit - merits[first] for name, merit in merits.items()}
    clear = [name for name, gain in gains.items() if gain.sum() > _BETTER_Z * np.linalg.norm(gain)]
    return max(clear, key=lambda name: gains[name].sum(), default=first)
