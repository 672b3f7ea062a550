"""Runs that end early leave nothing private behind, and say why they ended."""

import errno
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from tests.protect import made
from trainedon import protect
from trainedon.cli.app import app

WRITER = """
import sys
from trainedon.folders import staged
with staged(sys.argv[1]) as stage:
    (stage / "private.txt").write_text("secret")
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def writing(out):
    command = [sys.executable, "-c", WRITER, str(out)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def hold_out(out):
    return protect.holdout(made.texts(40), out=out, fraction=0.5)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch these signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_nothing(tmp_path, name):
    with writing(tmp_path / "out") as process:
        process.send_signal(getattr(signal, name))
        assert process.wait() == -getattr(signal, name)
    assert not list(tmp_path.iterdir())


def test_the_next_run_removes_what_a_kill_left_and_spares_a_live_run(tmp_path):
    with writing(tmp_path / "live"), writing(tmp_path / "dead") as killed:
        killed.kill()
        killed.wait()
        assert hold_out(tmp_path / "out").notes == []
        assert len(list(tmp_path.glob(".*/stage/private.txt"))) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live", "out"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_leftover_without_a_lock_is_named(tmp_path):
    made.write(tmp_path, {".unfinished-old/stage/private/a.txt": b"secret"})
    assert ".unfinished-old may hold private items" in hold_out(tmp_path / "out").notes[0]


@pytest.mark.parametrize(
    "cause",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        ImportError("libtorch_cpu.so: failed to map segment from shared object"),
    ],
)
def test_a_lack_of_memory_is_one_line(tmp_path, monkeypatch, cause):
    def fail(*_, **__):
        raise RuntimeError("could not import a module") from cause

    monkeypatch.setattr(protect, "holdout", fail)
    done = CliRunner().invoke(app, ["holdout", "a.txt", "--out", str(tmp_path)])
    assert done.exit_code == 1 and len(done.stderr.splitlines()) == 1
    assert "out of memory" in done.stderr


@pytest.mark.parametrize("words", [["holdout", "--fraction", "0.5"], ["mark", "--json"]])
def test_the_commands_say_that_public_data_is_not_protected(tmp_path, words):
    source = made.write(tmp_path, {"a.txt": "\n".join(made.texts(40)).encode()}) / "a.txt"
    done = CliRunner().invoke(app, [*words, str(source), "--out", str(tmp_path / "out")])
    assert "only data that was never published" in done.output
