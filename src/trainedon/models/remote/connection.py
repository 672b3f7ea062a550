"""JSON over HTTP, on reused connections, with bounded retries and replies of bounded size."""

from __future__ import annotations

import logging
import threading
import time
from contextvars import ContextVar
from typing import Any

import httpx
import tenacity
from pydantic_core import from_json, to_json

from trainedon.errors import ModelError
from trainedon.models.remote.address import Address
from trainedon.models.remote.failures import PassingError, failure, is_html

ATTEMPTS = 10
FIRST_PAUSE = 0.1  # seconds; it doubles, so the pauses between ten attempts add up to 51
LONGEST_PAUSE = 120.0  # that a server may ask for
TIMEOUT = 120.0  # seconds of silence
PATIENCE = 600.0  # seconds for one request, all attempts included
LARGEST_REPLY = 256 * 2**20  # bytes
_JSON_LENGTH = "Inference-Header-Content-Length"  # of a body in which raw tensors follow the JSON

# httpx logs URLs and headers, which can hold a key. Other users of httpx keep their logs.
_requesting: ContextVar[bool] = ContextVar("requesting", default=False)
for _logger in ("httpx", "httpcore.http11", "httpcore.proxy"):
    logging.getLogger(_logger).addFilter(lambda _: not _requesting.get())


class Connection:
    """One server. Threads may share it."""

    def __init__(self, address: Address) -> None:
        self.address = address
        # A compressed reply could expand past any limit before its size is known.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if address.key:
            headers["Authorization"] = f"Bearer {address.key}"
        self._client = httpx.Client(
            headers=headers,
            timeout=TIMEOUT,
            follow_redirects=False,
            mounts={"all://localhost": None, "all://127.0.0.1": None},  # never by proxy
        )
        self._reached = False
        self._closed = threading.Event()

    def get(self, path: str) -> Any:
        return self._request("GET", path, None)[0]

    def post(self, path: str, body: Any) -> Any:
        return self.exchange(path, body, b"")[0]

    def exchange(self, path: str, body: Any, raw: bytes) -> tuple[Any, bytearray]:
        """Post JSON with `raw` after it. Returns the reply's JSON and the bytes after that."""
        head = to_json(body)
        headers = {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(head))}
        return self._request("POST", path, head + raw, headers if raw else None)

    def close(self) -> None:
        """Drop the connections, and end the retries of other threads."""
        self._closed.set()
        self._client.close()

    def _request(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str] | None = None
    ) -> tuple[Any, bytearray]:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            wait=_pause,
            sleep=self._sleep,
            stop=tenacity.stop_any(
                tenacity.stop_after_attempt(ATTEMPTS),
                tenacity.stop_before_delay(PATIENCE),
                lambda state: state.upcoming_sleep > LONGEST_PAUSE,  # type: ignore[arg-type]
            ),
            retry_error_callback=_give_up,
        )
        return retrying(self._attempt, method, self.address.url.copy_with(path=path), body, headers)

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise ModelError(f"The connection to {self.address.host} was closed.")

    def _attempt(
        self, method: str, url: httpx.URL, body: bytes | None, headers: dict[str, str] | None
    ) -> tuple[Any, bytearray]:
        token = _requesting.set(True)
        try:
            with self._client.stream(method, url, content=body, headers=headers) as reply:
                self._reached = True
                content = self._read(reply)
        except httpx.HTTPError as error:
            raise self._no_reply(error) from None
        finally:
            _requesting.reset(token)
        if not reply.is_success:
            raise failure(reply, content.decode(errors="replace"), self.address)
        try:
            end = int(reply.headers.get(_JSON_LENGTH, len(content)))
            return from_json(content[:end]), content[end:]
        except ValueError:
            kind = "a web page" if is_html(content[:99].decode(errors="replace")) else "no JSON"
            raise ModelError(
                f"{self.address.host} answered {reply.status_code} with {kind}. The URL probably "
                "leads to a web site, a login page or a proxy; give the address of the API."
            ) from None

    def _read(self, reply: httpx.Response) -> bytearray:
        content, deadline = bytearray(), time.monotonic() + PATIENCE
        for chunk in reply.iter_raw():
            content += chunk
            if len(content) > LARGEST_REPLY:
                raise ModelError(
                    f"A reply from {self.address.host} is over the limit of "
                    f"{LARGEST_REPLY // 2**20} MiB. Check the URL, or lower --max-length."
                )
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the reply did not end")
        return content

    def _no_reply(self, error: httpx.HTTPError) -> ModelError:
        cause = f"{type(error).__name__}: {self.address.relay(error)}"
        if not self._reached and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return ModelError(
                f"Cannot connect to {self.address.host} ({cause}). "
                "Check the URL and that the server is running."
            )
        return PassingError(f"{self.address.host} did not answer ({cause})")


def _last_error(state: tenacity.RetryCallState) -> PassingError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, PassingError)
    return error


def _pause(state: tenacity.RetryCallState) -> float:
    return max(tenacity.wait_exponential(FIRST_PAUSE)(state), _last_error(state).retry_after)


def _give_up(state: tenacity.RetryCallState) -> None:
    error = _last_error(state)
    why = f"Gave up after {state.attempt_number} attempts"
    if error.retry_after > LONGEST_PAUSE:
        why = f"It asks for a pause of {error.retry_after:.0f} seconds"
    raise PassingError(
        f"{error}. {why}. Run the same command later: with the cache on, it resumes from here."
    )
