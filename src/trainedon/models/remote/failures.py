"""What an HTTP status means for an audit: try again, send less, or stop."""

from __future__ import annotations

import re
import time
from email.utils import mktime_tz, parsedate_tz

import httpx

from trainedon.errors import ModelError
from trainedon.models.remote.address import KEY_VARIABLE, Address

_TOO_LARGE = "too large to process"  # llama.cpp says this, with status 500, of a long input


class PassingError(ModelError):
    """The same request may succeed later."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RefusedError(ModelError):
    """The server will not take this request, though it may take a smaller one."""


class NoRouteError(ModelError):
    """The server has no such route or model."""


class UnableError(ModelError):
    """The server has the route, but its model cannot answer there."""


def failure(reply: httpx.Response, body: str, address: Address) -> ModelError:
    """The error for a reply that is not a success."""
    status = reply.status_code
    said = f"{address.host} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in (401, 403):  # servers often repeat part of a wrong key, so their words stay out
        cure = "Check the key in" if address.key else "It needs a key: put one in"
        return ModelError(f"{said}. {cure} {KEY_VARIABLE}, and that it may use this model.")
    if 300 <= status < 400:
        target = address.relay(reply.headers.get("location", "").partition("?")[0])
        return ModelError(
            f"{said}, pointing to {target or 'nowhere'}. Keys and items never follow a redirect; "
            "if you trust that address, give it as the URL."
        )
    said += f" for {address.quote(reply.request.url.path)}"
    if body.strip() and not is_html(body):
        said += f": {address.relay(body)}"
    if status in (404, 405):
        return NoRouteError(
            f"{said}. Check the URL's path, the model's name (--served-name), "
            f"and that `{address.protocol}:` is this server's protocol."
        )
    if status in (400, 413, 422) or _TOO_LARGE in body:
        return RefusedError(f"{said}.")
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        return PassingError(said, _retry_after(reply.headers))
    if status == 402:
        return ModelError(f"{said}. Check the account's credit.")
    kind = UnableError if status in (424, 501) else ModelError
    return kind(f"{said}. Check that the server is set up to give embeddings.")


def is_html(body: str) -> bool:
    return body.lstrip().startswith("<")


def _retry_after(headers: httpx.Headers) -> float:
    """The seconds that the server asks to be left alone for; 0 if it does not say."""
    for header, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d*)?", headers.get(header, "")):
            return float(headers[header]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return mktime_tz(date) - time.time() if date else 0.0
