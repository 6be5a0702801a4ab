"""The training-set race on a scheduler and two executors of this machine, beside a local run. Needs Linux."""

import contextlib
import os
import subprocess
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import harness
from event_log import TWELVE, EventLog
from harness import BINARY, Job, export, measure, report, require

SCRATCH = Path("nodes")


@contextlib.contextmanager
def node(*arguments: str) -> Iterator[tuple[int, str]]:
    """Its process id, and the scheduler's URL, with which its first line ends."""
    environment = {**os.environ, "TMPDIR": str(SCRATCH.resolve())}
    with subprocess.Popen([BINARY, *arguments], env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            greeting = process.stderr.readline() if process.stderr else ""
            require(greeting.startswith("The "), f"a node did not start: {greeting}")
            yield process.pid, greeting.split()[-1]
        finally:
            process.terminate()


def cpu_seconds(pids: list[int]) -> float:
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


def bytes_by_stage(job: Job) -> list[int]:
    """What each stage writes for the next. Its files are deleted as the job ends, so they are watched."""
    sizes: dict[Path, int] = {}
    with ThreadPoolExecutor() as pool:
        run = pool.submit(job)
        while not run.done():
            with contextlib.suppress(FileNotFoundError):
                for file in SCRATCH.glob("tarn-shuffle-*/*/*/**/*.arrow*"):
                    sizes[file.relative_to(SCRATCH)] = file.stat().st_size
            time.sleep(0.01)
        run.result()
    stages: Counter[int] = Counter()
    for file, size in sizes.items():
        stages[int(file.parts[2])] += size
    return [size for _, size in sorted(stages.items())]


def overhead(options: Namespace) -> None:
    """Each executor has one thread, so that both runs have the same two."""
    log = EventLog("race", options.events, options.events // 10, options.keys)
    log.create(TWELVE, options.seed)
    SCRATCH.mkdir()
    with contextlib.ExitStack() as nodes:
        _, url = nodes.enter_context(node("scheduler", "--listen", "127.0.0.1:0"))
        executors = [nodes.enter_context(node("executor", "--scheduler", url, "--threads", "1"))[0] for _ in range(2)]
        jobs = {
            "local": export(log.training_set(TWELVE), "local.parquet", "--threads", "2"),
            "cluster": export(log.training_set(TWELVE), "cluster.parquet", "--threads", "2", "--cluster", url),
        }
        idle = cpu_seconds(executors)
        costs = measure(jobs, options.runs)
        worked = (cpu_seconds(executors) - idle) / options.runs
        labels, events, result = bytes_by_stage(jobs["cluster"])

    assert_frame_equal(*(pl.read_parquet(f"{name}.parquet").sort("label_id") for name in jobs))
    report(f"12 features, {log}", costs, {"cluster": f"and {worked:.2f} s of the executors' CPU"})
    print(f"The cluster takes {costs['cluster'].seconds / costs['local'].seconds:.2f} times as long")
    print(f"Shuffled: {events / log.events:.1f} bytes an event, {labels / log.labels:.1f} a label")
    print(f"Fetched: {result / log.labels:.1f} bytes a label")


if __name__ == "__main__":
    harness.main(__doc__, {overhead: {"events": 10_000_000, "keys": 200_000}})
