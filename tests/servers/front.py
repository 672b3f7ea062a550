"""A loopback HTTP server around any function: the stand-in, or a faulty proxy of a real server."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import httpx


@dataclass
class Request:
    method: str
    target: str  # path and query
    headers: object
    body: bytes
    port: int  # the client's, which tells connections apart

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object  # bytes, or anything that JSON can hold
    status: int = 200
    headers: dict = field(default_factory=dict)


class Front(ThreadingHTTPServer):
    """`answer` takes a Request and returns a Reply, or None to hang up. It may be replaced."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if reply is None:
            self.close_connection = True
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(content), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    with Front(answer) as front:
        threading.Thread(target=front.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield front
        finally:
            front.shutdown()


def framing(headers):
    names = ("Content-Type", "Inference-Header-Content-Length")
    return {name: headers[name] for name in names if name in headers}


@contextmanager
def proxy(url):
    """A front that passes every request on to the server at `url`."""
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:

        def forward(request):
            headers = framing(request.headers)
            reply = client.request(
                request.method, request.target, content=request.body, headers=headers
            )
            return Reply(reply.content, reply.status_code, framing(reply.headers))

        with serving(forward) as front:
            yield front


def failing(answer, every=10):
    """Fail one request in `every`, in each of the usual ways in turn."""
    faults = [Reply({}, 429, {"Retry-After": "0"}), Reply({}, 500), None, Reply(b"<html>", 502)]
    numbers = count(1)

    def flaky(request):
        turn, rest = divmod(next(numbers), every)
        return answer(request) if rest else faults[turn % len(faults)]

    return flaky


def edited(answer, route, edit):
    """Pass the JSON of each successful reply on `route` through `edit`."""

    def editing(request):
        reply = answer(request)
        if reply.status != 200 or not request.path.endswith(route):
            return reply
        return Reply(edit(json.loads(reply.body) if isinstance(reply.body, bytes) else reply.body))

    return editing
