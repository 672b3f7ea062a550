"""Published models by name. Each must do what only correctly loaded weights can."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from tests.models import tiny
from trainedon.models import hub
from trainedon.models.encoder import ModelOptions, Query
from trainedon.models.families.layouts import Layout
from trainedon.models.families.records import FAMILIES
from trainedon.models.sources import open_model

pytestmark = pytest.mark.hub
TEXTS = [
    "The capital of France is Paris, and the capital of Italy is Rome.",
    "What a wonderful, moving film.",
    "I loved every minute of this movie.",
]
PHOTOS = [Image.fromarray(pixels) for pixels in load_sample_images().images]


def hide(encoder, contents, rule=lambda cells: cells == -2):
    return [Query(one, rule(one.cells)) for one in encoder.preparer.prepare(contents)]


def assert_near(actual, expected):
    """Within what bfloat16 may add."""
    expected = np.asarray(expected)
    assert np.linalg.norm(np.asarray(actual) - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "albert/albert-base-v2",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_a_masked_language_model_restores_an_easy_word(name):
    encoder = open_model(name, ModelOptions("text"))
    queries = hide(encoder, [*TEXTS, "word " * 2000], lambda cells: cells == 2)
    assert encoder.offers == ("head", "tokens", "pooled")
    assert len(queries[-1].hidden) == 512
    assert encoder.run(queries, "head")[0].mean() < 1  # "of"; chance is above 10
    plain, _ = hub.load_weights(transformers.AutoModel, name)
    ids = torch.from_numpy(encoder.preparer.masked(queries[1]))[None]
    assert_near(encoder.run(queries[:2], "tokens")[1], plain(ids)[0][0].detach())


def test_a_sentence_embedder_equals_its_onnx_export():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoder = open_model(name, ModelOptions("text"))
    path = hub.find_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    exported = open_model(path, ModelOptions("text", processor=name))
    queries = hide(encoder, TEXTS)
    assert encoder.offers == exported.offers == ("tokens", "pooled")
    vectors, means = (np.stack(one.run(queries, "pooled")) for one in (encoder, exported))
    np.testing.assert_allclose(vectors, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-4)
    assert vectors[1] @ vectors[2] > vectors[1] @ vectors[0] + 0.2


def test_a_sentence_embedder_equals_its_own_library():
    library = pytest.importorskip("sentence_transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    live = library.SentenceTransformer(name, device="cpu")
    for model in (name, live):
        encoder = open_model(model, ModelOptions("text"))
        pooled = encoder.run(hide(encoder, TEXTS), "pooled")
        np.testing.assert_allclose(pooled, live.encode(TEXTS), atol=1e-4)


def test_a_text_classifier_gives_its_logits():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    encoder = open_model(name, ModelOptions("text"))
    good, bad = encoder.run(hide(encoder, [TEXTS[1], "A dull, awful film."]), "pooled")
    assert good[1] - good[0] > 4 < bad[0] - bad[1]


@pytest.mark.parametrize(
    ("name", "tokens", "width"),
    [("facebook/dinov2-small", 257, 384), ("google/vit-base-patch16-224", 197, 1000)],
)
def test_an_image_encoder_equals_the_plain_pipeline(name, tokens, width):
    encoder = open_model(name, ModelOptions("image"))
    queries = hide(encoder, PHOTOS[:1])
    plain, _ = hub.load_weights(transformers.AutoModel, name)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PHOTOS[0], return_tensors="pt")
    assert len(queries[0].hidden) == tokens
    assert_near(encoder.run(queries, "tokens"), plain(**inputs)[0].detach())
    assert encoder.run(queries, "pooled")[0].shape == (width,)


def test_mae_restores_a_photo_from_the_hub_and_from_its_original_layout(tmp_path):
    name = "facebook/vit-mae-base"
    encoder = open_model(name, ModelOptions("image"))
    queries = tiny.queries(encoder, PHOTOS, share=0.75)
    losses = np.concatenate(encoder.run(queries, "head"))
    assert losses.mean() < 0.3 * np.mean([query.sample.values**2 for query in queries])

    model, layout, parts = (
        hub.load_model(transformers.ViTMAEForPreTraining, name),
        Layout("", {}, FAMILIES["mae"], ""),
        {},
    )
    for key, value in {**model.vit.state_dict(), **model.decoder.state_dict()}.items():
        parts.setdefault(layout.key(key), []).append(value)
    torch.save({"model": {key: torch.cat(one) for key, one in parts.items()}}, tmp_path / "a.pth")
    original = open_model(tmp_path / "a.pth", ModelOptions("image"))
    assert not original.model.config.norm_pix_loss
    assert original.preparer == encoder.preparer
    assert_near(np.concatenate(original.run(queries, "head")), losses)
