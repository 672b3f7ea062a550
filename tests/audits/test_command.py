"""Exit codes and streams."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.models import tiny
from trainedon.cli.app import app


def run(*arguments):
    return CliRunner().invoke(app, [str(one) for one in arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for seed, name in enumerate(("published", "private")):
        (folder / f"{name}.txt").write_text("\n".join(tiny.texts(50, seed)))
    model = tiny.save(folder / "model", tiny.text_model(), tiny.tokenizer())
    sets = ["--published", folder / "published.txt", "--private", folder / "private.txt"]
    return ["verify", model, *sets]


def test_json_is_alone_on_stdout_and_recheck_judges_the_folder(audit, tmp_path):
    ran = run(*audit, "--random-split", "--json", "--out", tmp_path)
    record = json.loads(ran.stdout)
    assert (ran.exit_code, record["verdict"], record["format"]) == (
        0,
        "inconclusive",
        2,
    )  # random weights
    assert record == json.loads((tmp_path / "result.json").read_text())
    assert run("recheck", tmp_path, "--model", *audit[1:]).exit_code == 0

    (tmp_path / "result.json").write_text(json.dumps(record | {"verdict": "trained-on"}))
    caught = run("recheck", tmp_path)
    assert (caught.exit_code, "DISAGREES" in caught.stdout) == (1, True)


def test_the_summary_and_the_dry_run_are_readable(audit):
    assert "could have missed any" in " ".join(run(*audit).stdout.replace("│", "").split())
    assert "at most 1,232 queries" in run(*audit, "--dry-run").stdout


@pytest.mark.parametrize(
    ("extra", "code", "message"),
    [
        (["--private", "nowhere.csv"], 1, "nowhere.csv"),
        (["--device", "abacus"], 1, "--device"),
        (["--alpha", "3"], 2, "--alpha must be"),
        (["--access", "all"], 2, "--access"),
        (["--set", "masks"], 2, "KEY=VALUE"),
    ],
)
def test_errors_have_a_cause_and_no_verdict(audit, extra, code, message):
    ran = run(*audit, *extra)
    assert (ran.exit_code, ran.stdout) == (code, "")
    assert message in ran.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["verify", "model"]])
def test_help_and_usage_errors_load_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "trainedon", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "torch"}
