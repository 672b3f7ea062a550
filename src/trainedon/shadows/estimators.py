"""scikit-learn estimators and pipelines as targets. References are clones."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils.validation import check_is_fitted

from trainedon.data import Kind
from trainedon.errors import ModelError
from trainedon.shadows.failures import explained
from trainedon.shadows.fingerprint import state_fingerprint
from trainedon.shadows.learner import WIDEST_LAYER, Form, Layer, Learner, Rows, Train, has_gaps
from trainedon.shadows.pixels import pixel_forms

_LEAST_PROBABILITY = 1e-12  # stands in for an exact 0
_ACTIVATIONS = {
    "identity": lambda x: x,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


class EstimatorLearner(Learner):
    def __init__(self, model: Any, train: Train | None = None) -> None:
        _require_usable(model)
        self.model, self.train = model, train
        self.task = "classes" if is_classifier(model) else "values"
        self.classes = model.classes_.tolist() if is_classifier(model) else None
        if hasattr(model, "feature_names_in_"):
            self.columns = list(model.feature_names_in_)
        self.text_columns = frozenset(_text_categories(model))
        self.training_rows = max(map(_rows_seen, _parts(model))) or None
        self.can_continue = hasattr(_last_step(model), "partial_fit")

    def fingerprint(self) -> str:
        return state_fingerprint(self.model)

    def forms(self, features: pd.DataFrame, kind: Kind | None) -> Mapping[str, Form]:
        if kind == "image":
            return pixel_forms(features, [(False, True), (True, True)])
        if self.columns:
            return {"named columns": lambda table: table}
        if kind == "text":
            return {
                "a list of texts": lambda table: table.to_numpy(object)[:, 0],
                "a column of texts": lambda table: table.to_numpy(object),
            }
        if isinstance(features.iat[0, 0], np.ndarray | list):
            return {"vectors": lambda table: np.stack(list(map(np.ravel, table.iloc[:, 0])))}
        return {"columns": pd.DataFrame.to_numpy}

    def require_accepted(self, inputs: Any) -> None:
        probe = getattr(inputs, "iloc", inputs)[np.argsort(has_gaps(inputs), stable=True)[:2]]
        cure = "Name the columns that it was trained on with --features, in the same order."
        with explained("The model refuses these features", cure, probe), _quiet():
            self.model.predict(probe)

    def accepts_gaps(self, inputs: Any) -> bool:
        try:
            with _quiet():
                self.model.predict(inputs)
        except (ValueError, TypeError, AttributeError):
            return False
        return True

    def fit(self, rows: Rows, seed: int) -> Any:
        fresh = clone(self.model)
        names = fresh.get_params()
        fresh.set_params(**{name: seed for name in names if name.endswith("random_state")})
        fresh.set_params(**{name: False for name in names if name.endswith("verbose")})
        _allow_new_categories(fresh)
        with _quiet():
            if self.train is None:
                return fresh.fit(rows.inputs, self._labels(rows))
            trained = self.train(fresh, rows.inputs, self._labels(rows))
        return fresh if trained is None else trained

    def onward(self, model: Any, rows: Rows, epochs: int, seed: int) -> Any:
        model = copy.deepcopy(model)
        last = _last_step(model)
        settings = {"verbose": False, "early_stopping": False, "random_state": seed}
        last.set_params(**{k: v for k, v in settings.items() if k in last.get_params()})
        if getattr(last, "best_loss_", 0) is None:  # left so by early stopping
            last.best_loss_ = np.inf
        with _quiet():
            inputs = _before_last_step(model, rows.inputs)
            if hasattr(last, "coefs_"):
                inputs = inputs.astype(last.coefs_[0].dtype)
            for _ in range(epochs):
                last.partial_fit(inputs, self._labels(rows))
        return model

    def _labels(self, rows: Rows) -> np.ndarray:
        if self.task == "classes":
            return self.model.classes_[rows.labels]
        return rows.labels[:, 0] if rows.labels.shape[1] == 1 else rows.labels

    def outputs(self, model: Any, rows: Rows) -> np.ndarray:
        with _quiet():
            if self.classes is None:
                return np.reshape(model.predict(rows.inputs), (len(rows), -1))
            known = _probabilities(model, rows.inputs)
        # A reference whose rows lacked a class has no column for it.
        full = np.zeros((len(rows), len(self.classes)))
        full[:, pd.Index(self.classes).get_indexer(model.classes_)] = known
        return np.log(np.maximum(full, _LEAST_PROBABILITY))

    def layers(self) -> list[Layer]:
        last = _last_step(self.model)
        if not isinstance(last, MLPClassifier | MLPRegressor):
            return []
        return [
            Layer(f"hidden{depth}", f"dense, {last.activation}", weights.size + weights.shape[1])
            for depth, weights in enumerate(last.coefs_[:-1], 1)
        ]

    def hidden(self, model: Any, rows: Rows, name: str) -> np.ndarray:
        last, depth = _last_step(model), int(name.removeprefix("hidden"))
        with _quiet():
            values = _before_last_step(model, rows.inputs)
        for weights, bias in zip(last.coefs_[:depth], last.intercepts_, strict=False):
            values = _ACTIVATIONS[last.activation](np.asarray(values @ weights) + bias)
        return values[:, :WIDEST_LAYER].astype(np.float32)


@contextmanager
def _quiet() -> Iterator[None]:
    """The user has seen this recipe's warnings already, when the target was trained."""
    with warnings.catch_warnings(action="ignore"):
        yield


def _require_usable(model: Any) -> None:
    if not (is_classifier(model) or is_regressor(model)):
        raise ModelError(
            f"{type(model).__name__} is neither a classifier nor a regressor. Give a model that "
            "predicts a label."
        )
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise ModelError("The estimator is not fitted. Give the trained model.") from None
    if is_classifier(model) and isinstance(model.classes_, list):
        raise ModelError("The classifier predicts several labels at once. Audit one at a time.")


def _probabilities(model: Any, inputs: Any) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(inputs)
    if hasattr(model, "decision_function"):
        margins = model.decision_function(inputs)
        margins = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        return np.exp(log_softmax(margins, axis=1))
    return model.predict(inputs)[:, None] == model.classes_


def _last_step(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    return _last_step(model[-1]) if isinstance(model, Pipeline) else model


def _before_last_step(model: Any, inputs: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return inputs
    return _before_last_step(model[-1], model[:-1].transform(inputs) if len(model) > 1 else inputs)


def _parts(value: Any) -> Iterator[BaseEstimator]:
    """Every estimator inside `value`, outermost first."""
    if isinstance(value, BaseEstimator):
        yield value
        value = list(vars(value).values())
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)


def _text_categories(model: Any) -> Iterator[str]:
    """The columns that the model's encoders know as strings, such as postcodes."""
    for part in _parts(model):
        names = getattr(part, "feature_names_in_", [])
        # Behind an imputer an encoder gets no names, but their pipeline does.
        for step in [step for _, step in part.steps] if isinstance(part, Pipeline) else [part]:
            for name, known in zip(names, getattr(step, "categories_", []), strict=False):
                if any(isinstance(category, str) for category in known):
                    yield name


def _allow_new_categories(model: Any) -> None:
    """A reference is asked about categories that its own rows may lack."""
    for part in _parts(model):
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        elif isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)


def _rows_seen(part: Any) -> int:
    """The rows that one part was trained on, from wherever its kind keeps them; 0 if nowhere.

    A part may have seen only a sample of the training set, so the largest count is the best.
    """
    if isinstance(part, MLPClassifier | MLPRegressor) and getattr(part, "n_iter_", 0) > 1:
        return part.t_ // part.n_iter_
    if hasattr(part, "tree_"):
        return round(max(part.tree_.weighted_n_node_samples[0], part.tree_.n_node_samples[0]))
    if hasattr(part, "oob_scores_"):  # gradient boosting, whose every tree gets a sample
        return round(_rows_seen(part.estimators_[0, 0]) / part.subsample)
    if getattr(part, "_predictors", None):  # histogram gradient boosting
        return int(part._predictors[0][0].nodes["count"][0])
    if hasattr(part, "class_count_"):
        return round(np.sum(part.class_count_))
    for name in ("n_samples_seen_", "n_samples_fit_", "shape_fit_", "_n_samples"):
        if getattr(part, name, None) is not None:
            return int(np.ravel(getattr(part, name))[0])
    return 0
