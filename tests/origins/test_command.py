"""The command, its files and its report."""

import csv
import json
import runpy
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
import skops.io
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from typer.testing import CliRunner

from tests.origins.sites import world
from trainedon.cli.app import app
from trainedon.demo import origins as demo

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NAMES = ["=1+1", "<script>alert(1)</script>", "[bold]x\x1b[2J", "@sum", "-5", "01001", "Zoë"]
SITES = world().changed(lambda t: t.replace({"site": {f"s{n}": s for n, s in enumerate(NAMES)}}))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    SITES.query.to_csv("query.csv", index=False)
    SITES.proxy.to_parquet("proxy.parquet")


def run(model, *more):
    tables = ["--query", "query.csv", "--proxy", "proxy.parquet", "--origin", "site"]
    fast = ["--set", "jobs=1", "--set", "references=4"]
    return CliRunner().invoke(app, ["origins", model, *tables, *fast, *more])


def test_a_skops_file_gives_a_summary_and_four_files_in_which_names_stay_text():
    network = MLPClassifier((32,), learning_rate_init=0.02, max_iter=30, random_state=0)
    skops.io.dump(SITES.fit(network), "model.skops")
    ran = run("model.skops", "--out", "out")
    assert ran.exit_code == 0, ran.output
    assert "Of 40 origins" in ran.stdout
    assert "\x1b[2J" not in ran.output

    record = json.loads(Path("out/result.json").read_bytes())
    assert record["format"] == 1
    assert abs(pd.Timestamp.now("UTC") - pd.Timestamp(record["date"])) < pd.Timedelta(hours=1)
    assert set(NAMES) <= {row["origin"] for row in record["table"]}
    assert len(pd.read_parquet("out/scores.parquet")) == 80
    with Path("out/origins.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:5] == ["origin", "status", "score", "p_present", "p_missing"]
    assert {"'=1+1", "'@sum", "-5", "01001", "Zoë"} <= {row["origin"] for row in rows}

    page = Path("out/report.html").read_text(encoding="utf-8")
    assert record["date"] in page
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    parts = ["Missing:", "Present:", "accuracy to expect", "Referenced layer", "Bag feature"]
    parts += ["Bag size", "Shadow epochs", "Membership and the label"]
    assert sorted(parts, key=page.index) == parts

    again = run("model.skops", "--out", "out")
    assert again.exit_code == 1
    assert "never overwrites" in again.stderr


def test_code_in_a_model_file_runs_only_when_trusted():
    joblib.dump(SITES.fit(GaussianNB()), "model.joblib")
    skops.io.dump(SITES.fit(make_pipeline(FunctionTransformer(abs), GaussianNB())), "model.skops")
    for name in ("model.joblib", "model.skops"):
        ran = run(name)
        assert ran.exit_code == 1
        assert "--trust-code" in ran.stderr
    ran = run("model.joblib", "--trust-code", "--json", "--method", "random")
    assert json.loads(ran.stdout)["method"] == "random"


def test_a_training_function_is_imported_from_the_working_directory():
    joblib.dump(SITES.fit(GaussianNB()), "model.joblib")
    Path("my_recipe.py").write_text("def fit(model, x, y):\n    raise KeyError('reached')\n")
    assert "reached" in run("model.joblib", "--trust-code", "--train", "my_recipe:fit").stderr
    assert "Cannot import" in run("model.joblib", "--train", "my_recipe:other").stderr
    assert run("model.joblib", "--train", "my_recipe").exit_code == 2


def test_the_demo_decides_most_scanners_rightly(tmp_path):
    result = demo.run(tmp_path / "demo", 0)
    truth = (result.table.origin <= "scanner 20").map({True: "present", False: "missing"})
    assert (result.table.status == truth).mean() >= 0.8
    assert "<iframe" in result._repr_html_()


def test_the_example_runs(capsys, monkeypatch):
    monkeypatch.setattr("trainedon.shadows.learner.Learner.jobs", 1)
    monkeypatch.setattr("trainedon.shadows.learner.Learner.references", 6)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sklearn_origins.py"))
    assert len(example["right"]) >= 20
    assert "Of 40 origins" in capsys.readouterr().out
