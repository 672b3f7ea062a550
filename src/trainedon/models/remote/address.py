"""A server's URL, with the credentials kept apart from all that may be shown or stored."""

from __future__ import annotations

import base64
import json
import os
from urllib.parse import quote

import httpx

from trainedon.errors import UsageError
from trainedon.models.faults import WORDS_WITHHELD

KEY_VARIABLE = "TRAINEDON_API_KEY"
_SHORTEST_SECRET = 6  # shorter values in a URL's query are switches, such as `v=2`
_LONGEST_QUOTE = 300


class Address:
    """`name`, `host` and whatever `quote` returns hold no key, password or query string."""

    def __init__(self, spec: str) -> None:
        self.protocol, _, location = spec.strip().partition(":")
        self.url = _parse(self.protocol, location)
        self.key = _key()
        self.has_items = False  # whether the server may have been sent any
        self._secrets = _spellings(self.key, self.url)
        self.host = self.url.netloc.decode()
        self.path = self.url.path.rstrip("/")
        self.name = f"{self.protocol}:{self.url.scheme}://{self.host}{self.quote(self.path)}"

    def root(self, *routes: str) -> str:
        """The URL's path, less any of these routes that the user wrote at its end."""
        for route in routes:
            if self.path.endswith(route):
                return self.path.removesuffix(route)
        return self.path

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def quote(self, words: object) -> str:
        """A name or path as one short line, without secrets or control characters."""
        text = self.redact(str(words))[:_LONGEST_QUOTE]
        return "".join(sign if sign.isprintable() else " " for sign in text).strip()

    def relay(self, words: object) -> str:
        """What a server said, unless it knows an item that it could be repeating."""
        return f"({WORDS_WITHHELD})" if self.has_items else self.quote(words)


def _parse(protocol: str, location: str) -> httpx.URL:
    try:
        url = httpx.URL(location)
    except httpx.InvalidURL:
        url = httpx.URL()
    # A sign left unescaped in a password would turn the start of it into the host's name.
    split_password = "@" in location.replace("/@", "") and not url.userinfo
    sound = url.host and "%" not in url.host and (url.port or 0) < 2**16 and not split_password
    if url.scheme not in ("http", "https") or not sound:
        raise UsageError(
            f"What follows `{protocol}:` is not a full URL. "
            f"Write it as {protocol}:https://HOST or {protocol}:http://HOST:PORT, "
            f"and put any key in {KEY_VARIABLE}."
        )
    return url


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip().removeprefix("Bearer ")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"{KEY_VARIABLE} holds a line break or a character outside ASCII. "
            "Set it to the key alone."
        )
    return key


def _spellings(key: str, url: httpx.URL) -> list[str]:
    """Each secret in each way that a server may echo it, longest first."""
    secrets = {key, url.password or url.username}
    parameters = (value for _, value in url.params.multi_items())
    secrets.update(value for value in parameters if len(value) >= _SHORTEST_SECRET)
    if url.userinfo:
        secrets.add(base64.b64encode(f"{url.username}:{url.password}".encode()).decode())
    if len(url.query) >= _SHORTEST_SECRET:
        secrets.add(url.query.decode())
    spellings = set()
    for secret in filter(None, secrets):
        escaped = json.dumps(secret)[1:-1]
        spellings |= {secret, quote(secret, safe=""), escaped, escaped.replace("/", "\\/")}
    return sorted(spellings, key=lambda secret: (-len(secret), secret))
