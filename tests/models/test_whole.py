"""The model that is audited is the whole model that was named, or it is refused."""

import json

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from tests.models import tiny
from tests.models.test_huggingface import edit_config, edit_weights
from tests.servers.real import write_onnx
from trainedon.errors import ModelError
from trainedon.models import hub
from trainedon.models.encoder import ModelOptions
from trainedon.models.sources import open_model

TEXT = ModelOptions("text")
STEPS = {"Transformer": "", "Pooling": "1_Pooling"}
BERT_CONFIG, WHOLE_CONFIG = "sentence_bert_config.json", "config_sentence_transformers.json"
PROMPT = {"prompts": {"query": "the king: "}, "default_prompt_name": "query"}


@pytest.fixture
def bert(tmp_path):
    tiny.save(tmp_path, tiny.text_model(), tiny.tokenizer())
    return tmp_path


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def modules(steps, package="sentence_transformers.models"):
    return [{"type": f"{package}.{kind}", "path": path} for kind, path in steps.items()]


def cased():
    vocabulary = tiny.tokenizer().get_vocab()
    return transformers.BertTokenizer(vocabulary, False, model_max_length=tiny.WINDOW)


def embedder(folder, files, inner=""):
    """A sentence-transformers folder with a cased tokenizer, and these files."""
    tiny.save(folder / inner, tiny.text_model("BertModel"), cased())
    steps = modules(STEPS | {"Transformer": inner})
    write(
        folder, {"modules.json": steps, "1_Pooling/config.json": {"pooling_mode": "mean"}} | files
    )
    return folder


def tokens_of(encoder, text):
    return encoder.preparer.tokenizer.convert_ids_to_tokens(
        encoder.preparer.prepare([text])[0].values
    )


@pytest.mark.parametrize(
    "file",
    [
        "adapter_config.json",
        "adapter_model.bin",
        "tasks/news/adapter_model.safetensors",
        "my_lora.pt",
    ],
)
def test_an_adapter_in_the_folder_is_refused_with_the_way_to_merge(bert, file):
    write(bert, {"flora.pt": {}, ".cache/adapter_config.json": {}})
    assert open_model(bert, TEXT).offers[0] == "head"
    write(bert, {file: {}})
    for named in (bert, bert / "model.safetensors"):
        with pytest.raises(ModelError, match=f"{file}.*merge_and_unload"):
            open_model(named, TEXT)


def test_an_adapter_in_a_repository_is_refused(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: ["v2/adapter_config.json"])
    with pytest.raises(ModelError, match=r"org/model.*v2/adapter_config\.json"):
        hub.load_config("org/model")


@pytest.mark.parametrize(
    "key",
    [
        "bert.encoder.layer.0.attention.self.query.lora_A.default.weight",
        "bert.encoder.layer.1.output.dense.weight_scale",
        "bert.embeddings.soft_tokens",
        "cls.predictions.transform.dense.delta",
        "side.0.weight",
    ],
)
def test_a_weight_that_transformers_would_drop_is_refused(bert, key):
    spare = ("qa_outputs.weight", "bert.pooler.dense.bias", "bert.embeddings.position_ids")
    edit_weights(bert, lambda weights: weights | {name: torch.ones(2) for name in spare})
    assert open_model(bert, TEXT).offers[0] == "head"
    edit_weights(bert, lambda weights: weights | {key: torch.ones(2)})
    with pytest.raises(ModelError, match=f"no place for: {key}\\. Merge"):
        open_model(bert, TEXT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quantization_config": {"quant_method": "unheard-of"}}, "quantised.*dequantize"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "--trust-code"),
    ],
)
def test_what_transformers_would_skip_in_a_config_is_refused(bert, change, message):
    edit_config(bert, **change)
    with pytest.raises(ModelError, match=message):
        open_model(bert, TEXT)


def test_a_named_weights_file_is_not_swapped_for_its_neighbour(bert):
    torch.save(tiny.text_model(seed=1).state_dict(), bert / "pytorch_model.bin")
    with pytest.raises(ModelError, match="loaded in its place"):
        open_model(bert / "pytorch_model.bin", TEXT)


def test_a_live_model_with_packed_weights_is_refused():
    class Packed(torch.nn.Parameter):
        quant_state = "scales"

    model = tiny.text_model()
    model.cls.predictions.transform.dense.weight = Packed(torch.ones(32, 32))
    with pytest.raises(ModelError, match=r"quantised.*dense\.weight.*pass a function"):
        open_model(model, ModelOptions("text", processor=tiny.tokenizer()))


class Adapted(torch.nn.Module):
    """As a PEFT layer, it shows its base's weights and can be switched off."""

    adapter_layer_names, active_adapters, disable_adapters = ("shift",), ("default",), False

    def __init__(self, base):
        super().__init__()
        self.base, self.weight, self.bias = base, base.weight, base.bias

    def forward(self, pixels):
        return self.base(pixels * (1 if self.disable_adapters else 2))


def test_a_live_models_adapter_is_applied_and_its_switch_is_in_the_fingerprint():
    model, merged = tiny.image_model("mae"), tiny.image_model("mae")
    merged.vit.embeddings.patch_embeddings.projection.weight.data *= 2
    patches = model.vit.embeddings.patch_embeddings
    patches.projection = Adapted(patches.projection)
    options = ModelOptions("image", processor="imagenet")
    adapted, plain = open_model(model, options), open_model(merged, options)
    queries = tiny.queries(adapted, tiny.images(1))
    np.testing.assert_allclose(adapted.run(queries, "head"), plain.run(queries, "head"), atol=1e-4)
    patches.projection.disable_adapters = True
    assert open_model(model, options).fingerprint != adapted.fingerprint


@pytest.mark.parametrize(
    ("files", "inner"),
    [
        ({BERT_CONFIG: {"do_lower_case": True}}, ""),
        ({"sentence_roberta_config.json": {"do_lower_case": True}}, ""),
        ({BERT_CONFIG: {"tokenizer_args": {"do_lower_case": True}}}, ""),
        ({f"0_Transformer/{BERT_CONFIG}": {"do_lower_case": True}}, "0_Transformer"),
    ],
)
def test_lower_casing_is_applied_wherever_it_is_set(tmp_path, files, inner):
    plain = open_model(embedder(tmp_path, {}, inner), TEXT)
    lowering = open_model(embedder(tmp_path, files, inner), TEXT)
    assert tokens_of(plain, "The cat")[1:-1] == ["[UNK]", "cat"]
    assert tokens_of(lowering, "The cat")[1:-1] == ["the", "cat"]
    assert lowering.preparer.settings != plain.preparer.settings
    function = open_model(lambda ids, mask: ids[:, :2], ModelOptions("text", processor=tmp_path))
    assert function.preparer.settings == lowering.preparer.settings


def test_lower_casing_that_only_the_tokenizer_file_records_is_applied(tmp_path):
    saved = json.loads((embedder(tmp_path, {}) / "tokenizer.json").read_text())
    steps = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, saved["normalizer"]]}
    write(tmp_path, {"tokenizer.json": saved | {"normalizer": steps}})
    assert tokens_of(open_model(tmp_path, TEXT), "The")[1] == "the"


@pytest.mark.parametrize(("asked", "kept"), [(None, 10), (30, 30), (900, tiny.WINDOW)])
def test_the_pipelines_length_is_the_default(tmp_path, asked, kept):
    embedder(tmp_path, {BERT_CONFIG: {"max_seq_length": 10}})
    encoder = open_model(tmp_path, ModelOptions("text", max_length=asked))
    assert len(tokens_of(encoder, "cat " * 99)) == encoder.preparer.settings["max_length"] == kept


class Live(torch.nn.Module):
    """The parts of a SentenceTransformer that are read, with the settings of the next test."""

    max_seq_length, do_lower_case, include_prompt, truncate_dim = 64, True, False, 5
    prompts, default_prompt_name = PROMPT.values()

    def __init__(self):
        super().__init__()
        self.bert, self.tokenizer = tiny.text_model("BertModel"), cased()

    def preprocess(self, texts):
        return self.tokenizer([text.lower() for text in texts], return_tensors="pt")

    def forward(self, features):
        tokens = self.bert(features["input_ids"], features["attention_mask"])[0]
        pooled = tokens[:, features["prompt_length"] :].mean(1)
        return {"token_embeddings": tokens, "sentence_embedding": pooled}


@pytest.mark.parametrize("route", ["folder", "onnx", "live"])
def test_a_prompt_and_a_cut_vector_are_applied_by_every_route(tmp_path, route):
    model = Live()
    files = {
        BERT_CONFIG: {"do_lower_case": True},
        WHOLE_CONFIG: PROMPT | {"truncate_dim": 5},
        "1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False},
    }
    given = model if route == "live" else embedder(tmp_path, files)
    if route == "onnx":
        (tmp_path / "onnx").mkdir()
        given = write_onnx(model.bert, tmp_path / "onnx/model.onnx")
    encoder = open_model(given, TEXT)
    [query] = tiny.queries(encoder, ["A Cat"], share=0)
    assert (query.sample.cells.tolist(), query.sample.text) == ([-1] * 4 + [0, 1, -1], "A Cat")
    assert encoder.preparer.settings["prompt"] == "the king: "
    tokens = model.bert(**model.preprocess(["the king: a cat"]))[0][0].detach()
    np.testing.assert_allclose(encoder.run([query], "pooled")[0], tokens[4:, :5].mean(0), atol=1e-4)
    model.truncate_dim = 6
    write(tmp_path, {WHOLE_CONFIG: PROMPT | {"truncate_dim": 6}})
    assert open_model(given, TEXT).fingerprint != encoder.fingerprint


def test_a_live_pipeline_that_reads_texts_in_its_own_way_is_refused():
    model = Live()
    model.preprocess = lambda texts: Live.preprocess(model, [f"{texts[0]} old"])
    with pytest.raises(ModelError, match=r"reads texts otherwise.*`encode`"):
        open_model(model, TEXT)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({BERT_CONFIG: {"query_length": 8}}, "query_length"),
        ({BERT_CONFIG: {"config_args": {"num_hidden_layers": 1}}}, "num_hidden_layers"),
        ({BERT_CONFIG: {"tokenizer_args": {"vocab_file": "other.txt"}}}, "vocab_file"),
        ({BERT_CONFIG: {"transformer_task": "fill-mask"}}, "transformer_task"),
        ({WHOLE_CONFIG: {"document_prefix": "[D] "}}, "document_prefix"),
        ({WHOLE_CONFIG: {"default_prompt_name": "lost", "prompts": {}}}, "lost"),
        ({"1_Pooling/config.json": {"pooling_mode": "cls", "layer": 1}}, "layer"),
        ({"modules.json": modules(STEPS, "custom")}, r"cannot run: custom\.Transformer"),
        ({"modules.json": modules({"Dense": "2"} | STEPS)}, "cannot run: Dense, Transformer"),
        ({"modules.json": modules({"Transformer": "../other"})}, "outside the model"),
    ],
)
def test_a_setting_that_is_not_applied_is_refused(tmp_path, files, message):
    with pytest.raises(ModelError, match=message):
        open_model(embedder(tmp_path, files), TEXT)
