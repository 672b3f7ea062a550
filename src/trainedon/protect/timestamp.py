"""A third party's signed word on when a seal existed (RFC 3161)."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import ssl
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from trainedon.errors import InputError, UsageError

_PATIENCE = 30  # seconds
_DIGESTS = ("sha256", "sha384", "sha512")
_SILENT = logging.NullHandler()  # or an unknown authority would put a traceback on stderr


@dataclass(frozen=True)
class Timestamp:
    date: str  # ISO 8601, in UTC
    authority: str  # the name in its certificate
    certificate: str  # the SHA-256 of that certificate
    trusted: bool  # whether a root certificate of this machine vouches for it


def require_url(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(
            "--timestamp takes the URL of an RFC 3161 authority, starting with http:// or https://."
        )


def request_token(url: str, digest: str) -> bytes:
    """The authority's reply, as `openssl ts` stores it. Only a hash of the seal is sent."""
    import httpx
    from asn1crypto import tsp

    with warnings.catch_warnings(action="ignore"):  # of ciphers that pyHanko imports
        from pyhanko.sign.timestamps import TimeStamper
        from pyhanko.sign.timestamps.common_utils import handle_tsp_response, set_tsp_headers

    nonce, request = TimeStamper().request_cms(hashlib.sha256(digest.encode()).digest(), "sha256")
    try:
        reply = httpx.post(
            url, content=request.dump(), headers=set_tsp_headers({}), timeout=_PATIENCE
        )
        if reply.is_success:
            handle_tsp_response(tsp.TimeStampResp.load(reply.content), nonce)
            read_token(reply.content, digest)
            return reply.content
        cause = f"it answered with status {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # their words can repeat a password
        cause = f"it cannot be reached ({type(error).__name__})"
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        cause = "its reply is no valid timestamp of the seal"
    raise InputError(
        f"The --timestamp authority did not date the seal: {cause}. Nothing was written. Check "
        "the URL, or name another authority."
    )


def read_token(token: bytes, digest: str) -> Timestamp:
    """Check that `token` is signed, by a certificate made for timestamps, and covers this seal."""
    # A thread of its own, because a notebook's already runs an event loop.
    with ThreadPoolExecutor(1) as thread, warnings.catch_warnings(action="ignore"):
        try:
            return thread.submit(asyncio.run, _verified(token, digest)).result()
        except Exception as error:  # ASN.1 from anyone can fail in any way
            raise InputError(
                "The timestamp is damaged, or does not belong to this seal. Restore the one "
                "that the authority sent."
            ) from error


async def _verified(token: bytes, digest: str) -> Timestamp:
    from asn1crypto import tsp, x509
    from pyhanko.sign.validation.generic_cms import validate_tst_signed_data
    from pyhanko_certvalidator import ValidationContext

    logging.getLogger("pyhanko").addHandler(_SILENT)
    signed: Any = tsp.TimeStampResp.load(token)["time_stamp_token"]["content"]
    info = signed["encap_content_info"]["content"].parsed
    moment = info["gen_time"].native
    roots = map(x509.Certificate.load, ssl.create_default_context().get_ca_certs(True))
    status = await validate_tst_signed_data(
        signed,
        ValidationContext(list(roots), moment=moment),
        lambda name: hashlib.new(name, digest.encode()).digest(),
    )
    signer = status["signing_cert"]
    if not (
        status["intact"]
        and status["valid"]
        and info["message_imprint"]["hash_algorithm"]["algorithm"].native in _DIGESTS
        and "time_stamping" in signer.extended_key_usage_value.native
    ):
        raise ValueError("The signature does not hold.")
    return Timestamp(
        date=moment.isoformat(timespec="seconds"),
        authority=signer.subject.human_friendly,
        certificate=signer.sha256.hex(),
        trusted=status["trust_problem_indic"] is None,
    )
