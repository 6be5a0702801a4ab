"""One statement in a process that has faults.c preloaded."""

import os
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tarn_shell import PATIENCE, command

# $FAULT_SEED picks other cases where a test takes a sample, and $FAULT_SCALE makes the samples so many times larger.
SEED = os.environ.get("FAULT_SEED", "1")
SCALE = int(os.environ.get("FAULT_SCALE", "1"))

# A process that is refused so many locks is waiting for one. Fewer may be mere probes.
REFUSALS = 8


class Call(NamedTuple):
    number: int
    kind: str
    path: Path
    target: Path
    is_after_answer: bool

    @property
    def line(self):
        """What `among` is matched with."""
        return f"{self.kind}\t{self.path}\t{self.target if self.target.name else ''}"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Victim:
    """It runs on one thread, so that its calls come in the same order each time.

    The fault strikes the call with the number `at`, counted among those that match the pattern `among`.
    """

    def __init__(self, folder, statement, fault="none", at=0, among="*"):
        # Beside the folder, whose files are watched.
        handle, trace = tempfile.mkstemp(dir=folder.parent, suffix=".trace")
        os.close(handle)
        self.trace = Path(trace)
        settings = {
            "FAULT": fault,
            "FAULT_AT": str(at),
            "FAULT_AMONG": among,
            "FAULT_FOLDER": str(folder.resolve()),
            "FAULT_TRACE": trace,
        }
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

    def is_blocked(self):
        """Whether it has had to wait for another process's lock."""
        kinds = [line[0] for line in self.lines()]
        return "wait" in kinds or kinds.count("busy") >= REFUSALS

    def calls(self):
        calls, has_answered = [], False
        for kind, path, target in self.lines():
            has_answered |= kind == "answer"
            if path:
                calls.append(Call(len(calls) + 1, kind, Path(path), Path(target), has_answered))
        return calls

    def wait_for_pause(self):
        event = os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert event.si_code == os.CLD_STOPPED, f"it ended without a pause: {self.finish()}"

    def wait_until_ended_or_blocked(self):
        wait_until(lambda: self.process.poll() is not None or self.is_blocked())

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


def in_parallel(job, items):
    """Calls `job` with each item, on $FAULT_JOBS threads, and reports every failure."""
    with ThreadPoolExecutor(int(os.environ.get("FAULT_JOBS", os.cpu_count()))) as pool:
        futures = [pool.submit(job, item) for item in items]
    assert futures
    failures = [future.exception() for future in futures if future.exception()]
    if failures:
        raise BaseExceptionGroup(f"{len(failures)} of {len(futures)} cases failed", failures)


def calls_of(folder, statement):
    """Runs it undisturbed."""
    with Victim(folder, statement) as victim:
        status, output = victim.finish()
        assert status == 0, output
        return victim.calls()
