"""A scheduler and its executors, each a process of its own on loopback."""

import os
import subprocess
import time

from tarn_shell import PATIENCE, Shell

SECRET = "TARN_CLUSTER_SECRET"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return result


class Cluster:
    def __init__(self, folder, executors=2, environment=os.environ):
        self.scratch, self.processes = folder / "scratch", []
        self.scratch.mkdir()
        self.environment = {**environment, "TMPDIR": str(self.scratch)}
        self.scheduler, greeting = self.start("scheduler", "--listen", "127.0.0.1:0")
        self.url = greeting.split()[-1]
        self.executors = [self.add_executor() for _ in range(executors)]

    def start(self, *arguments):
        """The process, and the line by which it says that it is ready."""
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([os.environ["TARN"], *arguments], cwd=self.scratch, env=self.environment, **streams)
        self.processes.append(process)
        greeting = process.stderr.readline()
        assert greeting.startswith("The "), greeting
        return process, greeting

    def add_executor(self, *options):
        return self.start("executor", "--scheduler", self.url, "--threads", "1", *options)[0]

    def shell(self, folder, *options):
        return Shell(folder, self.environment, ("--cluster", self.url, *options))

    def shuffled(self):
        """The files of rows that the executors hold."""
        return [name for _, _, names in os.walk(self.scratch) for name in names if "arrow" in name]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with process:
                process.kill()


def refusal(*arguments, environment=os.environ):
    """The message with which Tarn refuses these arguments."""
    command = [os.environ["TARN"], *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode in (1, 2)
    return done.stderr


def plan(sql, query):
    return sql(f"EXPLAIN FORMAT indent {query}")[-1][-1]


def runs_remotely(sql, query):
    """Whether all of Tarn's operators in `query` run on executors, and nothing is sent to them."""
    text = plan(sql, query)
    return "ClusterExec" in text and "LocalExec" not in text


def function(name, returns, body):
    """A Python function whose `eval(row)` has these lines."""
    code = "import os, pathlib, time\nclass H:\n    def eval(self, row):\n" + "".join(f"        {x}\n" for x in body)
    return f"CREATE FUNCTION {name}(t TABLE) RETURNS TABLE ({returns}) LANGUAGE PYTHON HANDLER 'H' AS $$\n{code}$$"
