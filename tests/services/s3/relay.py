"""A server on loopback that stands between Tarn and the store, and misbehaves as a test tells it to."""

import contextlib
import http.client
import http.server
import threading
from collections.abc import Iterable
from typing import NamedTuple

from local_server import HOST


class Answer(NamedTuple):
    status: int
    headers: Iterable = ()
    body: bytes | Iterable[bytes] = b""
    """Pieces are sent one by one, as they come."""


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    """With names in lower case."""
    body: bytes

    @property
    def is_commit(self):
        return self.method == "PUT" and self.path.endswith(".json")

    def send_to(self, server):
        with contextlib.closing(http.client.HTTPConnection(HOST, server.port)) as connection:
            connection.request(self.method, self.path, self.body, self.headers)
            answer = connection.getresponse()
            return Answer(answer.status, answer.getheaders(), answer.read())


@contextlib.contextmanager
def relay(respond):
    """The port of a server that gives each `Request` the `Answer` that `respond` returns."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def serve(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            answer = respond(Request(self.command, self.path, headers, body))
            # The client hangs up on an answer that takes too long.
            with contextlib.suppress(ConnectionError):
                self.send_response_only(answer.status)
                for name, value in answer.headers:
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                for piece in [answer.body] if isinstance(answer.body, bytes) else answer.body:
                    self.wfile.write(piece)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()
