import argparse
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

from tests.models import layouts, tiny
from trainedon.errors import InputError, ModelError, UsageError
from trainedon.models.encoder import ModelOptions
from trainedon.models.families import builders
from trainedon.models.families.layouts import find_layouts
from trainedon.models.image import ImagePreparer
from trainedon.models.sources import open_model


@pytest.fixture(autouse=True)
def usual_width(monkeypatch):
    """Let the small files pass for a usual size, whose heads need not be named."""
    monkeypatch.setitem(builders._HEADS, layouts.WIDTH, layouts.HEADS)


@pytest.fixture
def opened(tmp_path):
    def save_and_open(content, *, legacy=False, **options):
        torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=not legacy)
        return open_model(tmp_path / "a.pth", ModelOptions(**{"kind": "image", **options}))

    return save_and_open


def assert_computes(encoder, family, weights):
    queries = tiny.queries(encoder, tiny.images(2))
    pixels = torch.from_numpy(encoder.preparer.batch(queries))
    expected = layouts.FAMILIES[family][0](weights, pixels)
    np.testing.assert_allclose(encoder.run(queries, "tokens"), expected, atol=2e-4)


@pytest.mark.parametrize("family", layouts.FAMILIES)
def test_each_family_is_recognised_and_computes_what_its_paper_does(opened, family):
    weights, wrapper = layouts.checkpoint(family)
    encoder = opened({wrapper: dict(weights), "epoch": 3})
    assert encoder.name.endswith(f"({family.split()[0]})")
    assert encoder.offers == ("tokens", "pooled")
    assert_computes(encoder, family, weights)


@pytest.mark.parametrize("family", layouts.FAMILIES)
def test_every_weight_that_feeds_the_output_is_required(opened, family):
    weights, _ = layouts.checkpoint(family)
    needed = [k for k in weights if k not in layouts.FAMILIES[family][2] and "index" not in k]
    for key in needed[:: len(needed) // 4] + needed[-1:]:
        with pytest.raises(ModelError, match=f"lacks weights.*{key}"):
            opened({k: v for k, v in weights.items() if k != key}, family=family.split()[0])


@pytest.mark.parametrize(
    ("family", "width", "layers", "heads"),
    [
        ("mae", 768, 12, 12),
        ("mae", 1024, 24, 16),
        ("mae", 384, 1, 6),
        ("cae", 384, 1, 12),
        ("eva", 1408, 40, 16),
    ],
)
def test_vit_sizes_come_from_the_family_and_the_width(family, width, layers, heads):
    shapes = {
        "patch_embed.proj.weight": (width, 3, 16, 16),
        "pos_embed": (1, 197, width),
        "blocks.0.mlp.fc1.weight": (4 * width, width),
    }
    weights = {key: torch.empty(shape, device="meta") for key, shape in shapes.items()}
    sizes = builders._vit_sizes(find_layouts("a.pth", weights, family)[0])
    # The depth is not taken from the file, so that lost last blocks count as missing.
    assert (sizes["num_hidden_layers"], sizes["num_attention_heads"]) == (layers, heads)
    assert sizes["image_size"] == 224


def test_mae_with_its_decoder_offers_the_pretraining_loss(opened):
    weights = layouts.Weights()
    layouts.mae_guesses(weights, torch.zeros(1, 3, 32, 32), torch.arange(16) < 8)
    assert "head" not in opened({"model": dict(weights)}).offers  # its heads cannot be told
    encoder = opened({"model": dict(weights)}, family="mae,decoder_heads=2")
    for query, loss in zip(
        queries := tiny.queries(encoder, tiny.images(3)), encoder.run(queries, "head"), strict=True
    ):
        pixels, hidden = torch.from_numpy(query.sample.values), torch.from_numpy(query.hidden[1:])
        truth = pixels.view(3, 4, 8, 4, 8).permute(1, 3, 2, 4, 0).reshape(16, -1)[hidden]
        truth = (truth - truth.mean(1, True)) / (truth.var(1, keepdim=True) + 1e-6).sqrt()
        expected = (layouts.mae_guesses(weights, pixels[None], hidden) - truth).square().mean(1)
        np.testing.assert_allclose(loss, expected, atol=2e-4)


def test_simmim_with_its_decoder_offers_the_pretraining_loss(opened):
    weights, _ = layouts.checkpoint("simmim")
    kernel = weights.get_or_draw("decoder.0.weight", 3 * 16 * 16, 32, 1, 1)
    bias = weights.get_or_draw("decoder.0.bias", 3 * 16 * 16)
    encoder = opened({"model": dict(weights)})
    [query] = tiny.queries(encoder, tiny.images(1), share=0.5)
    pixels, hidden = torch.from_numpy(query.sample.values), torch.from_numpy(query.hidden)
    tokens = layouts.swin(weights, pixels[None], mixmim=False, hidden=hidden)[0]
    truth = pixels.view(3, 2, 16, 2, 16).permute(1, 3, 0, 2, 4).reshape(4, -1)
    expected = (tokens @ kernel.flatten(1).T + bias - truth).abs().mean(1)[hidden]
    assert hidden.any()
    np.testing.assert_allclose(encoder.run([query], "head")[0], expected, atol=2e-4)


def test_simmims_vit_with_its_decoder_offers_the_pretraining_loss(opened):
    weights, _ = layouts.checkpoint("simmim (authors' ViT)")
    del weights["encoder.mask_token"]
    kernel = weights.get_or_draw("decoder.0.weight", 3 * 8 * 8, layouts.WIDTH, 1, 1)
    bias = weights.get_or_draw("decoder.0.bias", 3 * 8 * 8)
    weights.get_or_draw("encoder.mask_token", 1, 1, layouts.WIDTH)
    encoder = opened({"model": dict(weights)})
    [query] = tiny.queries(encoder, tiny.images(1), share=0.5)
    pixels, hidden = torch.from_numpy(query.sample.values), torch.from_numpy(query.hidden[1:])
    shape = {"beit": True, "relative": True, "hidden": hidden}
    tokens = layouts.vit(weights, pixels[None], layouts.TIMM, "encoder.", **shape)[0, 1:]
    truth = pixels.view(3, 4, 8, 4, 8).permute(1, 3, 0, 2, 4).reshape(16, -1)
    expected = (tokens @ kernel.flatten(1).T + bias - truth).abs().mean(1)[hidden]
    np.testing.assert_allclose(encoder.run([query], "head")[0], expected, atol=2e-4)


@pytest.mark.parametrize(
    ("family", "recorded", "red"),
    [
        ("beit (authors')", None, 0.5),
        ("beit (authors')", True, 0.485),
        ("eva (authors')", None, 0.48145466),
        ("cae", None, 0.485),
        ("cae", False, 0.5),
    ],
)
def test_pixels_are_normalised_as_the_file_was_trained(opened, family, recorded, red):
    args = argparse.Namespace(imagenet_default_mean_and_std=recorded)
    encoder = opened({"model": dict(layouts.checkpoint(family)[0]), "args": args})
    assert encoder.preparer.mean[0] == red


def test_bare_weights_of_families_that_normalise_differently_need_one_named(opened):
    weights = dict(layouts.checkpoint("beit (authors')")[0])
    del weights["lm_head.weight"]
    with pytest.raises(ModelError, match="--family simmim or beit"):
        opened(weights)


def test_weights_beside_the_encoder_are_never_dropped_unless_known_to_be_spare(opened):
    weights, more = dict(layouts.checkpoint("cae")[0]), torch.ones(2, 24)
    with pytest.raises(ModelError, match=r"adapter's weights: lora\.up.*merge_and_unload"):
        opened({"model": weights, "lora": {"up": more}})
    with pytest.raises(ModelError, match=r"no place for: delta\.0"):
        opened({"model": weights | {"delta.0": more}})
    with pytest.raises(ModelError, match=r"encoder\.norm\.bias"):
        opened({"model": weights | {"encoder.norm.bias": torch.ones(24, dtype=torch.int8)}})


def test_an_mae_sees_the_same_pixels_from_its_folder_and_from_a_file(opened, tmp_path):
    model = tiny.image_model("mae", image_size=224, patch_size=56)
    stock = transformers.ViTImageProcessorPil(
        image_mean=ImagePreparer.mean, image_std=ImagePreparer.std
    )
    folder = tiny.save(tmp_path / "mae", model, stock)
    weights = dict(layouts.checkpoint("mae")[0])
    weights["patch_embed.proj.weight"] = torch.ones(layouts.WIDTH, 3, 56, 56)
    preparer = open_model(folder, ModelOptions("image")).preparer
    assert preparer == opened(weights).preparer
    assert (preparer.resize, preparer.resample) == (256, Image.Resampling.BICUBIC)
    squashing = replace(preparer, resize=(224, 224), resample=Image.Resampling.BILINEAR)
    for given in (folder, squashing):
        assert open_model(folder, ModelOptions("image", processor=given)).preparer == squashing
    small = tiny.save(tmp_path / "small", tiny.image_model("mae"), tiny.image_processor())
    assert open_model(small, ModelOptions("image")).preparer.resize == (32, 32)


def test_a_full_ibot_checkpoint_gives_its_teacher(opened):
    weights, _ = layouts.checkpoint("ibot")
    teacher = {k if k.startswith("head") else f"backbone.{k}": v for k, v in weights.items()}
    student = {f"module.{key}": value + 1 for key, value in teacher.items()}
    assert_computes(opened({"student": student, "teacher": teacher}), "ibot", weights)


def test_bare_weights_that_fit_two_families_alike_name_both(tmp_path):
    weights, _ = layouts.checkpoint("mae")
    del weights["decoder_embed.bias"]
    safetensors.torch.save_file(
        {f"module.{k}": v for k, v in weights.items()}, tmp_path / "a.safetensors"
    )
    encoder = open_model(tmp_path / "a.safetensors", ModelOptions("image"))
    assert encoder.name.endswith("(mae or ibot)")
    assert encoder.mask_ratio is None
    assert_computes(encoder, "mae", weights)


@pytest.mark.parametrize("legacy", [False, True])
def test_training_settings_beside_the_weights_are_ignored(opened, monkeypatch, legacy):
    config = types.ModuleType("yacs.config")
    config.CfgNode = type("CfgNode", (dict,), {"__module__": "yacs.config"})
    monkeypatch.setitem(sys.modules, "yacs", types.ModuleType("yacs"))
    monkeypatch.setitem(sys.modules, "yacs.config", config)
    weights, _ = layouts.checkpoint("mae")
    extras = [argparse.Namespace(lr=0.1), np.float64(1), np.arange(3), config.CfgNode(a=1)]
    allowed = torch.serialization.get_safe_globals()
    assert_computes(opened({"model": dict(weights), "args": extras}, legacy=legacy), "mae", weights)
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


class Announces:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.parametrize("legacy", [False, True])
def test_pickled_code_runs_only_when_trusted(opened, capsys, legacy):
    content = {"model": dict(layouts.checkpoint("mae")[0]), "hook": Announces()}
    with pytest.raises(ModelError, match=r"would run code \(.*print\).*--trust-code"):
        opened(content, legacy=legacy)
    assert capsys.readouterr().out == ""
    opened(content, legacy=legacy, trust_code=True)
    assert capsys.readouterr().out == "code ran\n"


def test_a_pickled_module_opens_when_trusted(opened):
    module = torch.nn.Conv2d(3, 4, 16, 16)
    with pytest.raises(ModelError, match="--trust-code"):
        opened(module, processor="imagenet")
    assert opened(module, processor="imagenet", trust_code=True).preparer.grid == (14, 14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks.0.ls1.gamma": torch.ones(24)}, r"no place for: blocks\.0\.ls1\.gamma"),
        ({"norm.bias": torch.ones(25)}, r"another shape: norm\.bias"),
        ({"head.weight": torch.ones(9, 24)}, "holds a classifier.*--family"),
        ({"pos_embed": torch.ones(3)}, "check --family"),
    ],
)
def test_weights_that_do_not_fit_stop_the_load(opened, change, message):
    with pytest.raises(ModelError, match=message):
        opened(dict(layouts.checkpoint("mae")[0]) | change)


def test_an_unusual_width_needs_its_heads_named(opened, monkeypatch):
    monkeypatch.delitem(builders._HEADS, layouts.WIDTH)
    weights, _ = layouts.checkpoint("mae")
    with pytest.raises(ModelError, match="--family mae,heads="):
        opened(dict(weights))
    assert_computes(opened(dict(weights), family="MAE, heads=3"), "mae", weights)


def test_wrong_families_files_and_data_are_named(opened, tmp_path):
    weights = dict(layouts.checkpoint("mae")[0])
    with pytest.raises(UsageError, match="one of mae, cae"):
        opened(weights, family="dino")
    with pytest.raises(ModelError, match="lacks weights"):
        opened(weights, family="BEiT v2")
    with pytest.raises(ModelError, match="model for images, but the data are texts"):
        opened(weights, kind="text")
    with pytest.raises(ModelError, match=r"Cannot tell.*fc\.weight.*--family"):
        opened({"fc.weight": torch.ones(2, 2)})
    with pytest.raises(ModelError, match="holds no weights"):
        opened({"epoch": 3})
    with pytest.raises(InputError, match="no model file or folder"):
        open_model("absent.pth", ModelOptions("image"))
    whole = (tmp_path / "a.pth").read_bytes()
    for broken in (b"", b"<html>Quota exceeded</html>", whole[:200]):
        (tmp_path / "a.pth").write_bytes(broken)
        with pytest.raises(ModelError, match=r"Cannot load the checkpoint.*whole"):
            open_model(tmp_path / "a.pth", ModelOptions("image"))
