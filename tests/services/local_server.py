"""A server that a test starts on loopback, and stops again."""

import contextlib
import socket
import subprocess
import time

from tarn_shell import PATIENCE

HOST = "127.0.0.1"


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class LocalServer:
    """A subclass gives `command`, and `probe`, which raises OSError until the server is ready."""

    def __init__(self, folder):
        self.folder, self.process = folder, None

    def start(self):
        log, deadline = self.folder / "server.log", time.monotonic() + PATIENCE
        with log.open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            # An empty environment, so that no setting of the user's sends it anywhere else.
            self.process = subprocess.Popen(self.command(), cwd=self.folder, env={"HOME": str(self.folder)}, **streams)
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return self.probe()
            time.sleep(0.1)
        self.stop()
        raise AssertionError(f"the server did not start:\n{log.read_text()}")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
