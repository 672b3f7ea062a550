"""The command, on model folders and servers."""

import json
import os
import shutil
import socket
import sys
import types
import weakref

import pytest
import tokenizers
from typer.main import get_command
from typer.testing import CliRunner

import trainedon
from tests.models import tiny
from tests.servers import front
from tests.servers.tei import Tei
from trainedon.audits import opening, sweep_job
from trainedon.cli.app import app
from trainedon.models.sources import open_model

PUBLISHED, PRIVATE = tiny.texts(40, seed=1), tiny.texts(40, seed=2)
RANDOM = "inconclusive"  # what a model with random weights gets
KEY = "sk-Zq81x7Hw"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRAINEDON_API_KEY", raising=False)
    for name, texts in {"published": PUBLISHED, "private": PRIVATE}.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(texts))
    sets = ["--published", "published.txt", "--private", "private.txt"]
    return lambda *more: CliRunner().invoke(app, ["sweep", *more, *sets], catch_exceptions=False)


@pytest.fixture
def tei():
    backend = tokenizers.Tokenizer.from_str(tiny.tokenizer().backend_tokenizer.to_str())
    with front.serving(Tei(tiny.text_model("BertModel"), backend)) as server:
        yield server


def saw_items(server):
    sent = b"".join(request.body for request in server.requests).decode()
    return any(text in sent for text in PUBLISHED + PRIVATE)


def test_it_has_every_option_of_verify():
    commands = get_command(app).commands
    theirs, ours = ({one.name for one in commands[name].params} for name in ("verify", "sweep"))
    assert theirs ^ ours == {"model", "models", "ray"}


def test_model_folders_from_first_run_to_recheck(sweep, tmp_path):
    def save(name, seed):
        tiny.save(name, tiny.text_model(seed=seed), tiny.tokenizer())

    def rows():
        ran = sweep("./models/a", "./models/b", "--out", "out", "--json")
        assert ran.exit_code == 0
        assert json.loads(ran.stdout) == json.loads((tmp_path / "out/result.json").read_text())
        return json.loads(ran.stdout)["suspects"]

    save("models/a", 0)
    first = rows()
    assert [row["verdict"] for row in first] == [RANDOM, "failed"]
    assert f'href="{first[0]["folder"]}/report.html"' in (tmp_path / "out/report.html").read_text()
    assert CliRunner().invoke(app, ["recheck", f"out/{first[0]['folder']}"]).exit_code == 0

    os.utime("models/a/model.safetensors", (0, 0))
    assert rows() == first
    save("models/a", 1)
    save("models/b", 2)
    changed = rows()
    assert ("has changed" in changed[0]["reason"], changed[1]["verdict"]) == (True, RANDOM)
    shutil.rmtree("models")
    assert rows() == [first[0], changed[1]]


def test_one_model_is_in_memory_at_a_time(tmp_path, monkeypatch):
    def watched(*arguments):
        assert not any(alive() is not None for alive in weights)
        encoder = open_model(*arguments)
        weights.extend(map(weakref.ref, encoder.module.parameters()))
        return encoder

    weights, folder = [], tiny.save(tmp_path, tiny.text_model(), tiny.tokenizer())
    monkeypatch.setattr(opening, "open_model", watched)
    result = trainedon.sweep(dict.fromkeys("abc", folder), PUBLISHED, PRIVATE)
    assert result.named(RANDOM) == ["a", "b", "c"]


def test_no_audit_at_all_is_a_failure(sweep):
    for more in ([], ["--dry-run"]):
        ran = sweep("a.onnx", "b.onnx", *more)
        assert (ran.exit_code, "no model file" in ran.stdout) == (1, True)


def test_a_server_gets_items_only_with_consent_and_its_key_shows_nowhere(
    sweep, tei, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRAINEDON_API_KEY", KEY)
    url = tei.url.replace("//", f"//me:{KEY}@") + f"?key={KEY}"
    models = [f"tei:{url}", url, f"openai:{url}", "--out", "out", "--access", "pooled"]
    refused = sweep(*models)
    assert (refused.exit_code, "--yes" in refused.stdout, saw_items(tei)) == (1, True, False)

    agreed = sweep(*models, "--yes")
    assert (agreed.exit_code, RANDOM in agreed.stdout, saw_items(tei)) == (0, True, True)
    tei.requests.clear()
    resumed = sweep(*models)
    assert RANDOM in resumed.stdout
    assert not [request for request in tei.requests if request.path.startswith("/embed")]

    def crash(_, model, *others):
        raise ValueError(f"cannot parse {model}")

    monkeypatch.setattr(sweep_job, "open_audit", crash)
    crashed = sweep(f"tei:{url}", "--yes")
    assert "ValueError" in crashed.stdout
    assert KEY not in "".join(ran.output for ran in (refused, agreed, resumed, crashed))
    for path in tmp_path.rglob("*"):
        assert KEY not in path.name
        assert not path.is_file() or KEY.encode() not in path.read_bytes()


def test_every_question_comes_before_the_first_audit(tei):
    asked = []
    with front.serving(tei.answer) as second:

        def only_the_first(preview):
            asked.append(saw_items(tei))
            return preview.host in tei.url

        models = [f"tei:{tei.url}", f"tei:{second.url}"]
        result = trainedon.sweep(models, PUBLISHED, PRIVATE, yes=only_the_first, access="pooled")
    assert (asked, saw_items(second)) == ([False, False], False)
    assert result.table["verdict"].tolist() == [RANDOM, "failed"]


def test_one_key_does_not_go_to_two_hosts(sweep, tei, monkeypatch):
    monkeypatch.setenv("TRAINEDON_API_KEY", KEY)
    ran = sweep(f"tei:{tei.url}", f"tei:http://localhost:{tei.server_port}", "--yes")
    assert (ran.exit_code, "TRAINEDON_API_KEY" in ran.output, tei.requests) == (2, True, [])


def test_ray_without_the_extra(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    ran = sweep("a.onnx", "--ray", "auto")
    assert (ran.exit_code, "pip install 'trainedon[ray]'" in ran.output) == (1, True)


def test_an_address_without_ray_is_refused_before_ray_tries_it(sweep, tei, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(is_initialized=lambda: False))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for port, cause in ((unused.getsockname()[1], "refused"), (tei.server_port, "another")):
            ran = sweep("a.onnx", "--ray", f"127.0.0.1:{port}")
            assert (ran.exit_code, "No Ray cluster answers" in ran.output) == (1, True)
            assert cause in ran.output
