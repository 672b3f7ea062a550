"""How good a model is, and whether the references are like the target."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainedon.results.common import Check
from trainedon.shadows.learner import Task

_CHANCE_Z = 3.0
_TOLERANCES = {"error": 0.15, "doubt": 0.35}  # log ratios, beyond the references' own spread
_FLOOR = 1e-3  # differences between errors far below this mean nothing


def truth(task: Task, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What a perfect model would predict, in the shape of `outputs`."""
    if task == "classes":
        return (labels[:, None] == np.arange(outputs.shape[1])).astype(np.float32)
    return labels if task == "values" else (labels >= 0).astype(np.float32)


def predictions(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Probabilities, or values."""
    return outputs if task == "values" else np.exp(outputs)


def beats_chance(task: Task, outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Whether predictions follow the labels. Unlike accuracy, this works for rare classes."""
    if task == "tokens":
        return _perplexity(outputs, labels) < 0.8 * (labels.max() + 1)
    predicted, true = predictions(task, outputs).astype(float), truth(task, outputs, labels)
    together = ((predicted - predicted.mean(0)) * (true - true.mean(0))).sum(1)
    varies = np.ptp(predicted, axis=0).max() > 0
    return bool(varies and together.sum() > _CHANCE_Z * np.sqrt((together**2).sum()))


def describe(task: Task, outputs: np.ndarray, labels: np.ndarray) -> str:
    if task == "tokens":
        return f"perplexity {_perplexity(outputs, labels):,.1f}"
    if task == "values":
        return f"R² {1 - _errors(task, outputs, labels)['error']:.3f}"
    accuracy, confidence = (outputs.argmax(1) == labels).mean(), np.exp(outputs.max(1)).mean()
    return f"accuracy {accuracy:.1%} at confidence {confidence:.1%}"


def against_chance(task: Task, outputs: np.ndarray, labels: np.ndarray) -> str:
    if task == "classes":
        chance = f"{np.bincount(labels).max() / len(labels):.1%}"
    else:
        chance = "0" if task == "values" else f"about {labels.max() + 1:,}"
    return f"{describe(task, outputs, labels)}, where chance is {chance}"


def resemblance(
    task: Task,
    target: np.ndarray,
    references: Sequence[np.ndarray],
    unseen: Sequence[np.ndarray],
    labels: np.ndarray,
) -> Check:
    """Compare each reference with the target on the proxy rows whose origins neither has seen."""
    pairs = [
        (target[u], theirs[u], labels[u]) for theirs, u in zip(references, unseen, strict=True)
    ]
    errors = [(_errors(task, ours, y), _errors(task, theirs, y)) for ours, theirs, y in pairs]
    ratios = {
        name: np.log([(ours[name] + _FLOOR) / (theirs[name] + _FLOOR) for ours, theirs in errors])
        for name in errors[0][0]
    }
    passed = all(abs(r.mean()) <= _TOLERANCES[name] + 2 * r.std() for name, r in ratios.items())
    ours, theirs, truths = (np.concatenate(part) for part in zip(*pairs[:4], strict=True))
    detail = (
        f"On proxy origins the target has {describe(task, ours, truths)}; "
        f"the references have {describe(task, theirs, truths)}."
    )
    if not passed:
        detail += (
            " They do not resemble it, so no origin is called missing. Pass the target's own "
            "`train` function, set training_rows, add proxy origins, or check that the target "
            "never saw them."
        )
    return Check("resemblance", passed, float(np.exp(ratios["error"].mean())), detail)


def row_errors(task: Task, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(N,) the size of each row's error."""
    if task == "tokens":
        return -(outputs * (labels >= 0)).sum(1) / (labels >= 0).sum(1)
    return np.linalg.norm(predictions(task, outputs) - truth(task, outputs, labels), axis=1)


def _perplexity(outputs: np.ndarray, labels: np.ndarray) -> float:
    return float(np.exp(-outputs[labels >= 0].mean(dtype=float)))


def _errors(task: Task, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    if task == "tokens":
        return {"error": _perplexity(outputs, labels)}
    squares = ((predictions(task, outputs) - truth(task, outputs, labels)) ** 2).mean(0, float)
    if task == "values":
        return {"error": float(squares.sum() / (labels.var(0, float).sum() or 1))}
    return {"error": float(squares.sum()), "doubt": float(1 - np.exp(outputs.max(1)).mean())}
