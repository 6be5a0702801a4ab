"""The private server of a local warehouse."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from .errors import ServerError

STATEMENT_SECONDS = 365 * 24 * 3600
"""In effect no timeout: a private server has no other users to protect, and Ctrl-C cancels a statement."""

STOP_SECONDS = 40
"""Longer than the server gives its jobs to finish."""


def find_binary() -> str:
    """`$TARN_BINARY`, else the one that was installed with this package, else the one on the `PATH`."""
    if chosen := os.environ.get("TARN_BINARY"):
        return chosen
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
        str(Path(__file__).parent.parent / "bin"),  # pip install --target
    ]
    if found := shutil.which("tarn", path=os.pathsep.join(folders)) or shutil.which("tarn"):
        return found
    raise ServerError("the tarn program is not installed", "install the package with pip, or set TARN_BINARY")


def _forward(messages: IO[bytes]) -> None:
    """What Python functions print goes to `sys.stderr`, which in a notebook is the cell."""
    with messages:
        for line in messages:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(line.decode(errors="replace"))


class LocalServer:
    """`tarn serve --private`. It ends when its standard input closes, so also when this process is killed."""

    def __init__(self, options: Sequence[str]):
        serve = ["serve", "--private", "--listen=127.0.0.1:0", f"--statement-timeout={STATEMENT_SECONDS}"]
        command = [find_binary(), *options, *serve]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "TARN_PYTHON": os.environ.get("TARN_PYTHON") or sys.executable},
                # Its own process group, so that Ctrl-C cancels the running statement and does not kill the server.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as cause:
            raise ServerError(f"cannot start {command[0]}: {cause.strerror}") from cause
        try:
            self.url, self.token = self._read_address()
        except BaseException:
            with self._process:
                self._process.kill()
            raise
        self._forwarder = threading.Thread(target=_forward, args=[self._process.stderr], name="tarn", daemon=True)
        self._forwarder.start()
        _started.add(self)

    def _read_address(self) -> tuple[str, str]:
        """Reads the URL and the token, which the server prints as a line of JSON once it listens."""
        assert self._process.stdout and self._process.stderr
        with self._process.stdout as output:
            line = output.readline()
        if not line:
            message = self._process.stderr.read().decode(errors="replace").strip().removeprefix("error: ")
            raise ServerError(f"the server did not start: {message or f'exit status {self._process.wait()}'}")
        try:
            address = json.loads(line)
            return address["url"], address["token"]
        except (ValueError, KeyError, TypeError):
            raise ServerError(f"{find_binary()} is not Tarn's program") from None

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def release(self) -> None:
        """Closes this process's end of the server's standard input. The server exits once no process holds it."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        """Lets the server finish its jobs, and kills it if that takes too long."""
        self.release()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()
        self._forwarder.join(1)


_started: weakref.WeakSet[LocalServer] = weakref.WeakSet()


def _release_all() -> None:
    """A forked child's copy of the pipe would keep the server alive."""
    for server in _started:
        server.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
