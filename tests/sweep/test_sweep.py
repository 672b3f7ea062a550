"""Many suspects against one pair of sets."""

import csv
import io
import json
import shutil
import sys
import weakref
from pathlib import Path

import pandas as pd
import pytest

import trainedon
from tests.audits.toy import Toy, texts
from tests.sweep.suspects import PRIVATE, PUBLISHED, Broken, guilty
from trainedon import controls
from trainedon.audits import audit, case
from trainedon.errors import InputError, UsageError
from trainedon.report import sweep as report
from trainedon.report import verify as verify_report
from trainedon.results.files import load_result

SEALED = Path(__file__).parents[1] / "protect/fixtures/holdout-text"


@pytest.fixture(autouse=True)
def no_single_reports(monkeypatch):
    """They take most of the time, and the command's tests write real ones."""
    monkeypatch.setattr(verify_report, "render", lambda result: "")
    monkeypatch.setattr(report, "chart", lambda *_: "")


def sweep(models, **options):
    options = {"published": PUBLISHED, "private": PRIVATE, "random_split": True} | options
    return trainedon.sweep(models, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_row_is_verify_at_a_share_of_alpha(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = sweep([Toy(), guilty(), Broken(name="broken"), "nowhere/model.onnx"], alpha=0.04)
    table = result.table.set_index("model")
    assert table["verdict"].tolist() == ["no-evidence", "trained-on", "failed", "failed"]
    assert (result.alpha, result.alpha_each) == (0.04, 0.01)
    for model in (Toy(), guilty()):
        alone = trainedon.verify(model, PUBLISHED, PRIVATE, random_split=True, alpha=0.01)
        row = table.loc[model.name]
        assert (row.p_value, row.effect, row.queries) == (
            alone.p_value,
            alone.effect,
            alone.queries,
        )
        assert row.p_adjusted == min(1, 4 * alone.p_value)
    assert "RuntimeError" in table.loc["broken", "reason"]
    assert "no model file" in table.loc["nowhere/model.onnx", "reason"]
    assert table.loc["broken", ["p_value", "effect", "queries"]].isna().all()
    assert "for 1 of 4 models; no answer for 2" in result._repr_html_()
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_a_finding_that_one_audit_allows_can_be_too_weak_among_many():
    weak = Toy(PUBLISHED, gain=0.15, name="weak")
    assert sweep([weak], alpha=0.2).named("trained-on") == ["weak"]
    others = [f"missing/{number}.onnx" for number in range(3)]
    assert sweep([weak, *others], alpha=0.2).named("trained-on") == []


def test_data_and_controls_are_handled_once_and_nothing_large_is_kept(monkeypatch):
    calls, results = [], []

    def counted(function):
        return lambda *args, **options: (
            calls.append(function.__name__) or function(*args, **options)
        )

    def watched(result):
        assert sum(alive() is not None for alive in results) <= 1
        results.append(weakref.ref(result.scores))
        return result

    monkeypatch.setattr(case, "read_items", counted(case.read_items))
    monkeypatch.setattr(controls, "blind_test", counted(controls.blind_test))
    monkeypatch.setattr(audit, "with_checksum", watched)
    result = sweep([Toy(), Toy(), Toy()])
    assert result.named("no-evidence") == ["toy", "toy (2)", "toy (3)"]
    assert calls == ["read_items", "read_items", "blind_test"]


def test_sets_that_differ_accuse_nobody():
    result = sweep([guilty(), Toy()], private=texts(100, seed=2, words=(25, 40)))
    assert result.named("inconclusive") == ["guilty", "toy"]
    assert "cannot say" in report.render(result)
    assert not result.checks[0].passed


def test_a_reference_serves_every_suspect_but_itself():
    reference = Toy(name="parent")
    result = sweep([guilty(), reference], reference=reference)
    assert (result.named("trained-on"), result.named("failed")) == (["guilty"], ["parent"])
    assert "chose, parent." in " ".join(report.render(result).split())


def test_a_sealed_sweep_stays_sealed_and_rechecks(tmp_path):
    models = [Toy(name="a"), Toy(name="b")]
    result = trainedon.sweep(models, sealed=SEALED, out=tmp_path)
    assert result.table["design"].tolist() == ["sealed", "sealed"]
    folder = tmp_path / result.suspects[1].folder
    assert load_result(folder).alpha == result.alpha / 2
    again = trainedon.recheck(folder, sealed=SEALED, model=models[1])
    assert again.agrees
    assert again.checks[-1].name == "model"


def test_a_rerun_asks_only_those_that_failed_or_were_interrupted(tmp_path):
    first, broken, last = guilty(), Broken(name="broken"), Broken(name="last")
    last.error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        sweep([first, broken, last], out=tmp_path)
    first.asked, last.error = [], None
    assert sweep([first, broken, last], out=tmp_path).named("failed") == ["broken"]

    last.asked, broken.error = [], None
    resumed = sweep([last, broken, first], out=tmp_path)
    assert (first.asked, last.asked, resumed.resumed) == ([], [], 2)
    fresh = sweep([last, broken, first]).table
    pd.testing.assert_frame_equal(
        resumed.table.drop(columns="folder"), fresh.drop(columns="folder")
    )
    record = json.loads((tmp_path / "result.json").read_text())
    assert [row["verdict"] for row in record["suspects"]] == fresh["verdict"].tolist()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    sweep([guilty(), "typo.onnx"], out=out)
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        ([guilty(), "typo.onnx"], {"seed": 1}, "--seed"),
        ([guilty(), "typo.onnx"], {"alpha": 0.05}, "--alpha"),
        ([guilty(), "typo.onnx"], {"set": {"masks": 2}}, "--set"),
        ([guilty(), "typo.onnx"], {"reference": Toy()}, "--reference"),
        ([guilty(), "typo.onnx"], {"random_split": False}, "the design"),
        ([guilty(), "typo.onnx"], {"published": PRIVATE, "private": PUBLISHED}, "the items"),
        ([guilty(), "typo.onnx", Toy()], {}, "number of suspects"),
        ([Toy(), "typo.onnx"], {}, "guilty is missing"),
    ],
)
def test_another_sweep_never_takes_up_the_results(out, models, options, cause):
    before = contents(out)
    with pytest.raises(InputError, match=cause):
        sweep(models, out=out, **options)
    assert contents(out) == before


def test_a_mistyped_name_can_be_put_right(out):
    result = sweep([guilty(), Toy()], out=out, published=PUBLISHED[::-1])
    assert (result.resumed, result.named("no-evidence")) == (1, ["toy"])


def test_a_changed_model_or_an_edited_result_is_not_passed_off_or_overwritten(out):
    before = contents(out / "suspects")
    assert "has changed" in sweep([Toy(name="guilty"), "typo.onnx"], out=out).suspects[0].reason
    assert contents(out / "suspects") == before

    (record,) = out.glob("suspects/*/result.json")
    record.write_text(record.read_text().replace('"trained-on"', '"no-evidence"'))
    row = sweep([guilty(), "typo.onnx"], out=out).suspects[0]
    assert (row.verdict, "was edited" in row.reason) == ("failed", True)


@pytest.mark.parametrize("name", ["table.csv", "report.html", "result.json", "written.json"])
def test_a_file_that_the_user_saved_stops_the_sweep_before_any_query(out, name):
    (out / name).write_text("mine")
    before, model = contents(out), Toy()
    with pytest.raises(InputError, match=f"{name}.* never overwrites"):
        sweep([guilty(), model], out=out)
    assert (contents(out), model.asked) == (before, [])


def test_names_stay_text(tmp_path, capsys):
    names = ["=1+1", "<script>[red]\x1b[2J", "../../up", '模型, "x"']
    result = sweep(
        {name: Toy() if "up" in name else f"{name}.onnx" for name in names}, out=tmp_path
    )
    assert (tmp_path / result.suspects[2].folder).resolve().parent == tmp_path / "suspects"
    rows = list(csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text("utf-8-sig"))))
    assert (rows[0]["model"], rows[3]["model"]) == ("'=1+1", names[3])
    assert float(rows[2]["effect_low"]) == pytest.approx(result.suspects[2].effect_low)
    assert "<script>" not in (tmp_path / "report.html").read_text("utf-8")
    report.print_summary(result)
    printed = capsys.readouterr().out
    assert "[red]" in printed
    assert "\x1b" not in printed


def test_a_dry_run_gives_no_model_an_item(tmp_path):
    models = [Toy(name="a"), Toy(name="b"), "typo.onnx", "typo.onnx"]
    preview = sweep(models, dry_run=True, out=tmp_path / "out", alpha=0.03)
    assert (models[0].asked, list(preview.failed), preview.alpha_each) == ([], ["typo.onnx"], 0.01)
    assert preview.max_queries >= sweep(models, alpha=0.03).table["queries"].sum()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        ([], {}, "at least one"),
        ([Toy(), Toy()], {"alpha": 1e-5}, "fewer suspects"),
        ([Toy()], {"ray": "local"}, "HOST:PORT"),
        ([Toy()], {"ray": "http://"}, "HOST:PORT"),
    ],
)
def test_wrong_usage(models, options, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=cause):
        sweep(models, **options)
