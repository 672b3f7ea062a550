"""What any server can do wrong, shown on the stand-in."""

import threading
import time
import traceback
from email.utils import formatdate

import numpy as np
import pytest

from tests.models import tiny
from tests.servers import real
from tests.servers.answers import TEXTS, ask, assert_close
from tests.servers.front import Reply, edited, failing
from trainedon.errors import ModelError, UsageError
from trainedon.models.remote import batches, connection


@pytest.fixture
def served(connect, tei, tokenizer):
    encoder = connect(f"tei:{tei.url}", processor=tokenizer)
    tei.requests.clear()
    return encoder


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that were asked for; none is taken."""
    asked = []
    monkeypatch.setattr(connection.Connection, "_sleep", lambda _, seconds: asked.append(seconds))
    return asked


def once(reply, then):
    replies = [reply]
    return lambda request: replies.pop() if replies else then(request)


def test_batches_run_side_by_side_on_reused_connections(served, tei, local):
    stand_in, together = tei.answer, threading.Barrier(batches.IN_FLIGHT, timeout=30)

    def answer(request):
        together.wait()
        return stand_in(request)

    tei.answer = answer
    served.batches.size = 1
    for _ in range(2):
        assert_close(ask(served), ask(local))
    assert len(tei.requests) == 2 * len(TEXTS)
    assert len({one.port for one in tei.requests}) == batches.IN_FLIGHT


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_cap_splits_the_batch_and_the_smaller_size_is_kept(served, tei, local, status):
    stand_in, texts = tei.answer, tiny.texts(70)
    tei.answer = lambda one: Reply({}, status) if len(one.json["inputs"]) > 5 else stand_in(one)
    assert_close(ask(served, texts), ask(local, texts))
    tei.requests.clear()
    assert_close(ask(served, texts), ask(local, texts))
    assert 3 <= max(len(one.json["inputs"]) for one in tei.requests) <= 5


def test_one_refused_text_stops_with_its_length(served, tei):
    stand_in = tei.answer
    tei.answer = lambda one: (
        Reply({}, 413) if max(map(len, one.json["inputs"])) > 40 else stand_in(one)
    )
    with pytest.raises(ModelError, match=r"413.*249 characters.*--max-length"):
        ask(served, [*tiny.texts(5), "king " * 50])


def test_passing_failures_drop_no_batch(served, tei, local):
    tei.answer = failing(tei.answer, every=4)
    served.batches.size = 1
    texts = tiny.texts(20)
    assert_close(ask(served, texts), ask(local, texts))
    assert len(tei.requests) > len(texts) + 4


def test_a_timeout_is_retried(connect, tei, local, tokenizer, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", 0.5)
    served = connect(f"tei:{tei.url}", processor=tokenizer)
    stand_in, retried = tei.answer, threading.Event()

    def silent(_):
        tei.answer = lambda request: retried.set() or stand_in(request)
        retried.wait(30)

    tei.answer = silent
    assert_close(ask(served), ask(local))
    assert retried.is_set()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "7"}, 7), ({"retry-after-ms": "2500"}, 2.5), ({"Retry-After": "soon"}, 0)],
)
def test_retry_after_is_honoured(served, tei, pauses, headers, seconds):
    tei.answer = once(Reply({}, 429, headers), tei.answer)
    ask(served)
    assert pauses == [pytest.approx(seconds, abs=1e-3)]


def test_retry_after_may_be_a_date(served, tei, pauses):
    date = formatdate(time.time() + 100, usegmt=True)
    tei.answer = once(Reply({}, 503, {"Retry-After": date}), tei.answer)
    ask(served)
    assert 50 < pauses[0] <= 100


def test_a_pause_of_an_hour_is_not_sat_out(served, tei, pauses):
    tei.answer = lambda _: Reply({}, 429, {"Retry-After": "3600"})
    with pytest.raises(ModelError, match=r"429.*3600 seconds.*resumes"):
        ask(served)
    assert not pauses


@pytest.mark.parametrize("reply", [Reply({}, 429), Reply({}, 503), None])
def test_retries_are_bounded_and_back_off(served, tei, pauses, reply):
    tei.answer = lambda _: reply
    with pytest.raises(ModelError, match=r"10 attempts.*resumes"):
        ask(served)
    assert len(tei.requests) == connection.ATTEMPTS
    np.testing.assert_allclose(np.diff(np.log2(pauses)), 1)


def test_closing_ends_the_retries_of_other_threads(served, tei):
    tei.answer = lambda _: Reply({}, 429, {"Retry-After": "60"})
    closer = threading.Timer(0.5, served.close)
    closer.start()
    with pytest.raises(ModelError, match="was closed"):
        ask(served)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply({}, 401), "401.*TRAINEDON_API_KEY"),
        (Reply({}, 403), "403.*TRAINEDON_API_KEY"),
        (Reply(b"<h1>Nothing here</h1>", 404), "404.*/info. Check the URL"),
        (Reply({"error": "no embeddings"}, 501), "501.*no embeddings"),
        (Reply(b"\n<!DOCTYPE html><p>Sign in"), "200 with a web page"),
        (Reply(b"\xff\xfe"), "no JSON"),
        (Reply(b"[" * 100_000), "no JSON"),
        (Reply(["other", "api"]), "does not follow the `tei:` protocol"),
    ],
)
def test_final_failures_stop_at_once(connect, tei, reply, message):
    tei.answer = lambda _: reply
    with pytest.raises(ModelError, match=message):
        connect(f"tei:{tei.url}")
    assert len(tei.requests) == 1


def test_no_server_stops_at_once(connect, pauses):
    with pytest.raises(ModelError, match=r"Cannot connect to 127.0.0.1:\d+"):
        connect(f"tei:http://127.0.0.1:{real.free_port()}")
    assert not pauses


@pytest.mark.parametrize(
    "location", ["", "127.0.0.1:8080", "ftp://127.0.0.1", "http://127.0.0.1:1#pass@127.0.0.1"]
)
def test_an_incomplete_url_stops(connect, location):
    with pytest.raises(UsageError, match="tei:http://HOST:PORT"):
        connect(f"tei:{location}")


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        *((Reply({"error": "S3CR3T"}, code), str(code)) for code in (400, 402, 404, 424, 500)),
        (Reply(b"", 307, {"Location": "/S3CR3T"}), "307"),
        (Reply(b"", 200, {"S3CR3T (": "1"}), "RemoteProtocolError"),
        (Reply({"error": "S3CR3T"}), "TypeError"),
        (Reply([[["S3CR3T"]]]), "ValueError"),
        (Reply(b"S3CR3T"), "no JSON"),
    ],
)
def test_a_server_that_has_had_an_item_is_never_quoted(served, tei, reply, kept):
    tei.answer = lambda _: reply
    with pytest.raises(ModelError, match=kept) as caught:
        ask(served, ["my s3cr3t plan"])
    assert "s3cr3t plan" not in str(caught.value)
    assert "S3CR3T" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_a_servers_words_stay_text(connect, tei):
    tei.answer = lambda _: Reply(b"\x1b[2Jbad\r\n" + b"x" * 9999, 402)
    with pytest.raises(ModelError, match="bad") as caught:
        connect(f"tei:{tei.url}")
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 600


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda reply: reply[:-1], "7 answers to 8 inputs"),
        (lambda reply: [rows[:-1] for rows in reply], r"\d+ embeddings for a text of \d+ tokens"),
        (lambda reply: [*reply[:-1], [row[1:] for row in reply[-1]]], "32, then of length 31"),
        (lambda reply: [[[None, *row[1:]] for row in rows] for rows in reply], "null, NaN"),
        (lambda reply: [[[np.nan] * 32] * len(rows) for rows in reply], "null, NaN"),
        (lambda reply: [[[1e99] * 32] * len(rows) for rows in reply], "infinite"),
        (lambda reply: [rows[0] for rows in reply], r"shape \(32,\)"),
        (lambda reply: [[rows[0][1:], *rows[1:]] for rows in reply], "does not follow"),
        (lambda reply: {"error": "busy"}, "does not follow.*TypeError"),
    ],
)
def test_wrong_replies_stop(served, tei, edit, message):
    tei.answer = edited(tei.answer, "/embed_all", edit)
    with pytest.raises(ModelError, match=message):
        ask(served)


def test_a_reply_past_the_limit_is_refused(served, monkeypatch):
    monkeypatch.setattr(connection, "LARGEST_REPLY", 10_000)
    with pytest.raises(ModelError, match="over the limit"):
        ask(served)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_truncation_is_told_from_jitter(connect, tei, noise):
    rng, embed = np.random.default_rng(0), tei.answer.embed

    def noisy(inputs, keep, **options):
        vectors = np.array(embed([ids[:keep] for ids in inputs], **options))
        return (vectors + noise * rng.standard_normal(vectors.shape)).tolist()

    tei.answer.embed = lambda inputs, **options: noisy(inputs, None, **options)
    assert connect(f"tei:{tei.url}").preparer.settings["max_length"] == 64
    tei.answer.embed = lambda inputs, **options: noisy(inputs, 20, **options)
    with pytest.raises(ModelError, match=r"silently truncates.*--max-length 21"):
        connect(f"tei:{tei.url}")


def test_a_server_that_fails_on_long_texts_is_said_to(connect, tei):
    stand_in = tei.answer
    tei.answer = lambda one: Reply({}, 500) if len(one.body) > 300 else stand_in(one)
    tei.answer = edited(tei.answer, "/info", lambda info: info | {"max_input_length": 512})
    with pytest.raises(ModelError, match=r"500.*512 tokens.*--max-length"):
        connect(f"tei:{tei.url}")


def test_constant_vectors_stop(connect, tei):
    tei.answer = edited(tei.answer, "/embed", lambda reply: [[0.5] * 4 for _ in reply])
    with pytest.raises(ModelError, match="same vector"):
        connect(f"tei:{tei.url}")
