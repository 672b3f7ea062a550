"""Against the real KServe server, which runs ONNX exports of the tiny models."""

import numpy as np
import pytest
from onnx import TensorProto, helper, save

from tests.models import tiny
from tests.servers import front, real
from tests.servers.answers import ask, assert_close, token_means
from tests.servers.conftest import require
from tests.servers.front import Reply, edited, failing
from trainedon.errors import ModelError, UsageError


def write_half(path):
    """Takes and gives half precision: the brightest value of each patch, and its negative."""
    nodes = [
        helper.make_node("MaxPool", ["x"], ["peaks"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Neg", ["peaks"], ["last_hidden_state"]),
    ]
    sides = {"x": tiny.SIDE, "peaks": 4, "last_hidden_state": 4}
    given, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT16, ("batch", 3, side, side))
        for name, side in sides.items()
    )
    graph, opset = helper.make_graph(nodes, "half", [given], outputs), helper.make_opsetid("", 17)
    save(helper.make_model(graph, opset_imports=[opset], ir_version=9), path)
    return path


@pytest.fixture(scope="module")
def url(tmp_path_factory, bert):
    require("kserve")
    folder = tmp_path_factory.mktemp("onnx")
    with real.kserve(
        real.write_onnx(bert, folder / "bert.onnx"),
        real.write_onnx(tiny.text_model(), folder / "masked.onnx", "logits"),
        real.write_onnx(tiny.image_model("vit"), folder / "vit.onnx"),
        write_half(folder / "half.onnx"),
    ) as url:
        yield url


@pytest.fixture
def kserve(url):
    with front.proxy(url) as server:
        yield server


@pytest.fixture
def open_bert(connect, kserve, tokenizer):
    return lambda **more: connect(
        f"kserve:{kserve.url}/v2/models/bert", processor=tokenizer, **more
    )


def test_gives_a_text_models_own_embeddings(open_bert, kserve, local):
    served = open_bert()
    assert served.offers == ("tokens", "pooled")
    assert served.extra_queries() == sum(one.method == "POST" for one in kserve.requests)
    assert_close(ask(served), ask(local))
    assert_close(ask(served, output="pooled"), token_means(local))


def test_gives_the_loss_of_a_served_head(connect, url, tokenizer):
    served = connect(f"kserve:{url}/v2/models/masked/infer", processor=tokenizer)
    local = connect(tiny.text_model(), processor=tokenizer)
    assert served.offers[0] == "head"
    assert_close(ask(served, output="head"), ask(local, output="head"))


def test_gives_an_image_models_own_embeddings(connect, url):
    options = {"kind": "image", "processor": tiny.image_processor()}
    served = connect(f"kserve:{url}", served_name="vit", **options)
    local = connect(tiny.image_model("vit"), **options)
    found, expected = (e.run(tiny.queries(e, tiny.images(5)), "tokens") for e in (served, local))
    assert_close(found, expected)


def test_half_precision_goes_both_ways_as_binary(connect, kserve):
    served = connect(f"kserve:{kserve.url}/v2/models/half", kind="image", processor="imagenet")
    queries = tiny.queries(served, tiny.images(3))
    pixels = served.preparer.batch(queries).astype(np.float16).astype(np.float32)
    peaks = pixels.reshape(3, 3, 4, 8, 4, 8).max((3, 5)).reshape(3, 3, 16).transpose(0, 2, 1)
    assert_close(served.run(queries, "tokens"), -peaks, 0)


def test_failing_requests_change_nothing(open_bert, kserve, local):
    kserve.answer = failing(kserve.answer, every=3)
    assert_close(ask(open_bert(batch_size=2)), ask(local))


def test_a_model_that_declares_nothing_gets_the_usual_inputs(open_bert, kserve, local):
    kserve.answer = edited(kserve.answer, "/bert", lambda one: one | {"inputs": [], "outputs": []})
    assert_close(ask(open_bert()), ask(local))


def test_outputs_are_picked_by_name_and_may_be_nested(open_bert, kserve, local):
    def nest(reply):
        (output,) = reply["outputs"]
        label = {"name": "label", "datatype": "BYTES", "shape": [1], "data": ["cat"]}
        return {"outputs": [label, output | {"data": [output["data"]]}]}

    kserve.answer = edited(kserve.answer, "/infer", nest)
    assert_close(ask(open_bert()), ask(local))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "other"}, "no output named last_hidden_state"),
        ({"data": [0.5] * 7}, "does not follow"),
        ({"shape": [1, -1, 32]}, "for 8 inputs"),
    ],
)
def test_wrong_tensors_stop(open_bert, kserve, change, message):
    served = open_bert()
    kserve.answer = edited(
        kserve.answer, "/infer", lambda r: {"outputs": [r["outputs"][0] | change]}
    )
    with pytest.raises(ModelError, match=message):
        ask(served)


def test_the_model_must_be_named_if_there_is_a_choice(connect, kserve, tokenizer):
    with pytest.raises(UsageError, match=r"bert, masked, vit.*--served-name"):
        connect(f"kserve:{kserve.url}", processor=tokenizer)
    with pytest.raises(ModelError, match=r"404.*--served-name"):
        connect(f"kserve:{kserve.url}", processor=tokenizer, served_name="absent")
    kserve.answer = edited(kserve.answer, "/v2/models", lambda _: {"models": ["bert"]})
    assert connect(f"kserve:{kserve.url}/v2", processor=tokenizer).offers[0] == "tokens"
    kserve.answer = lambda _: Reply({}, 404)
    with pytest.raises(UsageError, match="/v2/models/NAME"):
        connect(f"kserve:{kserve.url}", processor=tokenizer)


def test_a_processor_is_needed(connect, url):
    with pytest.raises(UsageError, match="--processor"):
        connect(f"kserve:{url}/v2/models/bert")
