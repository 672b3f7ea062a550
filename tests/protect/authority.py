"""`openssl ts` as a timestamp authority on loopback."""

import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

NAME = "Test Timestamp Authority"
_SETTINGS = """[tsa]
default_tsa = test
[test]
serial = serial
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
"""


def openssl(folder, words, data=None):
    ran = subprocess.run(["openssl", *words], cwd=folder, input=data, capture_output=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@contextmanager
def authority(folder, change=lambda reply: reply):
    """Yields its URL and the requests that it gets. Its root certificate is root.pem."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(folder, f"{new} -keyout root.key -out root.pem -subj /CN=Root".split())
    signed = "-CA root.pem -CAkey root.key -addext extendedKeyUsage=critical,timeStamping"
    openssl(
        folder, [*f"{new} {signed} -keyout key -out certificate".split(), "-subj", f"/CN={NAME}"]
    )
    (folder / "settings").write_text(_SETTINGS)
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            (folder / "query").write_bytes(requests[-1])
            words = "ts -reply -config settings -queryfile query -signer certificate -inkey key"
            reply = change(openssl(folder, words.split()))
            self.send_response(200 if reply else 503)
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", requests
        finally:
            server.shutdown()
