"""torch and transformers targets."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from tests.models import tiny
from tests.origins.sites import FEATURES, World, world
from trainedon.errors import InputError, ModelError
from trainedon.models.weights import fingerprint
from trainedon.shadows.knobs import Knobs
from trainedon.shadows.learner import Rows, TargetOptions
from trainedon.shadows.loading import open_target
from trainedon.shadows.recipe import reinitialise, seeded

SITES = world()


def train(model, inputs, labels, loss=nn.functional.cross_entropy):
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        loss(model(inputs), labels).backward()
        optimizer.step()


def trained(*layers, inputs=None, loss=nn.functional.cross_entropy):
    inputs = np.float32(SITES.training[FEATURES]) if inputs is None else inputs
    with seeded(0):
        model = nn.Sequential(*layers)
        reinitialise(model)
        train(model, torch.tensor(inputs), torch.tensor(SITES.training.label.to_numpy()), loss)
    return model


@pytest.fixture(scope="module")
def mlp():
    return trained(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.05), nn.Linear(32, 2))


def test_a_module_with_its_own_training_is_audited_and_handed_back_unchanged(mlp, capfd):
    before, state = fingerprint(mlp), torch.get_rng_state()
    result = SITES.audit(mlp, train=train, knobs={"analyses": True})
    assert SITES.auc(result) > 0.7
    assert result.checks[0].passed
    assert [point.value for point in result.analyses[0].points] == ["0", "output"]
    assert mlp.training
    assert fingerprint(mlp) == before
    assert torch.equal(torch.get_rng_state(), state)
    assert capfd.readouterr() == ("", "")


def test_the_default_recipe_warns_when_it_is_unlike_the_targets(mlp):
    result = SITES.audit(mlp, knobs={"epochs": 4, "learning_rate": 0.003})
    assert not result.checks[0].passed
    assert not result.named("missing")


def test_probabilities_and_one_binary_column_give_the_same_as_logits(mlp):
    class Binary(nn.Module):
        def forward(self, logits):
            return logits[:, 1] - logits[:, 0]

    labels = SITES.query.label.to_numpy()
    rows = Rows(np.float32(SITES.query[FEATURES]) / 4, labels, labels)
    found = []
    for tail in ([], [nn.Softmax(1)], [nn.LogSoftmax(1)], [Binary()], [Binary(), nn.Sigmoid()]):
        learner = open_target(nn.Sequential(mlp, *tail), TargetOptions())
        learner.settle(rows.inputs, ["0", "1"])
        found.append(np.exp(learner.predict(learner.model, rows)))
    assert np.ptp(found, axis=0).max() < 1e-5


def test_named_classes_need_their_list(mlp):
    sites = SITES.changed(lambda t: t.assign(label=np.array(["well", "ill"])[t.label]))
    with pytest.raises(InputError, match=r"ill, well.*0, 1.*--classes"):
        sites.audit(mlp)
    assert sites.auc(sites.audit(mlp, train=train, classes="well,ill")) > 0.7


def test_a_broken_module_or_training_function_stops_the_audit(mlp):
    broken = copy.deepcopy(mlp)
    broken[0].bias.data[0] = torch.nan
    with pytest.raises(ModelError, match="NaN"):
        SITES.audit(broken)
    with pytest.raises(ModelError, match=r"TypeError.*train\(model, inputs, labels\)"):
        SITES.audit(mlp, train=lambda model: None)
    with pytest.raises(ModelError, match="learn nothing"):
        SITES.audit(mlp, train=lambda *_: mlp)


def test_reinitialising_forgets_all_but_a_frozen_backbone():
    model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 3))
    model.table = nn.Parameter(torch.randn(3, 3))
    before = copy.deepcopy(model.state_dict())
    reinitialise(model)
    kept = {name for name, value in model.state_dict().items() if torch.equal(value, before[name])}
    assert kept == {"0.weight", "0.bias"}


def test_a_regression_module_with_the_default_recipe():
    sites = SITES.changed(lambda t: t.assign(label=t.a - t.groupby("site").a.transform("mean")))
    knobs = {"epochs": 10, "learning_rate": 0.03}
    with seeded(0):
        blank = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 1))
    learner = open_target(blank, TargetOptions(output_kind="values", knobs=Knobs(**knobs)))
    inputs, labels = np.float32(sites.training[FEATURES]), np.float32(sites.training[["label"]])
    learner.settle(inputs, [])
    result = sites.audit(learner.fit(Rows(inputs, labels, labels), 0), knobs)
    assert result.settings["task"] == "values"
    assert sites.auc(result) > 0.75


def test_a_convolutional_network_on_images():
    def pixels(table):
        return np.uint8(np.clip(128 + 16 * table[FEATURES].to_numpy(), 0, 255)).reshape(-1, 2, 3)

    sites = SITES.changed(lambda t: t.assign(image=[Image.fromarray(p) for p in pixels(t)]))
    sites.query.iloc[0, -1] = b"not an image"
    layers = nn.BatchNorm2d(1), nn.Conv2d(1, 32, (2, 3)), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2)
    model = trained(*layers, inputs=np.float32(pixels(SITES.training)[:, None]) / 255)
    result = sites.audit(model, train=train)
    assert result.settings["features"] == ["image"]
    assert sum(result.data["query"].skipped.values()) == 1
    assert sites.auc(result) > 0.75


def speakers():
    """Each speaker has three favourite words, and a pair of them marks the label."""
    rng, rows = np.random.default_rng(0), []
    for speaker in range(40):
        own = rng.choice(tiny.WORDS[2:], 3, replace=False)
        for label in rng.integers(2, size=12):
            hint = tiny.WORDS[label if rng.random() < 0.7 else 1 - label]
            rows.append((speaker, " ".join([hint, own[2], *[own[label]] * 2]), label))
    table = pd.DataFrame(rows, columns=["site", "text", "label"])
    early, site = table.index % 2 == 0, table.site
    table = table.astype({"site": str})
    return World(table[(site < 10) & early], table[(site < 20) & ~early], table[site >= 20])


@pytest.mark.parametrize("head", ["BertForMaskedLM", "GPT2LMHeadModel"])
def test_language_model_scores_match_the_plain_forward_pass(head):
    model, tokenizer = tiny.text_model(head), tiny.tokenizer()
    learner = open_target(model, TargetOptions(processor=tokenizer))
    texts = np.array(["the old king runs", "cat"], dtype=object)
    found = learner.predict(learner.model, Rows(texts, learner.token_ids(texts), np.arange(2)))
    ids = torch.tensor([tokenizer("cat")["input_ids"]])
    shown, position = ids.clone(), 0
    if "Masked" in head:
        shown[0, 1], position = tokenizer.mask_token_id, 1
    plain = model(shown).logits[0, position].log_softmax(0)[ids[0, 1]]
    assert found[1, 1] == pytest.approx(plain.item(), abs=0.03)
    assert not found[1, 3:].any()


@pytest.mark.parametrize("head", ["GPT2LMHeadModel", "BertForSequenceClassification"])
def test_a_fine_tuned_transformer_from_its_folder(tmp_path, head):
    sites, tokenizer = speakers(), tiny.tokenizer()
    base = tiny.text_model(head, num_hidden_layers=1)
    knobs = {"epochs": 12, "learning_rate": 0.01, "batch_size": 60}
    blank = tiny.text_model(head, num_hidden_layers=1, seed=1)
    learner = open_target(
        blank, TargetOptions(base=base, processor=tokenizer, knobs=Knobs(**knobs))
    )
    texts, labels = sites.training.text.to_numpy(object), sites.training.label.to_numpy()
    target = learner.fit(Rows(texts, labels, labels), 0)
    folder, base = (
        tiny.save(tmp_path / "tuned", target, tokenizer),
        tiny.save(tmp_path / "base", base),
    )
    with pytest.raises(InputError, match="the target itself"):
        sites.audit(folder, base=folder)
    result = sites.audit(folder, knobs | {"analyses": True}, base=base)
    assert sites.auc(result) > 0.7
    assert len(result.analyses[0].points) == 2


def test_a_transformers_image_classifier_takes_its_processor_and_label_names():
    model = tiny.image_model("vit-classifier", id2label=dict(enumerate("vwxyz")))
    learner = open_target(
        model, TargetOptions(processor=tiny.image_processor(), knobs=Knobs(epochs=15))
    )
    images = pd.DataFrame({"image": [Image.new("RGB", (9, 20), c) for c in ("red", "blue")]})
    (form,) = learner.forms(images, "image").values()
    rows = Rows(form(images), np.arange(2), np.arange(2))
    learner.settle(rows.inputs, ["v", "w"])
    assert learner.classes == list("vwxyz")
    assert "--base" in learner.notes[0]
    assert learner.predict(learner.fit(rows, 0), rows).argmax(1).tolist() == [0, 1]
