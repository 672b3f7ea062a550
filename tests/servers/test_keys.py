"""A key goes to the server that it is for, and nowhere else."""

import logging
import traceback
from urllib.parse import quote

import httpx
import pytest

from tests.servers import front
from tests.servers.answers import ask
from tests.servers.front import Reply, edited
from trainedon.errors import ModelError, UsageError

KEY = "sk-Zq81/x+7Hw"
MARK = "Zq81"  # a part that no way of escaping the key changes
IN_URL = quote(KEY, safe="")
PLACES = {
    "environment": "http://{host}",
    "password": f"http://me:{IN_URL}@{{host}}",
    "user": f"http://{IN_URL}@{{host}}",
    "query": f"http://{{host}}?token={IN_URL}",
}


@pytest.fixture(params=PLACES)
def spec(request, tei, monkeypatch):
    if request.param == "environment":
        monkeypatch.setenv("TRAINEDON_API_KEY", f"{KEY}\n")
    return "tei:" + PLACES[request.param].format(host=tei.url.removeprefix("http://"))


def credentials(request):
    return request.headers.get("Authorization") or request.target.partition("?")[2]


def test_the_key_is_sent_but_is_in_no_name_fingerprint_or_log(connect, tei, spec, caplog):
    stand_in = tei.answer
    tei.answer = lambda request: Reply(stand_in(request).body, headers={"X-Key": KEY})
    with caplog.at_level(logging.DEBUG):
        served = connect(spec)
        ask(served)
    assert all(credentials(request) for request in tei.requests)
    assert served.name == f"tei:{tei.url}"
    assert MARK not in served.host + caplog.text
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRAINEDON_API_KEY", raising=False)
        assert served.fingerprint == connect(f"tei:{tei.url}").fingerprint


@pytest.mark.parametrize("status", [200, 302, 400, 401, 404, 500])
def test_an_echoed_key_is_in_no_error(connect, tei, spec, status):
    def echo(request):
        words = f"bad key {KEY} in {credentials(request)}"
        return Reply({"error": words}, status, {"Location": f"{tei.url}/{IN_URL}"})

    tei.answer = echo
    with pytest.raises(ModelError) as caught:
        connect(spec)
    shown = "".join(traceback.format_exception(caught.value))
    assert MARK not in shown
    assert credentials(tei.requests[-1]).split()[-1] not in shown


def test_a_key_in_the_path_or_the_metadata_is_hidden(connect, tei, monkeypatch):
    monkeypatch.setenv("TRAINEDON_API_KEY", KEY)
    stand_in = edited(tei.answer, "/info", lambda info: info | {"model_dtype": KEY})

    def behind_prefix(request):
        request.target = "/" + request.target.rpartition("/")[2]
        return stand_in(request)

    tei.answer = behind_prefix
    served = connect(f"tei:{tei.url}/{IN_URL}")
    assert served.name == f"tei:{tei.url}/***"
    assert MARK not in served.precision


@pytest.mark.parametrize("status", [301, 307])
def test_redirects_are_not_followed(connect, tei, spec, status):
    with front.serving(tei.answer) as elsewhere:
        tei.answer = lambda request: Reply(b"", status, {"Location": elsewhere.url + request.path})
        with pytest.raises(ModelError, match=f"{status}.*{elsewhere.url}"):
            connect(spec)
    assert not elsewhere.requests


def test_a_local_server_is_not_reached_through_a_proxy(connect, tei, monkeypatch):
    with front.serving(lambda _: Reply({}, 403)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        connect(f"tei:{tei.url}")
    assert not proxy.requests


def test_a_key_that_no_header_can_hold_stops_unshown(connect, tei, monkeypatch):
    monkeypatch.setenv("TRAINEDON_API_KEY", f"{KEY}\nsecond line")
    with pytest.raises(UsageError, match="TRAINEDON_API_KEY") as caught:
        connect(f"tei:{tei.url}")
    assert MARK not in str(caught.value)


def test_other_users_of_httpx_keep_their_logs(connect, tei, caplog):
    connect(f"tei:{tei.url}")
    with caplog.at_level(logging.INFO):
        httpx.get(f"{tei.url}/info", trust_env=False)
    assert "/info" in caplog.text
