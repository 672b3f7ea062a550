"""The options that an audit of sealed sets chose for itself, and which of them end the design.

Every option is a choice unless it is known to be unable to move a score, so a new one needs no
entry here. One that bears on the model is judged by what it does: the model is opened without it.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainedon.audits.case import Case
from trainedon.audits.opening import open_suspect
from trainedon.errors import TrainedOnError
from trainedon.methods import new_method
from trainedon.models import probe
from trainedon.models.cache import cache_key
from trainedon.models.encoder import ModelOptions
from trainedon.models.local import trial_query
from trainedon.results.defaults import METHOD_VERSION, SEALED_PRECISION
from trainedon.results.verify import Choice, Design, Effect

_KNOB = "set "
_TRIED_ON_THE_MODEL = ("access", "knobs")
_COMPARED = 32  # items whose prepared forms are compared; none is sent to the model
_ROUNDING = 1e-4
_BATCH_ROUNDING = 0.01  # a server in half precision rounds by what else is in the batch
_EFFECTS = {
    "changed": "The seal did not fix {}, so the design counts as declared.",
    "needed": "The model does not run without {}, which was the auditor's choice.",
    "default": "{} changes nothing in the sealed audit.",
    "stricter": "{} is stricter than the seal's.",
}


def claim_of(case: Case, choices: list[Choice]) -> Design:
    if case.seal is None:
        return "declared" if case.sources.random_split else "observational"
    return "declared" if any(one.effect == "changed" for one in choices) else "sealed"


def notes_on(choices: list[Choice]) -> list[str]:
    return [_EFFECTS[one.effect].format(f"{one.option} {one.value}".strip()) for one in choices]


def as_sealed(case: Case, options: ModelOptions) -> ModelOptions:
    """A seal also fixes the precision, which the hardware would otherwise choose."""
    if case.seal is None or case.format == 1 or options.precision != "auto":
        return options
    return replace(options, precision=SEALED_PRECISION)


def plan_choices(case: Case) -> list[Choice]:
    """Those that need no model to judge."""
    if case.seal is None:
        return []
    sealed, choices = case.seal.settings.shaping(), []
    for name, value in case.settings.shaping().items():
        if name not in _TRIED_ON_THE_MODEL and value != sealed[name]:
            stricter = name == "alpha" and value < sealed[name]
            choices.append(_choice(name, value, "stricter" if stricter else "changed"))
    if case.seal.method_version not in (None, METHOD_VERSION):
        choices.append(Choice("the method's version", str(METHOD_VERSION), "changed"))
    return choices


def untried_choices(case: Case, options: ModelOptions) -> list[Choice]:
    """Those that bear on the model, as they count if it is not asked."""
    return [_choice(name, value, "changed") for name, value in _given(case, options).items()]


def model_choices(case: Case, model: object, options: ModelOptions) -> list[Choice]:
    """The same, each tried on the model."""
    given = _given(case, options)
    if not given or case.format == 1:
        return untried_choices(case, options)
    whole = _behaviour(case, model, options, given)

    def keeping(kept: dict[str, Any]) -> Effect:
        try:
            return "default" if whole.equals(_behaviour(case, model, options, kept)) else "changed"
        except TrainedOnError:
            return "needed"

    together, kept, choices = keeping({}), given, []
    for name, value in given.items():
        rest = {key: one for key, one in kept.items() if key != name}
        effect = keeping(rest) if rest and together != "default" else together
        if effect == "default":  # dropped, or two options with one effect would excuse each other
            kept = rest
        choices.append(_choice(name, value, together if effect == "needed" else effect))
    return choices


def _defaults(options: ModelOptions) -> dict[str, Any]:
    return ModelOptions(options.kind, precision=SEALED_PRECISION).shaping() | {"batch_size": None}


def _given(case: Case, options: ModelOptions) -> dict[str, Any]:
    """Knobs come first, since one may exist only at the chosen access."""
    if case.seal is None:
        return {}
    given = {_KNOB + key: value for key, value in case.settings.method_knobs.items()}
    if case.settings.access != case.seal.settings.access:
        given["access"] = case.settings.access
    if case.format > 1:
        defaults = _defaults(options)
        given |= {
            key: vars(options)[key]
            for key, value in defaults.items()
            if vars(options)[key] != value
        }
    return given


def _choice(name: str, value: Any, effect: Effect) -> Choice:
    if name.startswith(_KNOB) or name in ("precision", "batch_size"):
        option = f"--set {name.removeprefix(_KNOB)}"
    else:
        option = f"--{name.replace('_', '-')}"
    plain = isinstance(value, str | int | float | os.PathLike)
    shown = "" if value is True else str(value) if plain else type(value).__name__
    return Choice(option, shown, effect)


@dataclass(frozen=True, eq=False)
class _Behaviour:
    """All that a score is made from: how items are prepared, and how the model answers."""

    setup: str
    answers: np.ndarray
    jitter: float

    def equals(self, other: _Behaviour) -> bool:
        if self.setup != other.setup or self.answers.shape != other.answers.shape:
            return False
        noise = max(3 * self.jitter, _ROUNDING * float(np.linalg.norm(self.answers)))
        return bool(np.linalg.norm(self.answers - other.answers) <= noise)


def _behaviour(
    case: Case, model: object, options: ModelOptions, kept: dict[str, Any]
) -> _Behaviour:
    assert case.seal is not None
    options = replace(options, **{k: kept.get(k, v) for k, v in _defaults(options).items()})
    knobs = {k.removeprefix(_KNOB): v for k, v in kept.items() if k.startswith(_KNOB)}
    name, access = case.settings.method, kept.get("access", case.seal.settings.access)
    with open_suspect(model, options, name, access) as suspect:
        method, preparer = new_method(name, suspect, knobs, 0), suspect.encoder.preparer
        samples = preparer.prepare(case.pool.load(range(min(_COMPARED, len(case.pool.ids)))))
        masked = [one for one in probe.probe_queries(preparer, options.kind) if one.hidden.any()]
        masked.append(trial_query(preparer, options.kind))  # shorter, so that it is padded
        first, second = (np.concatenate(suspect.ask(masked), axis=None) for _ in range(2))
        with suspect.singly():
            alone = np.concatenate(suspect.ask(masked), axis=None)
        jitter, size = float(np.linalg.norm(first - second)), np.linalg.norm(first)
        minds_batches = np.linalg.norm(first - alone) > max(3 * jitter, _BATCH_ROUNDING * size)
        setup = cache_key(
            *(suspect.access, suspect.encoder.precision, preparer.settings, method.knobs),
            [options.batch_size] * bool(minds_batches),
            *(part for one in samples for part in (one.values, one.cells)),
        )
    return _Behaviour(setup, alone, jitter)
