"""A Tarn process that answers one statement at a time. As a pytest plugin, it gives the fixture `sql`."""

import contextlib
import json
import os
import subprocess
import threading
from collections import Counter

import pytest

pytest.register_assert_rewrite("recomputation")

PATIENCE = 180


class Failed(Exception):
    """A statement's error, as Tarn printed it."""


def literal(text):
    return "'" + str(text).replace("'", "''") + "'"


def command(*options):
    return [os.environ["TARN"], "--warehouse", "warehouse", "--format", "json", *options]


class Shell:
    """A script ends at its first error, so the statement after one starts a new process."""

    def __init__(self, folder, environment=os.environ, options=()):
        self.folder, self.environment, self.command, self.process = folder, dict(environment), command(*options), None
        self.warehouse = folder / "warehouse"

    def __call__(self, *statements):
        """The last statement's rows as tuples, or its status line."""
        answer = [self.answer(statement) for statement in statements][-1]
        return answer if isinstance(answer, str) else [tuple(row.values()) for row in answer]

    def answer(self, statement):
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            place = {"cwd": self.folder, "env": self.environment}
            self.process = subprocess.Popen(self.command, encoding="utf-8", **place, **pipes)
        watchdog = threading.Timer(PATIENCE, self.process.kill)
        watchdog.start()
        try:
            print(statement + ";", file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
            if line.startswith("[") and line.endswith("]\n"):
                with contextlib.suppress(ValueError):
                    return json.loads(line)
            if line and not line.startswith(("[", "error: ")):
                return line.strip()
            self.process.stdin.close()
            report, status = line + self.process.stdout.read(), self.process.wait()
        finally:
            watchdog.cancel()
        self.close()
        assert status == 1, f"Tarn ended with {status} on {statement}\n{report}"
        raise Failed(report)

    def bag(self, statement):
        """Its rows, in no order."""
        return Counter(self(statement))

    def column(self, name, statement):
        return [row[name] for row in self.answer(statement)]

    def error(self, statement):
        """The message and the advice, without the lines that quote the statement."""
        with pytest.raises(Failed) as failure:
            self(statement)
        return "\n".join(line for line in str(failure.value).splitlines() if not line.startswith("   | "))

    def location(self, table):
        return self.column("location", f"DESCRIBE DETAIL {table}")[0]

    def close(self):
        process, self.process = self.process, None
        if process is not None:
            with process:
                process.stdin.close()
                try:
                    process.wait(PATIENCE)
                finally:
                    process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture
def sql(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell
