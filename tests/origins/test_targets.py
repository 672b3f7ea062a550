"""A target's fingerprint, the form of its inputs, and what is said when it fails."""

import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from torch import nn

from tests.models import tiny
from tests.origins.sites import FEATURES, world
from trainedon.errors import ModelError, TrainedOnError
from trainedon.shadows.fingerprint import state_fingerprint
from trainedon.shadows.forms import choose_form
from trainedon.shadows.learner import Rows, TargetOptions
from trainedon.shadows.loading import open_target

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SITES = world(sites=40, rows=10)


def fingerprint(model, **options):
    return open_target(model, TargetOptions(**options)).fingerprint()


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        HistGradientBoostingClassifier(max_iter=2),
        RandomForestClassifier(2, random_state=0),
        make_pipeline(FunctionTransformer(np.tanh), MLPClassifier(4, max_iter=2, random_state=0)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fingerprint_follows_the_fitted_state_and_nothing_else(model):
    inputs, labels = SITES.training[FEATURES], SITES.training.label.to_numpy()
    one, other = (clone(model).fit(inputs, y) for y in (labels, np.roll(labels, 1)))
    before, saved = fingerprint(one), skops.io.dumps(one)
    one.predict(inputs)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert {fingerprint(m) for m in (one, loaded, pickle.loads(pickle.dumps(one)))} == {before}
    assert fingerprint(other) != before


def test_a_fingerprint_is_the_same_in_another_process():
    code = (
        "from sklearn.feature_extraction.text import CountVectorizer as V\n"
        "from trainedon.shadows.fingerprint import state_fingerprint\n"
        "found = state_fingerprint([V(stop_words='english').fit(['red fox']), set('abcdef')])"
    )
    here, env = {}, os.environ | {"PYTHONHASHSEED": "7"}
    exec(code, here)
    there = subprocess.check_output([sys.executable, "-c", f"{code}; print(found)"], env=env)
    assert there.decode().strip() == here["found"]


def test_a_fingerprint_covers_functions_layers_and_settings():
    functions = [np.sqrt, np.log1p, lambda x: x + 1, lambda x: x + 2, {1: 2}.get, {1: 3}.get]
    assert len(set(map(state_fingerprint, functions))) == len(functions)
    layer = nn.Linear(2, 2)
    assert len({fingerprint(nn.Sequential(layer, f())) for f in (nn.ReLU, nn.ReLU, nn.Tanh)}) == 2
    models = [tiny.text_model("BertForMaskedLM", hidden_act=act) for act in ("gelu", "relu")]
    assert len({fingerprint(model, processor=tiny.tokenizer()) for model in models}) == 2


class Lenient(nn.Module):
    """Runs on any form of 3 x 3 images, but follows a linear model fitted to one of them."""

    def __init__(self, fitted):
        super().__init__()
        self.register_buffer("weights", torch.tensor(fitted.coef_))
        self.register_buffer("biases", torch.tensor(fitted.intercept_))

    def forward(self, pixels):
        flat = pixels.flatten(1)
        flat = flat.repeat(1, 3)[:, : self.weights.shape[1]]
        return flat @ self.weights.T + self.biases


@pytest.mark.parametrize(
    ("mode", "axes", "white"),
    [("RGB", (2, 0, 1), 1), ("RGB", (0, 1, 2), 1), ("RGB", (2, 0, 1), 255), ("L", (2, 0, 1), 1)],
)
def test_a_network_gets_the_form_of_images_that_it_was_trained_on(mode, axes, white):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    levels = rng.normal(rng.normal(128, 20, (3, 3, 3, 3))[labels], 25).clip(0, 255)
    images = [Image.fromarray(np.uint8(image)) for image in levels]
    pixels = np.stack([np.atleast_3d(image.convert(mode)).transpose(axes) for image in images])
    pixels = pixels.reshape(300, -1) / 255 * white
    learner = open_target(
        Lenient(LinearDiscriminantAnalysis().fit(pixels, labels)), TargetOptions()
    )
    features = pd.DataFrame({"image": images})
    form = choose_form(learner, features, "image", labels.astype(str), lambda: np.arange(300))
    assert form(features).reshape(300, -1) == pytest.approx(pixels, rel=1e-5)
    assert bool(learner.notes) == ((mode, axes, white) != ("RGB", (2, 0, 1), 1))


class Hungry(nn.Linear):
    most = 0

    def forward(self, inputs):
        if len(inputs) > self.most:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return super().forward(inputs)


def test_lack_of_memory_shrinks_the_batch_and_is_then_named(monkeypatch):
    learner = open_target(Hungry(6, 2), TargetOptions())
    rows = Rows(np.float32(SITES.query[FEATURES]), np.zeros(200), np.zeros(200))
    monkeypatch.setattr(Hungry, "most", 20)
    assert learner.predict(learner.model, rows).shape == (200, 2)
    monkeypatch.setattr(Hungry, "most", 0)
    with pytest.raises(ModelError, match=r"^Memory ran out.*--device"):
        learner.predict(learner.model, rows)
    with pytest.raises(ModelError, match=r"^Memory ran out.*jobs"):
        SITES.audit(train=lambda *_: np.empty(2**58))


def test_a_language_models_head_stays_in_float32(monkeypatch):
    monkeypatch.setattr("trainedon.shadows.pretrained.has_bfloat16", lambda device: True)
    options = TargetOptions(processor=tiny.tokenizer())
    learner, kinds = open_target(tiny.text_model("GPT2LMHeadModel"), options), []
    for layer in (learner.model.transformer.h[0].mlp.c_fc, learner.model.lm_head):
        layer.register_forward_hook(lambda _, __, out: kinds.append(out.dtype))
    texts = np.array(["the old king runs"], dtype=object)
    learner.predict(learner.model, Rows(texts, learner.token_ids(texts), np.zeros(1)))
    assert kinds == [torch.bfloat16, torch.float32]
    assert not torch.is_autocast_enabled("cpu")


def test_no_cell_lands_in_an_error_or_the_record():
    private = "Okonkwo"
    sites = SITES.changed(lambda t: t.assign(name=np.where(t.a > 0, private, "Lindqvist")))
    encoder = make_column_transformer((OneHotEncoder(), ["name"]), remainder="passthrough")
    model = sites.fit(make_pipeline(encoder, GaussianNB()))
    assert private not in sites.audit(model).to_json()

    def train(model, inputs, labels):
        raise ValueError(f"cannot use {inputs.name.max().upper()} at {inputs.a.iloc[0]}")

    def spoilt(column):
        return SITES.query.assign(**{column: [private, *SITES.query[column][1:]]})

    numbers = GaussianNB().fit(SITES.training[FEATURES].to_numpy(), SITES.training.label)
    for audit in [
        lambda: sites.audit(model, train=train),
        lambda: sites.audit(model, query=sites.query.replace(private, f"{private} Jr")),
        lambda: sites.audit(numbers, features=[*FEATURES[1:], "name"]),
        lambda: sites.audit(nn.Linear(7, 2)),
        lambda: SITES.audit(query=spoilt("b")),
        lambda: SITES.audit(query=spoilt("label")),
        lambda: SITES.audit(SITES.fit(LinearRegression()), query=spoilt("label")),
    ]:
        with pytest.raises(TrainedOnError) as caught:
            audit()
        assert private.lower() not in "".join(traceback.format_exception(caught.value)).lower()
