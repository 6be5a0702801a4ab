"""The Python processes: how many there are, what they can see, and that they end."""

import os
import select
import signal
import subprocess

import pytest

from conftest import PATIENCE, evaluating, function

CALL = "SELECT * FROM f(TABLE(SELECT 1 AS n))"


def test_workers_serve_many_partitions(tarn):
    tarn.define(evaluating("yield (os.getpid(),)"))
    query = "SELECT count(*), count(DISTINCT y) FROM f(TABLE(SELECT * FROM range(200)) PARTITION BY value)"
    [(rows, workers)] = tarn.rows(query, options=("--threads", "2"))
    assert rows == 200
    assert workers <= 2


def test_two_functions_never_share_a_worker(tarn):
    first = function(evaluating("yield (os.getpid(),)"))
    query = f"{CALL} UNION {CALL.replace(' f(', ' g(')}"
    assert len(tarn.rows(first, first.replace(" f(", " g("), query, options=("--threads", "1"))) == 2


def test_a_limit_ends_an_endless_generator(tarn):
    tarn.define(evaluating("yield from zip(itertools.count())"), "y BIGINT")
    assert tarn.rows(f"{CALL} LIMIT 3") == [(0,), (1,), (2,)]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
@pytest.mark.parametrize("work", ["time.sleep(600)", "sum(range(10**11))"], ids=["asleep", "holding the GIL"])
def test_a_busy_worker_ends_with_tarn(tarn, sent, status, work):
    tarn.define(evaluating(f"print(os.getpid()); {work}"))
    process = tarn.start(CALL)
    assert select.select([process.stderr], [], [], PATIENCE)[0]
    worker = int(process.stderr.readline())
    process.send_signal(sent)
    try:
        # The pipe reaches its end only when the worker, which shares it, has gone too.
        _, messages = process.communicate(timeout=5)
    except subprocess.TimeoutExpired:
        os.kill(worker, signal.SIGKILL)
        raise
    assert process.returncode == status
    assert "Traceback" not in messages


def test_the_environment_is_scrubbed(tarn):
    tarn.environment |= {"AWS_SECRET_ACCESS_KEY": "made up", "SOME_TOKEN": "made up"}
    tarn.define(evaluating("yield from zip(os.environ)"), "name STRING")
    names = {name for (name,) in tarn.rows(CALL)}
    assert "PATH" in names
    assert not names & {"AWS_SECRET_ACCESS_KEY", "SOME_TOKEN", "TARN"}


def test_modules_in_the_current_folder_are_not_imported(tarn):
    for module in ("pyarrow", "inspect"):
        (tarn.folder / f"{module}.py").write_text("raise RuntimeError('imported from the current folder')")
    assert tarn.rows(function(evaluating("yield (1,)")), CALL) == [(1,)]
