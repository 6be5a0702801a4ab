"""One statement in a process that has faults.c preloaded."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tarn_shell import PATIENCE, command


class Call(NamedTuple):
    number: int
    kind: str
    path: Path
    target: Path
    is_after_answer: bool


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Victim:
    """It runs on one thread, so that its calls come in the same order each time."""

    def __init__(self, folder, statement, fault="none", at=0):
        # Beside the folder, whose files are watched.
        handle, trace = tempfile.mkstemp(dir=folder.parent, suffix=".trace")
        os.close(handle)
        self.trace = Path(trace)
        settings = {"FAULT": fault, "FAULT_AT": str(at), "FAULT_FOLDER": str(folder.resolve()), "FAULT_TRACE": trace}
        self.process = subprocess.Popen(
            command("--threads", "1", "-c", statement),
            cwd=folder,
            env={**os.environ, **settings, "LD_PRELOAD": os.environ["FAULT_LIBRARY"]},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def lines(self):
        return [line.split("\t") for line in self.trace.read_text().split("\n")[:-1]]

    def has(self, kind):
        return any(line[0] == kind for line in self.lines())

    def calls(self):
        calls, has_answered = [], False
        for kind, path, target in self.lines():
            has_answered |= kind == "answer"
            if path:
                calls.append(Call(len(calls) + 1, kind, Path(path), Path(target), has_answered))
        return calls

    def wait_for_pause(self):
        assert os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED

    def finish(self):
        """Its exit status, and all that it printed."""
        output, _ = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, output

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
        return self.finish()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()


def calls_of(folder, statement):
    """Runs it undisturbed."""
    with Victim(folder, statement) as victim:
        status, output = victim.finish()
        assert status == 0, output
        return victim.calls()
