"""`sweep` and `origins` on a real cluster of two nodes."""

import importlib.util
import signal
import socket
import threading
import traceback

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import trainedon
from tests.audits.toy import Toy, texts
from tests.models import tiny
from tests.sweep import two_nodes
from tests.sweep.suspects import PRIVATE, PUBLISHED, Broken, Watched, guilty, patch_means
from trainedon import cluster
from trainedon.audits import sweep_ray
from trainedon.errors import ModelError, UsageError
from trainedon.results.files import load_result

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")


@pytest.fixture(scope="module")
def nodes():
    with two_nodes.running() as address:
        yield address


def test_joining_prints_nothing_and_leaves_nothing_behind(nodes, capfd):
    handler = signal.getsignal(signal.SIGTERM)
    with cluster.connected(nodes):
        import ray

        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
        with socket.socket() as other, pytest.raises(UsageError, match="is connected to"):
            other.bind(("127.0.0.1", 0))
            trainedon.sweep([Toy()], PUBLISHED, PRIVATE, ray=f"127.0.0.1:{other.getsockname()[1]}")
    assert (ray.is_initialized(), signal.getsignal(signal.SIGTERM)) == (False, handler)
    assert capfd.readouterr() == ("", "")


@pytest.fixture(scope="module")
def address(nodes):
    """One connection keeps the workers, which take seconds to import everything."""
    with cluster.connected(nodes):
        yield nodes


def both(models, published, private, address, out=None, **options):
    there = trainedon.sweep(models, published, private, ray=address, out=out, **options)
    here = trainedon.sweep(models, published, private, **options)
    pd.testing.assert_frame_equal(*(one.table.drop(columns="folder") for one in (there, here)))
    assert there.checks == here.checks
    return there


def test_a_worker_killed_mid_run_changes_nothing(address, tmp_path, monkeypatch):
    def without_the_files(*arguments):
        places = ship(*arguments)
        for path in files:
            path.unlink()
        return places

    files, ship = [tmp_path / "published.txt", tmp_path / "private.txt"], sweep_ray._ship
    for path, items in zip(files, (PUBLISHED, PRIVATE), strict=True):
        path.write_text("\n".join(items))
    watched = [Watched(tmp_path, name=name) for name in "abc"]
    models = [Watched(tmp_path, 1, seen=PUBLISHED), *watched, Broken(name="broken"), "no.onnx"]
    here = trainedon.sweep(models, *files, random_split=True).table.drop(columns="folder")
    monkeypatch.setattr(sweep_ray, "_ship", without_the_files)
    for model in models[:-1]:
        model.asked = []
    there = trainedon.sweep(models, *files, random_split=True, ray=address)

    assert len(list(tmp_path.glob("death-*"))) == 1
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert not any(model.asked for model in models[:-1])
    assert there.table["verdict"].tolist() == ["trained-on", *["no-evidence"] * 3, *["failed"] * 2]
    pd.testing.assert_frame_equal(there.table.drop(columns="folder"), here, check_exact=True)


def test_only_the_planned_items_are_sent(address, monkeypatch):
    sent, put = [], cluster.Cluster.put
    monkeypatch.setattr(cluster.Cluster, "put", lambda *both: sent.extend(both[1]) or put(*both))
    published = texts(1000, seed=3)
    result = both([Toy(published)], published, PRIVATE, address, max_queries=600)
    assert result.suspects[0].verdict != "failed"
    assert 40 <= len(sent) == len(set(sent)) < 150


def test_images_arrive_whole_and_the_results_recheck(address, tmp_path):
    sets = {"published": tiny.images(40, 1, (40, 30)), "private": tiny.images(40, 2, (40, 30))}
    result = both([patch_means], *sets.values(), address, tmp_path, processor="imagenet")
    folder = tmp_path / result.suspects[0].folder
    assert load_result(folder).kind == "image"
    assert trainedon.recheck(folder, **sets).agrees


def test_what_cannot_travel_is_a_row(address, tmp_path, monkeypatch):
    def here_only(model):
        return [("config.json", 2, 0)] if model == "org/model" else []

    monkeypatch.setattr(sweep_ray, "files_of", here_only)
    locked = Toy(name="locked")
    locked.lock = threading.Lock()
    result = trainedon.sweep(["org/model", locked, guilty()], PUBLISHED, PRIVATE, ray=address)
    missing, unpicklable, fine = result.suspects
    assert "does not have the same files at org/model" in missing.reason
    assert "must pickle" in unpicklable.reason
    assert fine.verdict != "failed"


def test_a_served_model_stays_off_the_cluster(address):
    served = guilty()
    served.host = "example.test"
    result = trainedon.sweep([served], PUBLISHED, PRIVATE, ray="auto", yes=True)
    assert len(served.asked) == result.suspects[0].queries


def test_origins_trains_the_same_references(address):
    rng = np.random.default_rng(0)
    names = np.arange(90).repeat(12)
    features = rng.normal(size=(90, 20))[names] + rng.normal(size=(len(names), 20))
    labels = (features[:, 0] + rng.normal(size=90)[names] > 0).astype(int)
    rows = pd.DataFrame(features).add_prefix("x").assign(label=labels, user=names)
    model = LogisticRegression().fit(rows.filter(like="x")[names < 15], labels[names < 15])
    given = {"query": rows[names < 30], "proxy": rows[names >= 30], "origin": "user"}
    given["set"] = {"jobs": 1, "references": 4, "analyses": False}

    here, there = (trainedon.origins(model, **given, ray=ray) for ray in (None, address))
    pd.testing.assert_frame_equal(there.table, here.table, check_exact=True)

    def train(*_):
        import ray

        raise RuntimeError(f"in a task: {bool(ray.get_runtime_context().get_task_id())}.")

    with pytest.raises(ModelError, match="in a task: True"):
        trainedon.origins(model, **given, train=train, ray=address)


def test_a_job_that_kills_every_worker_fails_alone_and_in_silence(address, monkeypatch, capfd):
    def work(number):
        return number or signal.raise_signal(signal.SIGKILL)

    monkeypatch.setattr(cluster, "RETRIES", 1)
    with cluster.connected(address) as joined:
        outcomes = dict(joined.finishing(work, [(0,), (7,)], "cpu"))
    assert ("worker died 2 times" in str(outcomes[0]), outcomes[1]) == (True, 7)
    assert capfd.readouterr() == ("", "")


def test_a_job_killed_for_its_memory_is_not_retried_without_end(address, monkeypatch):
    import ray

    def killed(reference):
        attempts.append(reference)
        raise ray.exceptions.OutOfMemoryError("the node ran low on memory")

    attempts, limits, remote = [], [], ray.remote
    monkeypatch.setattr(ray, "get", killed)
    monkeypatch.setattr(ray, "remote", lambda **o: limits.append(o["max_retries"]) or remote(**o))
    with cluster.connected(address) as joined:
        [(_, outcome)] = joined.finishing(abs, [(1,)], "cpu")
    assert (limits, len(set(attempts))) == ([0], cluster.RETRIES + 1)
    assert "died 4 times (OutOfMemoryError)" in str(outcome)


def test_errors_from_the_cluster_repeat_no_argument(address):
    class Needy:
        def __reduce__(self):
            return importlib.import_module, ("absent_package",)

    jobs = [("quokka",), ("quokka", threading.Lock()), ("quokka", Needy())]
    with cluster.connected(address) as joined:
        outcomes = dict(joined.finishing(float, jobs, "cpu"))
    for position, kept in enumerate(["ValueError", "must pickle", "absent_package"]):
        assert kept in str(outcomes[position])
        assert "quokka" not in "".join(traceback.format_exception(outcomes[position]))
