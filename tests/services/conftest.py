"""The `tarn` fixture: the binary that $TARN names, with a warehouse of the test's own."""

import json
import os
import subprocess
import textwrap

import pytest

PATIENCE = 30


class Tarn:
    def __init__(self, folder):
        self.folder = folder
        self.environment = dict(os.environ)
        self.started = []

    def start(self, *statements, options=()):
        command = [os.environ["TARN"], "--warehouse", "warehouse", "--format", "json", *options]
        command += [word for statement in statements for word in ("-c", statement)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **pipes))
        return self.started[-1]

    def run(self, *statements, options=(), status=0):
        """Standard output and error. Workers share the latter, so one that outlives Tarn is a timeout here."""
        process = self.start(*statements, options=options)
        output, messages = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, messages
        return output, messages

    def rows(self, *statements, options=()):
        """The last result, as tuples."""
        output, _ = self.run(*statements, options=options)
        return [tuple(row.values()) for row in json.loads(output.splitlines()[-1])]

    def error(self, *statements, options=()):
        return self.run(*statements, options=options, status=1)[1]

    def define(self, code, returns="y INT", parameters="input TABLE"):
        """Creates the function `f` from the class `Handler`."""
        self.run(function(code, returns, parameters))


def function(code, returns="y INT", parameters="input TABLE"):
    head = f"CREATE OR REPLACE FUNCTION f({parameters}) RETURNS TABLE ({returns})"
    return f"{head} LANGUAGE PYTHON HANDLER 'Handler' AS $${textwrap.dedent(code)}$$"


def evaluating(body):
    """The code of a handler whose `eval(row)` is one line."""
    imports = "import ctypes, datetime, decimal, itertools, os, signal, sys, time"
    return f"\n{imports}\nclass Handler:\n    def eval(self, row):\n        {body}\n"


@pytest.fixture
def tarn(tmp_path):
    tarn = Tarn(tmp_path)
    yield tarn
    for process in tarn.started:
        with process:
            process.kill()
