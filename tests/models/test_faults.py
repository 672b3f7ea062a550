"""What an error says when a model fails: never an item, and memory where that was the cause."""

import traceback

import numpy as np
import pytest
import torch
import transformers

from tests.models import tiny
from trainedon.errors import ModelError
from trainedon.models.encoder import ModelOptions
from trainedon.models.sources import open_model
from trainedon.models.weights import frozen_copy

ITEM = "the child finds a quokka"
TEXT = ModelOptions("text", processor=tiny.tokenizer())


def failure(encoder):
    """All that a traceback would show of the failure on ITEM."""
    with pytest.raises(ModelError) as caught:
        encoder.run(tiny.queries(encoder, [ITEM], share=0), "pooled")
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("kind", [ValueError, ModelError, MemoryError, "returned"])
def test_a_function_that_has_had_an_item_is_never_quoted(kind):
    kept = []

    def embed(texts):
        kept.extend(text.upper() for text in texts if text == ITEM)
        if kept and kind != "returned":
            raise kind(kept[0])
        return kept or np.ones((len(texts), 2))

    shown = failure(open_model(embed, ModelOptions("text")))
    assert "QUOKKA" not in shown
    names = {"returned": "not a rectangular array", MemoryError: "out of memory"}
    assert (names.get(kind) or f"{kind.__name__} in test_faults.py, line") in shown


def test_a_models_own_words_are_those_for_a_blank_input(tmp_path):
    def refuse(_layer, inputs):
        raise IndexError(f"bad ids {inputs[0].unique().tolist()}")

    encoder = open_model(tiny.save(tmp_path, tiny.text_model()), TEXT)
    encoder.model.get_input_embeddings().register_forward_pre_hook(refuse)
    assert "bad ids [0]." in failure(encoder)


def test_a_tokenizer_is_never_quoted(monkeypatch):
    def refuse(_tokenizer, texts, **_):
        raise ValueError(texts[0].upper())

    encoder = open_model(tiny.text_model(), TEXT)
    monkeypatch.setattr(transformers.BertTokenizer, "__call__", refuse)
    assert "QUOKKA" not in failure(encoder)


def allocate(*_, **__):
    return torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("step", "file"),
    [
        ("transformers.AutoModelForMaskedLM.from_pretrained", ""),
        ("trainedon.models.pretrained.fingerprint", ""),
        ("torch.load", "a.pth"),
        ("onnxruntime.InferenceSession", "a.onnx"),
    ],
)
def test_memory_that_runs_out_while_opening_is_named(tmp_path, monkeypatch, step, file):
    tiny.save(tmp_path, tiny.text_model())
    (tmp_path / file).touch()
    monkeypatch.setattr(step, allocate)
    with pytest.raises(ModelError, match=r"^Memory ran out.*--device"):
        open_model(tmp_path / file, TEXT)


def test_memory_that_runs_out_while_copying_is_named():
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(torch.zeros(1).half().expand(2**58))
    with pytest.raises(ModelError, match="Memory ran out while copying"):
        frozen_copy(module, torch.device("cpu"))
