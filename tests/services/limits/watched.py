"""Tarn processes whose CPU time and memory a test reads from /proc."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 180
# A process that holds this many megabytes is killed, before it takes the machine's memory.
RUNAWAY_MEGABYTES = 3000


def eventually(probe, complaint, seconds=PATIENCE):
    """The first result of `probe` that is true."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, complaint
        time.sleep(0.02)
    return found


class Process:
    """Tarn on the warehouse in `folder`. It has two threads, so that its memory is the same on any machine."""

    def __init__(self, folder, *arguments, **streams):
        command = [os.environ["TARN"], "--warehouse", "warehouse", "--threads", "2", *arguments]
        # Spill files go into the folder, since a killed process leaves them behind.
        environment = os.environ | {"TMPDIR": str(folder)}
        self.process = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, **streams)
        self.proc = Path(f"/proc/{self.process.pid}")
        self.peak_megabytes = 0
        self.watcher = threading.Thread(target=self.watch, daemon=True)
        self.watcher.start()

    def watch(self):
        while self.process.poll() is None:
            if self.measure() > RUNAWAY_MEGABYTES:
                self.process.kill()
            time.sleep(0.02)

    def measure(self):
        """The most megabytes that it has held so far, apart from mapped files such as its own code."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            sizes = dict(re.findall(r"(VmHWM|RssFile):\s*(\d+)", (self.proc / "status").read_text()))
            held = (int(sizes.get("VmHWM", 0)) - int(sizes.get("RssFile", 0))) // 1024
            self.peak_megabytes = max(self.peak_megabytes, held)
        return self.peak_megabytes

    def kill(self):
        self.process.kill()
        self.watcher.join()


@dataclass
class Finished:
    status: int
    output: str
    messages: str
    peak_megabytes: int

    def rows(self):
        """The last result, as tuples."""
        assert self.status == 0, self.messages
        return [tuple(row.values()) for row in json.loads(self.output.splitlines()[-1])]


def run(folder, *statements, options=(), output_format="json"):
    """Runs statements in a process of their own."""
    script, output, messages = (folder / name for name in ("script.sql", "output", "messages"))
    script.write_text(";\n".join(statements))
    with output.open("w") as stdout, messages.open("w") as stderr:
        tarn = Process(folder, "--format", output_format, *options, "-f", script, stdout=stdout, stderr=stderr)
    try:
        status = tarn.process.wait(PATIENCE)
    finally:
        tarn.kill()
    return Finished(status, output.read_text(), messages.read_text(), tarn.peak_megabytes)


def prepare(folder, *statements):
    """Runs statements that must succeed, with no limit."""
    finished = run(folder, *statements)
    assert finished.status == 0, finished.messages


class Server(Process):
    """`tarn serve` on loopback, and a client of the admin's."""

    def __init__(self, folder, *options):
        [(self.token, *_)] = run(folder, "CREATE TOKEN FOR admin").rows()
        self.log = folder / f"server-{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            super().__init__(folder, "serve", "--listen", "127.0.0.1:0", *options, stdout=log, stderr=log)

        def announced():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"listening on http://127\.0\.0\.1:(\d+)", self.log.read_text())

        try:
            self.port = int(eventually(announced, "the server did not start")[1])
        except AssertionError:
            self.kill()
            raise

    def send(self, path, body, content_type="application/json"):
        """The connection, with its answer still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        # A server that refuses a body may answer before it has read all of it.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request("POST", path, body, headers)
        return connection

    def start(self, sql):
        return self.send("/sql", json.dumps({"sql": sql}))

    def rows(self, sql):
        status, body = answer(self.start(sql))
        assert status == 200, body
        return [tuple(row.values()) for row in body["rows"]]

    def cpu_seconds(self):
        fields = (self.proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def has_child(self):
        return any(parent == self.process.pid for _, parent in states(Path("/proc").glob("[0-9]*/stat")))

    def is_idle(self):
        """Whether none of its threads wants the CPU for a while, and it has no child such as a Python worker.

        CPU time alone would not do: on a busy machine, a thread that works may get hardly any.
        """
        before = self.cpu_seconds()
        busy_samples = 0
        for _ in range(10):
            time.sleep(0.025)
            busy_samples += any(state == "R" for state, _ in states(self.proc.glob("task/*/stat")))
        return busy_samples <= 2 and self.cpu_seconds() - before < 0.05 and not self.has_child()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def states(stat_files):
    """The state and the parent's id of each of these processes or threads that still exists."""
    for file in stat_files:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state, parent, *_ = file.read_text().rpartition(")")[2].split()
            yield state, int(parent)


def answer(connection):
    """The status and the JSON of a response."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)
