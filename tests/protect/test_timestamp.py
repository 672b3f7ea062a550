"""A seal that an RFC 3161 authority dates."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from tests.audits.toy import Toy, texts
from tests.models import tiny
from tests.protect.authority import NAME, authority, openssl
from trainedon import InputError, holdout, mark, recheck, verify
from trainedon.audits.verify import write_files
from trainedon.cli.app import app
from trainedon.results.files import with_checksum

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
ITEMS = texts(60, 1)


def test_the_authority_dates_the_seal_and_recheck_names_it(tmp_path, monkeypatch):
    sealed, out = tmp_path / "sealed", tmp_path / "out"
    (tmp_path / "all.txt").write_text("\n".join(ITEMS))
    with authority(tmp_path) as (url, requests):
        words = [
            "holdout",
            tmp_path / "all.txt",
            "--out",
            sealed,
            "--fraction",
            0.5,
            "--timestamp",
            url,
        ]
        assert CliRunner().invoke(app, [*map(str, words)]).exit_code == 0
    assert [len(one) < 100 for one in requests] == [True]  # a digest, and nothing else
    digest = json.loads((sealed / "seal.json").read_text())["digest"]
    (tmp_path / "digest").write_text(digest)
    openssl(
        tmp_path,
        ["ts", "-verify", "-data", "digest", "-in", "sealed/seal.tsr", "-CAfile", "root.pem"],
    )

    result = verify(Toy(), sealed=sealed, out=out)
    assert abs((datetime.now(UTC) - datetime.fromisoformat(result.seal_date)).total_seconds()) < 600
    for trusted in (False, True):
        outcome = recheck(out)
        assert outcome.agrees and NAME in outcome.checks[-1].detail
        assert any("no root certificate" in line for line in outcome.not_checked) != trusted
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.pem"))

    for edit in (
        {"seal_date": "2001-01-01T00:00:00+00:00"},
        {"seal": digest[::-1]},
        {"timestamp": None},
    ):
        write_files(with_checksum(replace(result, **edit)), out)
        assert not recheck(out).agrees


def test_a_backdated_or_borrowed_timestamp_is_refused(tmp_path):
    with authority(tmp_path) as (url, _):
        first = holdout(ITEMS, out=tmp_path / "first", fraction=0.5, timestamp=url).folder
        second = mark(tiny.images(24), out=tmp_path / "second", timestamp=url).folder
    token, today = (first / "seal.tsr").read_bytes(), f"{datetime.now(UTC):%Y%m}".encode()
    for other in (token.replace(today, b"200101"), (second / "seal.tsr").read_bytes(), token[:-9]):
        (first / "seal.tsr").write_bytes(other)
        with pytest.raises(InputError, match="timestamp is damaged, or does not belong"):
            verify(Toy(), sealed=first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda reply: b"", "status 503"),
        (lambda reply: b"<html>Welcome</html>", "no valid timestamp"),
        (lambda reply: reply[:-1] + bytes([reply[-1] ^ 1]), "no valid timestamp"),
    ],
)
def test_nothing_is_written_if_the_authority_fails(change, message, tmp_path):
    (site := tmp_path / "site").mkdir()
    with authority(tmp_path, change) as (url, _), pytest.raises(InputError, match=message):
        holdout(ITEMS, out=site / "sealed", fraction=0.5, timestamp=url)
    assert not list(site.iterdir())


@pytest.mark.parametrize(
    "option", [{"alpha": 0.3}, {"alpha": 1e-6}, {"timestamp": "example.invalid"}]
)
def test_a_seal_that_could_not_serve_is_refused(option, tmp_path):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        holdout(ITEMS, out=tmp_path / "sealed", fraction=0.5, **option)
