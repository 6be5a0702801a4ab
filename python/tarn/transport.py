"""Requests to one server."""

import base64
import contextlib
import http.client
import ipaddress
import os
import selectors
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from .errors import ServerError, from_json

CONNECT_SECONDS = 30
IDLE_SECONDS = 5
"""How long an idle socket is reused. A gateway may silently drop an older one, and a request cannot be retried."""


def _proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy that the environment sets for a URL. A server on this machine is never reached through one."""
    host = url.hostname or ""
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return None
    if host.rstrip(".").rpartition(".")[2] == "localhost":
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _is_quiet(socket: http.client.HTTPConnection) -> bool:
    """Whether the other end has neither closed it nor sent anything."""
    with selectors.DefaultSelector() as selector:
        selector.register(socket.sock, selectors.EVENT_READ)
        return not selector.select(0)


class Transport:
    """Safe to share between threads, and across a fork."""

    def __init__(self, url: str, token: str, ca_file: str | os.PathLike[str] | None = None):
        self._parts = urlsplit(url.rstrip("/"))
        if not self._parts.hostname or "@" in self._parts.netloc or self._parts.query or self._parts.fragment:
            raise ValueError("a server's URL is http[s]://host[:port][/path]; give the token as token=")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token has characters that no token has")
        self.url = self._parts.geturl()
        self._proxy = _proxy_for(self._parts)
        self._tls = ssl.create_default_context(cafile=ca_file) if self._parts.scheme == "https" else None
        self._prefix = self._parts.path
        self._headers = {"Authorization": f"Bearer {token}"}

        self._proxy_headers = {}
        if self._proxy and self._proxy.username:
            login = f"{unquote(self._proxy.username)}:{unquote(self._proxy.password or '')}"
            self._proxy_headers["Proxy-Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
        # Over plain HTTP, each request gives the proxy the whole URL and the login. HTTPS uses a tunnel instead.
        if self._proxy and not self._tls:
            self._prefix = self.url
            self._headers |= self._proxy_headers

        # Each idle socket, with the id of the process that used it and the time when it became idle.
        self._idle: list[tuple[http.client.HTTPConnection, int, float]] = []

    def _open(self) -> http.client.HTTPConnection:
        host = self._parts.hostname or ""
        port = self._parts.port or (443 if self._tls else 80)
        first_hop = (self._proxy.hostname or "", self._proxy.port or 80) if self._proxy else (host, port)
        if self._tls is None:
            return http.client.HTTPConnection(*first_hop, timeout=CONNECT_SECONDS)
        socket = http.client.HTTPSConnection(*first_hop, timeout=CONNECT_SECONDS, context=self._tls)
        if self._proxy:
            socket.set_tunnel(host, port, self._proxy_headers)
        return socket

    def _checkout(self) -> http.client.HTTPConnection:
        """An idle socket that is still usable, or else a new one."""
        # `pop` is atomic, so threads need no lock. It raises IndexError when no socket is left.
        with contextlib.suppress(IndexError):
            while True:
                socket, process, since = self._idle.pop()
                if process == os.getpid() and time.monotonic() - since < IDLE_SECONDS and _is_quiet(socket):
                    return socket
                socket.close()
        return self._open()

    @contextlib.contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: bytes | memoryview | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields the response, or raises its error. Leaving before its end, as on Ctrl-C, cancels the server's work."""
        socket = self._checkout()
        response = None
        is_reusable = False
        try:
            if socket.sock is None:
                socket.connect()
            socket.sock.settimeout(timeout)
            # A server that refuses a request stops reading it, and its answer says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                socket.request(method, self._prefix + path, body, {**self._headers, **(headers or {})})
            response = socket.getresponse()
            if response.status != http.client.OK:
                not_tarn = ServerError(f"{self.url} answered {response.status} {response.reason}, and not as Tarn does")
                raise from_json(response.read()) or not_tarn
            yield response
            is_reusable = response.isclosed() and socket.sock is not None
        except (OSError, http.client.HTTPException) as cause:
            raise ServerError(f"no answer from {self.url}: {cause}") from cause
        finally:
            if is_reusable:
                self._idle.append((socket, os.getpid(), time.monotonic()))
            else:
                # The response holds the socket open too.
                if response is not None:
                    response.close()
                socket.close()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()
