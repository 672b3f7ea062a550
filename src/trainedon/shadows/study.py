"""Tries the paper's settings on proxy origins, to choose among them and to plot them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from trainedon.errors import InputError
from trainedon.models.hub import list_names
from trainedon.results.origins import Analysis, Point
from trainedon.shadows import bags, quality
from trainedon.shadows.bags import Reading
from trainedon.shadows.knobs import Feature, Knobs, Meta
from trainedon.shadows.learner import Layer, Learner, Rows
from trainedon.shadows.meta import OUTPUT, MetaModel, Setting, origin_means, read
from trainedon.shadows.references import Audit, Reference
from trainedon.stats.ranks import auc, balanced_accuracy

_LAYERS_TRIED = 4
_EPOCHS = (1, 2, 4)
_LABELS_SHOWN = 10


def layers_to_try(learner: Learner, knobs: Knobs) -> list[Layer]:
    """The layer that the user named, or else a few from first to last."""
    layers = [*learner.layers(), Layer(OUTPUT, "output", 0)]
    if knobs.layer is None:
        spaced = np.linspace(0, len(layers) - 1, _LAYERS_TRIED).round().astype(int)
        return [layers[index] for index in np.unique(spaced)]
    if named := [layer for layer in layers if layer.name == knobs.layer]:
        return named
    names = list_names([layer.name for layer in layers], most=40)
    raise InputError(f"The model has no layer {knobs.layer!r}. Set layer to one of: {names}.")


class Study:
    """A meta-model learns on one shadow model, and is tried on a second that plays the target."""

    def __init__(
        self,
        audit: Audit,
        teacher: Reference,
        player: Reference,
        most: int,
        rng: np.random.Generator,
    ) -> None:
        """Uses at most `most` proxy origins."""
        self.audit, self.shadows, self.seed = audit, (teacher, player), int(rng.integers(2**31))
        self.origins = rng.permutation(np.flatnonzero(audit.plan.proxy))[:most]
        self.used = audit.fresh & np.isin(audit.scored.origin, self.origins)
        self.rows = audit.scored.take(self.used)
        self.analyses: list[Analysis] = []
        self._readings: dict[str, list[Reading]] = {}
        self._tried: dict[Setting, tuple[float, float, float]] = {}

    def choose(self, *, meta_models: bool) -> Setting:
        """Vary one thing at a time, keep the best, and record each comparison."""
        knobs = self.audit.knobs
        whole = int(np.median(np.unique(self.rows.origin, return_counts=True)[1]))
        sizes = sorted({min(size, whole) for size in (2, 5, 10, 20, whole)})
        layers = {layer.name: layer for layer in layers_to_try(self.audit.learner, knobs)}
        choices: dict[str, list[Any]] = {
            "layer": list(layers),
            "feature": [knobs.feature] if knobs.feature else list(get_args(Feature)),
            "bag_size": [knobs.bag_size] if knobs.bag_size else sizes,
            "meta": [knobs.meta] if knobs.meta else list(get_args(Meta))[: 3 if meta_models else 1],
        }
        best = Setting(
            OUTPUT, knobs.feature or "statistics", choices["bag_size"][-1], choices["meta"][0]
        )
        for name, values in choices.items():
            settings = [replace(best, **{name: value}) for value in values]
            points = [
                Point(str(value), *self._try(setting), **self._facts(name, value, layers))
                for value, setting in zip(values, settings, strict=True)
            ]
            best = max(settings, key=lambda setting: self._try(setting)[1])
            self.analyses.append(Analysis(name, points, str(getattr(best, name))))
        return best

    def _facts(self, name: str, value: Any, layers: dict[str, Layer]) -> dict[str, Any]:
        if name == "layer" and value != OUTPUT:
            return {"note": f"{layers[value].kind}, {layers[value].parameters:,} weights"}
        return {"coverage": bags.coverage(self.rows.origin, value)} if name == "bag_size" else {}

    def _try(self, setting: Setting) -> tuple[float, float, float]:
        if setting.layer not in self._readings:
            self._readings[setting.layer] = [
                read(self.audit.learner, s.model, self.rows, s.outputs[self.used], setting.layer)
                for s in self.shadows
            ]
        if setting not in self._tried:
            lesson, test = self._readings[setting.layer]
            self._tried[setting] = self._measure(setting, lesson, test, 1)
        return self._tried[setting]

    def _measure(
        self, setting: Setting, lesson: Reading, test: Reading, player: int
    ) -> tuple[float, float, float]:
        """Balanced accuracy and AUC per origin, and accuracy per bag, over two folds."""
        fold, members = self.audit.plan.fold % 2, self.shadows[0].members
        of_bags, owner = MetaModel(setting, lesson, members, fold, self.seed).bag_scores(test)
        scores, member = origin_means(of_bags, owner, len(fold)), self.shadows[player].members
        inside, outside = (scores[self.origins[side[self.origins]]] for side in (member, ~member))
        per_bag = balanced_accuracy(of_bags[member[owner]], of_bags[~member[owner]], 0.5)
        return balanced_accuracy(inside, outside, 0.5), auc(inside, outside), per_bag

    def vary_epochs(self, setting: Setting) -> None:
        """Train one shadow onward from the target, and measure it as the epochs add up."""
        learner = self.audit.learner
        if not learner.can_continue:
            return
        members = self.shadows[0].members & np.isin(
            np.arange(len(self.audit.plan.proxy)), self.origins
        )
        if not members.any():
            return
        rows, model, points = self.audit.training_rows(members), learner.model, []
        for epochs, more in zip(_EPOCHS, np.diff(_EPOCHS, prepend=0).tolist(), strict=True):
            with learner.running(None, rows.inputs):
                model = learner.onward(model, rows, more, self.seed + epochs)
            reading = read(
                learner, model, self.rows, learner.predict(model, self.rows), setting.layer
            )
            points.append(Point(str(epochs), *self._measure(setting, reading, reading, 0)))
        self.analyses.append(Analysis("shadow_epochs", points, None))


def label_correlations(learner: Learner, rows: Rows, member: np.ndarray) -> dict[str, float]:
    """Pearson's r between each row's label and `member` (N,), for the strongest few labels."""
    if learner.task == "tokens" or member.all() or not member.any():
        return {}
    names = learner.classes or [f"value {index + 1}" for index in range(rows.labels.shape[1])]
    labels = quality.truth(learner.task, np.empty((0, len(names))), rows.labels)
    found = {
        str(name): float(np.corrcoef(column, member)[0, 1])
        for name, column in zip(names, labels.T, strict=True)
        if np.ptp(column) > 0
    }
    strongest = sorted(found, key=lambda name: -abs(found[name]))[:_LABELS_SHOWN]
    return {name: r for name, r in found.items() if name in strongest}
