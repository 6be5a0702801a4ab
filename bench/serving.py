"""Online look-ups over HTTP: Tarn's endpoint against Feast's feature server, under load from wrk.

Run it with a Python that has requirements-feast.txt. With --keep, Feast's store stays in the user's cache folder,
since filling it takes longer than all the rest.
"""

import contextlib
import json
import math
import os
import random
import shutil
import socket
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

import feast_store
import harness
from harness import require
from http_load import Load, Target, load, tarn_server
from shoppers import AS_OF, FEATURES, KEY, Shoppers

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "tarn"
CHECKED_KEYS = 200


def load_while_refreshing(endpoint: Target, options: Namespace, durations: list[float]) -> Load:
    """The server rebuilds the endpoint's whole store, over and over, for as long as the load lasts."""
    refresh = json.dumps({"sql": f"REFRESH MATERIALIZATION latest FULL AS OF TIMESTAMP '{AS_OF}'"})
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load, endpoint, options)
        while not loading.done():
            durations.append(harness.in_process(lambda: replace(endpoint, path="/sql").ask(refresh))().seconds)
        return loading.result()


@contextlib.contextmanager
def feast_server(folder: Path, workers: int) -> Iterator[Target]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, log = feast_store.command(folder, port, workers), Path("feast.log")
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 120
            while log.read_text().count("Application startup complete") < workers:
                require(process.poll() is None and time.monotonic() < deadline, f"Feast failed\n{log.read_text()}")
                time.sleep(0.2)
            body = {"features": [f"{feast_store.VIEW}:{name}" for name in FEATURES], "entities": {"user_id": [KEY]}}
            yield Target(port, "/get-online-features", json.dumps(body))
        finally:
            process.terminate()


def check(tarn: Target, feast: Target, features: pa.Table) -> None:
    """Both must give NumPy's values for the very requests that wrk sends."""
    for number in random.choices(range(len(features)), k=CHECKED_KEYS):
        [expected], theirs = features.slice(number, 1).to_pylist(), feast.ask(feast.body % number)
        values = (result["values"][0] for result in theirs["results"])
        answers = {
            "Tarn": tarn.ask(tarn.body % number)["outputs"][0],
            "Feast": dict(zip(theirs["metadata"]["feature_names"], values, strict=True)),
        }
        for server, found in answers.items():
            agrees = all(found[name] is not None and math.isclose(found[name], expected[name]) for name in FEATURES)
            require(agrees, f"{server} gave {found} for {expected}")


def feast_folder(options: Namespace, features: pa.Table, keep: bool) -> Path:
    name = f"feast-{feast_store.VERSION}-{options.entities}-{options.seed}"
    folder, start = (CACHE if keep else Path.cwd()) / name, time.perf_counter()
    feast_store.load(folder, features)
    print(f"Feast's store in {folder} was ready in {time.perf_counter() - start:.1f} s", flush=True)
    return folder


def prepare(options: Namespace) -> None:
    """Only fills Feast's store, for `compare --keep`."""
    feast_folder(options, Shoppers(options.entities, options.seed).tables()[1], keep=True)


def compare(options: Namespace) -> None:
    """Requests per second and latencies of both servers, and Tarn's against its own /health and during refreshes."""
    require(shutil.which("wrk"), "wrk is not installed")
    random.seed(options.seed)
    purchases, features = Shoppers(options.entities, options.seed).tables()
    folder, refreshes = feast_folder(options, features, options.keep), list[float]()
    with tarn_server(purchases) as tarn, feast_server(folder, options.feast_workers) as feast:
        health = replace(tarn, path="/health", body="")
        jobs: dict[str, Callable[[], Load]] = {
            "Feast": lambda: load(feast, options),
            "Tarn": lambda: load(tarn, options),
            "Tarn /health": lambda: load(health, options),
            "Tarn, paced": lambda: load(tarn, options, options.pause_ms),
            "Tarn /health, paced": lambda: load(health, options, options.pause_ms),
            "Tarn, refreshing": lambda: load_while_refreshing(tarn, options, refreshes),
        }
        check(tarn, feast, features)
        rounds = [{name: job() for name, job in jobs.items()} for _ in range(options.runs)]
        check(tarn, feast, features)

    medians = {name: Load(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))) for name in jobs}
    print(f"{options.entities:,} entities, {len(FEATURES)} features, {options.connections} connections")
    print(f"Feast {feast_store.VERSION} has {options.feast_workers} workers; paced is a pause of {options.pause_ms} ms")
    print(f"  {'':19} requests/s   p50, ms   p99, ms wrk's CPU")
    for name, figures in medians.items():
        print(f"  {name:19} {figures}")
    print(f"Tarn answers {medians['Tarn'].rate / medians['Feast'].rate:.1f} times as many requests as Feast")
    flat_out, paced = (medians[f"Tarn{how}"].p99 / medians[f"Tarn /health{how}"].p99 for how in ("", ", paced"))
    print(f"its p99 is {flat_out:.2f} times that of /health with equal connections, and {paced:.2f} times when paced")
    print(f"a full refresh took {statistics.median(refreshes):.2f} s, the median of {len(refreshes)}")


if __name__ == "__main__":
    size = {"entities": 1_000_000}
    shape = {"connections": 16, "seconds": 4, "pause-ms": 2, "feast-workers": os.cpu_count() or 1}
    harness.main(__doc__, {compare: {**size, **shape, "keep": False}, prepare: size})
