"""Sealed audits, and `recheck` on honest and edited results."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.audits.toy import Toy, learn, texts
from trainedon import InputError, recheck, verify
from trainedon.protect import open_seal
from trainedon.report.verify import render
from trainedon.results.files import checksum, load_result

PUBLISHED, PRIVATE = texts(150, 1), texts(150, 2)
STORED = sorted(Path(__file__).parent.glob("fixtures/format-*/*"))


def published_texts(folder):
    items = open_seal(folder).published
    return items.load(range(len(items)))


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    verify(Toy(), PUBLISHED, PRIVATE, random_split=True, access="tokens", out=folder)
    return folder


def failed(outcome):
    return [check.name for check in outcome.checks if not check.passed]


def test_an_honest_result_agrees(honest):
    bare = recheck(honest)
    assert bare.agrees
    assert any("--model" in sentence for sentence in bare.not_checked)
    full = recheck(honest, model=Toy(), published=PUBLISHED, private=PRIVATE)
    assert (full.agrees, full.checks[-1].name) == (True, "model")


def lower_published(record, scores):
    scores.loc[scores["set"] == "published", "score:drift"] -= 1


def nudge_one(column):
    def edit(record, scores):
        scores.loc[3, column] += 0.01

    return edit


EDITS = {
    "verdict": lambda record, scores: record.update(verdict="trained-on"),
    "p-value": lambda record, scores: record.update(p_value=0.001),
    "alpha": lambda record, scores: record.update(alpha=0.1),
    "effect": lambda record, scores: record.update(effect=2.0),
    "design": lambda record, scores: record.update(design="sealed"),
    "control": lambda record, scores: record["checks"][0].update(figure=0.1),
    "weights": lambda record, scores: record["plan"].update(weights=[1.0, 1.0]),
    "scores": lower_published,
    "one score": nudge_one("score"),
    "one covariate": nudge_one("covariate:difficulty"),
    "column": lambda record, scores: scores.pop("unit"),
    "last look": lambda record, scores: record["looks"].pop(),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_caught_even_if_the_checksum_is_forged(name, honest, tmp_path):
    record = json.loads((honest / "result.json").read_text())
    scores = pd.read_parquet(honest / "scores.parquet")
    EDITS[name](record, scores)
    scores.to_parquet(tmp_path / "scores.parquet")
    (tmp_path / "result.json").write_text(json.dumps(record))
    assert failed(recheck(tmp_path)) == ["checksum", "verdict"]
    record["checksum"] = checksum(record, scores)
    (tmp_path / "result.json").write_text(json.dumps(record))
    assert failed(recheck(tmp_path)) == ["verdict"]


def test_other_data_or_another_model_disagree(honest):
    assert failed(recheck(honest, published=PUBLISHED[1:], private=PRIVATE)) == ["data"]
    impostor = Toy(PUBLISHED)
    sets = {"published": PUBLISHED, "private": PRIVATE}
    assert "fingerprint" in recheck(honest, model=impostor, **sets).checks[-1].detail
    impostor.fingerprint = Toy().fingerprint
    assert "which is trained-on" in recheck(honest, model=impostor, **sets).checks[-1].detail


def test_a_damaged_or_newer_result_is_explained(honest, tmp_path):
    folder = shutil.copytree(honest, tmp_path / "copy")
    (folder / "scores.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        recheck(folder)
    (folder / "result.json").write_text('{"format": 99, "verdict": "trained-on"}')
    with pytest.raises(InputError, match="Upgrade trainedon"):
        recheck(folder)


def test_twins_are_tested_in_pairs_under_shared_masks():
    folder = Path(__file__).parents[1] / "protect/fixtures/twins-text"
    guilty = verify(Toy(published_texts(folder), gain=3), sealed=folder)
    assert (guilty.verdict, guilty.design, guilty.plan.paired) == ("trained-on", "sealed", True)
    assert (guilty.scores.groupby("unit")["set"].nunique() == 2).all()
    learn(
        published_texts(folder)
        + open_seal(folder).private.load(range(guilty.sets["private"].items))
    )
    assert verify(Toy(), sealed=folder).verdict == "no-evidence"


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_results_still_open_and_recheck(folder):
    assert load_result(folder).verdict in render(load_result(folder))
    assert recheck(folder).agrees


def test_stored_results_are_given_again_by_their_models():
    """A change to a score, a rule or a sentence must leave these standing."""
    root, published = Path(__file__).parent / "fixtures", texts(80, 1)
    sets = {"published": published, "private": texts(80, 2)}
    texts(320, 7)  # what the seal holds
    audits = {
        "format-1/reported": sets | {"model": Toy(published, gain=-2)},
        "format-2/observational": sets | {"model": Toy(published, gain=3)},
        "format-2/sealed": {
            "sealed": root / "../../protect/fixtures/holdout-dated",
            "model": Toy(),
        },
    }
    outcomes = [recheck(root / name, **given) for name, given in audits.items()]
    assert [(one.agrees, one.checks[-1].name) for one in outcomes] == [(True, "model")] * 3
    assert outcomes[0].verdict == "no-evidence"  # though its published set is far harder
    assert any("format 1 does not test" in line for line in outcomes[0].not_checked)


def test_a_report_of_format_1_must_state_its_verdict(tmp_path):
    folder = shutil.copytree(
        Path(__file__).parent / "fixtures/format-1/reported", tmp_path / "copy"
    )
    page = (folder / "report.html").read_text("utf-8")
    (folder / "report.html").write_text(page.replace("No evidence that", "Evidence that"), "utf-8")
    assert failed(recheck(folder)) == ["report"]
