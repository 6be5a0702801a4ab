"""Nodes that die, are missing, or are started wrongly."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from nodes import Cluster, function, refusal, wait_until
from shops import TRAINING_SET, rows
from tarn_shell import PATIENCE, command

GATED = "SELECT * FROM training_set(TABLE(SELECT * FROM gated(TABLE(labels) PARTITION BY label_id)), array('f.*'))"


@pytest.fixture
def gate(local, tmp_path):
    """Makes the function `gated` pass labels on once this folder has the file `open`.

    Until then each worker leaves a file there that is named for its executor and itself.
    """
    gate = tmp_path / "gate"
    gate.mkdir()
    body = [
        f"gate = pathlib.Path({str(gate)!r})",
        "while not (gate / 'open').exists():",
        "    (gate / f'{os.getppid()}-{os.getpid()}').touch()",
        "    time.sleep(0.02)",
        "yield row['label_id'], row['user_id'], row['shop'], row['ts']",
    ]
    local(
        "DROP FUNCTION IF EXISTS gated",
        function("gated", "label_id BIGINT, user_id INT, shop STRING, ts TIMESTAMP", body),
    )
    return gate


def workers(gate, executor):
    return [int(file.name.split("-")[1]) for file in gate.glob(f"{executor.pid}-*")]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_an_executor_is_killed_in_the_middle_of_a_query(local, gate, tmp_path):
    with Cluster(tmp_path) as cluster, cluster.shell(local.folder) as sql, ThreadPoolExecutor() as pool:
        answer = pool.submit(rows, sql, GATED)
        wait_until(lambda: all(workers(gate, executor) for executor in cluster.executors))
        assert cluster.shuffled()
        cluster.executors[0].kill()
        (gate / "open").touch()
        assert answer.result() == rows(local, TRAINING_SET)
        assert rows(sql, TRAINING_SET) == rows(local, TRAINING_SET)


def test_executors_are_killed_at_any_moment(local, tmp_path):
    expected, pick = rows(local, TRAINING_SET), random.Random(5)
    with Cluster(tmp_path) as cluster, cluster.shell(local.folder) as sql, ThreadPoolExecutor() as pool:
        began = time.monotonic()
        assert rows(sql, TRAINING_SET) == expected
        seconds = time.monotonic() - began
        for _ in range(int(os.environ.get("KILLS", 6))):
            answer = pool.submit(rows, sql, TRAINING_SET)
            time.sleep(pick.random() * seconds)
            cluster.executors.pop(0).kill()
            assert answer.result() == expected
            cluster.executors.append(cluster.add_executor())


def test_an_executor_dies_with_the_result_on_its_disk(local, gate, tmp_path):
    with Cluster(tmp_path) as cluster, cluster.shell(local.folder) as sql, ThreadPoolExecutor() as pool:
        query = "SELECT * FROM gated(TABLE(labels) PARTITION BY label_id)"
        answer = pool.submit(rows, sql, query)
        wait_until(lambda: all(workers(gate, executor) for executor in cluster.executors))
        sql.process.send_signal(signal.SIGSTOP)
        os.waitpid(sql.process.pid, os.WUNTRACED)
        (gate / "open").touch()
        # Each executor has one thread, and jobs take their turns: once another has ended, so has this one.
        with cluster.shell(local.folder) as other:
            other(query)
        cluster.executors[1].kill()
        sql.process.send_signal(signal.SIGCONT)
        assert answer.result() == rows(local, query)


def test_ctrl_c_ends_the_job_and_its_workers(local, gate, tmp_path):
    with Cluster(tmp_path, executors=1) as cluster:
        with subprocess.Popen(command("--cluster", cluster.url, "-c", GATED), cwd=local.folder) as caller:
            [worker] = wait_until(lambda: workers(gate, cluster.executors[0]))
            caller.send_signal(signal.SIGINT)
            assert caller.wait(PATIENCE) == 130
        wait_until(lambda: not is_alive(worker))
        with cluster.shell(local.folder) as sql:
            assert rows(sql, TRAINING_SET) == rows(local, TRAINING_SET)


def test_a_cluster_without_executors_says_so(local, tmp_path):
    with Cluster(tmp_path, executors=0) as cluster, cluster.shell(local.folder) as sql:
        assert "no executor" in sql.error(TRAINING_SET)


def test_nodes_leave_nothing_behind(local, tmp_path):
    with Cluster(tmp_path) as cluster, cluster.shell(local.folder) as sql:
        sql(TRAINING_SET)
        wait_until(lambda: not cluster.shuffled())
        for node in [*cluster.executors, cluster.scheduler]:
            node.terminate()
            assert node.wait(PATIENCE) == 0
        assert list(cluster.scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [("os.utime(path, (9, 9))", "is not the file that the caller saw"), ("os.remove(path)", "not found")],
)
def test_an_executor_that_sees_another_file_refuses(local, remote, change, cause):
    """The caller computes the labels, which change the file, after it has planned the query."""
    local("DROP FUNCTION IF EXISTS meddle", "DROP FEATURE IF EXISTS mine", "COPY events TO 'mine.parquet'")
    local("CREATE FEATURE mine AS count(*) OVER ROLLING (1 DAY) FROM 'mine.parquet' ENTITY (user_id) TIMESERIES ts")
    body = [f"path = {str(local.folder / 'mine.parquet')!r}", change, "yield 1, None"]
    local(function("meddle", "user_id INT, ts TIMESTAMP", body))
    report = remote.error("SELECT * FROM training_set(TABLE(SELECT * FROM meddle(TABLE(SELECT 1))), array('mine'))")
    assert cause in report
    assert "the same path as the caller" in report


def test_only_statements_with_work_for_it_need_the_scheduler(local, tmp_path):
    with Cluster(tmp_path, executors=0) as cluster, cluster.shell(local.folder) as sql:
        cluster.scheduler.kill()
        assert sql("SELECT count(*) FROM labels") == [(700,)]
        assert f"cannot reach the scheduler at {cluster.url}" in sql.error(TRAINING_SET)
        assert f"cannot work for {cluster.url}" in refusal("executor", "--scheduler", cluster.url)


@pytest.mark.parametrize("node", ["scheduler", "executor"])
def test_a_node_leaves_loopback_only_when_told_to(cluster, node):
    command = ["executor", "--scheduler", cluster.url] if node == "executor" else [node]
    assert "--trusted-network" in refusal(*command, "--listen", "0.0.0.0:0")
    assert "HOST:PORT" in refusal(*command, "--listen", "50050")


def test_an_address_in_use_is_refused(cluster):
    address = cluster.url.removeprefix("http://")
    assert f"cannot listen on {address}" in refusal("scheduler", "--listen", address)
    assert f"cannot listen on {address}" in refusal("executor", "--scheduler", cluster.url, "--listen", address)


@pytest.mark.parametrize("url", ["{}", "https://{}", "http://{}/path", ""])
def test_a_wrong_url_is_refused(cluster, url):
    url = url.format(cluster.url.removeprefix("http://"))
    assert "http://HOST:PORT" in refusal("--temp", "--cluster", url, "-c", "SELECT 1")
