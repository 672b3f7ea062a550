"""Whole audits of a served model."""

import json
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import trainedon
from examples import csv_and_api
from tests.models import tiny
from tests.servers.front import Reply, failing
from trainedon.cli.app import app
from trainedon.errors import ModelError

PUBLISHED, PRIVATE = tiny.texts(70, seed=1), tiny.texts(70, seed=2)
KEY = "sk-Zq81x7Hw"


def audit(model, **options):
    return trainedon.verify(model, PUBLISHED, PRIVATE, random_split=True, yes=True, **options)


def embedded(requests):
    """Every input that went through the model."""
    bodies = (one.json for one in requests if one.path.startswith("/embed"))
    return [tuple(ids) for body in bodies for ids in body["inputs"]]


def after(count, first, then):
    """Answer with `first` until so many inputs have been embedded, and from there with `then`."""
    seen = []

    def answer(request):
        late = len(seen) >= count
        seen.extend(embedded([request]))
        return (then if late else first)(request)

    return answer


@pytest.fixture
def command(tmp_path):
    """The arguments after the model."""
    for name, texts in {"published": PUBLISHED, "private": PRIVATE}.items():
        pd.DataFrame({"text": texts}).to_csv(tmp_path / f"{name}.csv", index=False)
    files = ["--published", tmp_path / "published.csv", "--private", tmp_path / "private.csv"]
    return [*map(str, files), "--random-split", "--cache", str(tmp_path / "cache")]


@pytest.mark.parametrize(("more", "status"), [([], 1), (["--dry-run"], 0)])
def test_no_item_leaves_before_consent(tei, command, more, status):
    run = CliRunner().invoke(app, ["verify", f"tei:{tei.url}", *command, *more])
    preview = audit(f"tei:{tei.url}", dry_run=True)
    assert run.exit_code == status
    assert tei.url.removeprefix("http://") in run.output
    assert f"{preview.max_queries:,}" in run.output
    sent = b"".join(one.body for one in tei.requests).decode()
    assert not any(text in sent for text in PUBLISHED + PRIVATE)
    assert max(len(set(ids)) for ids in embedded(tei.requests)) <= 4  # one word, repeated


def test_queries_are_counted_and_the_sets_are_interleaved(tei):
    previews = []
    result = trainedon.verify(
        f"tei:{tei.url}", PUBLISHED, PRIVATE, yes=lambda shown: previews.append(shown) or True
    )
    assert result.queries == len(embedded(tei.requests)) <= previews[0].max_queries
    texts = (text for one in tei.requests if one.path == "/tokenize" for text in one.json["inputs"])
    order = [text in PRIVATE for text in dict.fromkeys(texts) if text in PUBLISHED + PRIVATE]
    assert len(order) > 100
    assert 0.35 < np.mean(np.diff(order)) < 0.65  # how often the set changes; a half at random


def test_a_failing_server_gives_the_local_result(llamacpp, bert, tokenizer):
    llamacpp.answer = failing(llamacpp.answer)
    served, local = (audit(one, processor=tokenizer) for one in (f"llamacpp:{llamacpp.url}", bert))
    assert (served.verdict, served.access) == (local.verdict, "tokens")
    assert served.effect == pytest.approx(local.effect, abs=0.01)


def test_the_key_is_in_no_output_report_or_cache(tei, command, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINEDON_API_KEY", KEY)
    url = tei.url.replace("//", f"//me:{KEY}@") + f"?key={KEY}"
    out = ["--yes", "--out", str(tmp_path / "out")]
    run = CliRunner().invoke(app, ["verify", f"tei:{url}", *command, *out])
    assert run.exit_code == 0, run.output
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"report.html", "result.json"} <= {path.name for path in files}
    assert any(path.parent.name == "scores" for path in files)  # the cache
    assert KEY not in run.output
    assert not [path for path in files if KEY.encode() in path.read_bytes()]

    tei.answer = lambda request: Reply({"error": request.target}, 500)
    run = CliRunner().invoke(app, ["verify", f"tei:{url}", *command, "--yes"])
    assert run.exit_code == 1
    assert "?key=" not in run.output
    assert KEY not in run.output


def test_a_model_swapped_mid_run_stops_and_leaves_no_stale_score(tei, tmp_path):
    other = type(tei.answer)(tiny.text_model("BertModel", seed=1), tei.answer.tokenizer)
    tei.answer = after(600, tei.answer, other)
    with pytest.raises(ModelError, match="changed during the audit"):
        audit(f"tei:{tei.url}", cache=tmp_path)
    cached, fresh = (audit(f"tei:{tei.url}", cache=cache) for cache in (tmp_path, None))
    assert cached.effect == pytest.approx(fresh.effect, abs=1e-4)


def test_a_model_swapped_between_an_outage_and_the_resume_stops(tei, tmp_path):
    other = type(tei.answer)(tiny.text_model("BertModel", seed=1), tei.answer.tokenizer)
    tei.answer = after(100, tei.answer, lambda _: Reply({}, 503))
    with pytest.raises(ModelError, match="503"):
        audit(f"tei:{tei.url}", cache=tmp_path)
    tei.answer = other
    with pytest.raises(ModelError, match="changed since the interrupted run"):
        audit(f"tei:{tei.url}", cache=tmp_path)


def test_after_a_kill_the_same_command_repeats_only_what_was_in_flight(tei, command):
    whole = audit(f"tei:{tei.url}")
    stand_in, reached = tei.answer, threading.Event()
    tei.answer = after(whole.queries - 50, stand_in, lambda _: reached.set())
    arguments = ["verify", f"tei:{tei.url}", *command, "--yes", "--json"]
    with subprocess.Popen([sys.executable, "-m", "trainedon", *arguments]) as process:
        reached.wait(120)
        process.kill()
    assert reached.is_set()

    tei.answer, tei.requests = stand_in, []
    resumed = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert (resumed["verdict"], resumed["queries"]) == (whole.verdict, whole.queries)
    assert resumed["effect"] == pytest.approx(whole.effect, abs=1e-4)
    assert len(embedded(tei.requests)) < whole.queries / 2


def test_the_example_runs(tei, tmp_path, monkeypatch, capsys):
    status = ["published"] * len(PUBLISHED) + ["private"] * len(PRIVATE)
    pd.DataFrame({"text": PUBLISHED + PRIVATE, "status": status}).to_csv(tmp_path / "texts.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", "texts.csv", f"tei:{tei.url}", "--random-split"])
    monkeypatch.setattr("builtins.input", lambda _: "y")
    csv_and_api.main()
    assert "inconclusive: No gap was found" in capsys.readouterr().out  # random weights
    assert (tmp_path / "audit/report.html").exists()
