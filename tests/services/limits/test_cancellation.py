"""Work ends with its statement, whether that times out or its client goes away.

Each case would run for far longer than a test waits. One on an endless input shows that a cancellation gets through
an operator. One on a small input shows that the operator stops in the middle of its own work.
"""

import contextlib
import json
import os
import select
from pathlib import Path

import pytest
from watched import Server, answer, eventually, prepare, run

# How long the work may take to stop. The promise is one second, but these are not speed tests.
GRACE_SECONDS = 5
# A client disconnects once its statement has used this much CPU time.
WORK_SECONDS = 0.6
FILE_COPIES = 1000
FORMATS = ("csv", "json", "parquet")

# The filter keeps every row. It slows them down, so that an operator that holds them does not run out of memory first.
ENDLESS = """SELECT value AS k, to_timestamp_seconds(value % 1000000) AS ts, value * 1.0 AS v
    FROM range(1000000000000000) WHERE md5(CAST(value AS STRING)) <> ''"""
HOT_JOIN = "SELECT sum(a.v * b.v) AS v FROM hot a JOIN hot b ON a.k = b.k"
BY_KEY = "ENTITY (k) TIMESERIES ts"
POINTS = "TABLE(points), columns => array('x', 'y')"
# In many dimensions, no index saves comparing all pairs.
NOISE = f"""TABLE(SELECT {", ".join(f"random() AS x{i}" for i in range(24))} FROM range(200000)),
    columns => array({", ".join(f"'x{i}'" for i in range(24))})"""


def python_function(name, body):
    handler = f"\nimport time\nclass Handler:\n    def eval(self, row):\n        {body}\n        yield (1,)\n"
    return (
        f"CREATE FUNCTION {name}(input TABLE) RETURNS TABLE (n INT) LANGUAGE PYTHON HANDLER 'Handler' AS $${handler}$$"
    )


def chain(query, length):
    """CTEs up to `v{length}`, each of which is `query` over the one before, `{last}`."""
    ctes = (f"v{i} AS ({query.format(last=f'v{i - 1}')})" for i in range(1, length + 1))
    return f"WITH v0 AS (SELECT v FROM hot), {', '.join(ctes)}"


SETUP = [
    f"CREATE VIEW endless AS {ENDLESS}",
    "CREATE TABLE hot AS SELECT 1 AS k, to_timestamp_seconds(value) AS ts, value * 1.0 AS v FROM range(200000)",
    "CREATE TABLE points AS SELECT sin(value) AS x, cos(value * 0.7) AS y FROM range(50000)",
    "CREATE TABLE target AS SELECT 1 AS k, 1.0 AS v",
    "CREATE TABLE scattered AS SELECT * FROM hot",
    f"CREATE FEATURE total AS sum(v) OVER TUMBLING (1 DAY) FROM endless {BY_KEY}",
    f"CREATE FEATURE recent AS last_distinct(v, 10000) OVER ROLLING (UNBOUNDED) FROM hot {BY_KEY}",
    "CREATE FEATURE x AS REQUEST (x DOUBLE)",
    "CREATE FEATURE y AS REQUEST (y DOUBLE)",
    python_function("spin", "while True: pass"),
    python_function("doze", "time.sleep(1000)"),
    # A materialization whose source has become endless since its first run.
    "CREATE VIEW growing AS SELECT 1 AS k, to_timestamp_seconds(1) AS ts, 1.0 AS v",
    f"CREATE FEATURE grown AS sum(v) OVER TUMBLING (1 DAY) FROM growing {BY_KEY}",
    "MATERIALIZE FEATURES (grown) INTO stale OFFLINE ONLINE AS OF '1970-01-02'",
    "CREATE OR REPLACE VIEW growing AS SELECT k, ts, v FROM endless",
    *(f"COPY (SELECT k, v FROM hot) TO '{kind}/0.{kind}'" for kind in FORMATS),
]

OPERATORS = {
    "filter": "SELECT * FROM endless WHERE v < 0",
    "slow batches": "SELECT max(md5(repeat(CAST(v AS STRING), 300))) FROM scattered",
    "aggregate": "SELECT sum(v) FROM endless",
    "group by": "SELECT k % 1000, sum(v) FROM endless GROUP BY 1",
    "grouping sets": "SELECT sum(v) FROM endless GROUP BY CUBE (k % 2, k % 3, k % 5)",
    "distinct": "SELECT count(*) FROM (SELECT DISTINCT v FROM endless)",
    "sort": "SELECT v FROM endless ORDER BY sin(v)",
    "top n": "SELECT v FROM endless ORDER BY sin(v) LIMIT 5",
    "offset": "SELECT v FROM endless OFFSET 100000000000000",
    "union": "SELECT max(v) FROM (SELECT v FROM endless UNION ALL SELECT v FROM hot)",
    "except": "SELECT v FROM hot EXCEPT SELECT v FROM endless",
    "unnest": "SELECT max(n) FROM (SELECT unnest(array(k, k, k)) AS n FROM endless)",
    "recursion": "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT max(n) FROM r",
    "hash join": HOT_JOIN,
    "hash join without output": "SELECT a.v FROM hot a JOIN hot b ON a.k = b.k AND a.v + b.v < 0",
    "full join": "SELECT count(*) FROM hot a FULL JOIN hot b ON a.k = b.k AND a.v + b.v < 0",
    "anti join": "SELECT count(*) FROM hot a WHERE NOT EXISTS (SELECT 1 FROM hot b WHERE a.k = b.k AND a.v + b.v < 0)",
    "cross join": "SELECT sum(a.v * b.v) FROM hot a, hot b",
    "nested loop join": "SELECT a.v FROM hot a JOIN hot b ON a.v + b.v < 0",
    "subquery as a join": "SELECT max((SELECT b.v FROM hot b WHERE b.v > a.v ORDER BY b.v LIMIT 1)) FROM hot a",
    "subquery for each row": "SELECT max((SELECT median(b.v) FROM hot b WHERE b.v > a.v)) FROM hot a",
    "running window": "SELECT max(s) FROM (SELECT sum(v) OVER (ROWS 10 PRECEDING) AS s FROM endless)",
    "window over a partition": """SELECT max(m) FROM (SELECT median(v)
        OVER (ORDER BY v ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS m FROM hot)""",
    "window with a long frame": """SELECT max(m) FROM (SELECT median(v)
        OVER (ORDER BY v ROWS 100000 PRECEDING) AS m FROM hot)""",
    "Delta scan": "SELECT max(md5(CAST(v AS STRING))) FROM scattered",
    **{f"{kind} files": f"SELECT max(md5(CAST(v AS STRING))) FROM '{kind}/'" for kind in FORMATS},
}

FUNCTIONS = {
    "k_means": f"SELECT * FROM k_means({POINTS}, k => 500, n_init => 9999)",
    "k_means with linfa": f"SELECT * FROM k_means({POINTS}, k => 500, n_init => 9999, algorithm => 'linfa')",
    "k_means_centroids": f"SELECT * FROM k_means_centroids({POINTS}, k => 500, n_init => 9999)",
    # With k = 1 there is no search, so only the scores are left to do.
    "k_means_scores": f"SELECT * FROM k_means_scores({POINTS}, k_values => array({', '.join(['1'] * 1000)}))",
    "dbscan": f"SELECT * FROM dbscan({NOISE}, eps => 0.5)",
    "gaussian_mixture": f"SELECT * FROM gaussian_mixture({POINTS}, k => 200)",
    "busy Python": "SELECT * FROM spin(TABLE(hot))",
    "waiting Python": "SELECT * FROM doze(TABLE(hot))",
    "training_set, labels": "SELECT * FROM training_set(TABLE(endless), array('recent'))",
    "training_set, events": "SELECT * FROM training_set(TABLE(SELECT k, ts FROM hot LIMIT 10), array('total'))",
    "training_set, one entity": "SELECT max(recent[1]) FROM training_set(TABLE(hot), array('recent'))",
    "compute_features": "SELECT * FROM compute_features(array('total'))",
    "online_features": "SELECT max(grown) FROM online_features(TABLE(endless), array('grown'))",
}

STATEMENTS = {
    "CREATE TABLE": "CREATE TABLE never AS SELECT * FROM endless",
    "CREATE TABLE of a join": f"CREATE TABLE never AS {HOT_JOIN}",
    "CREATE TABLE, partitioned": "CREATE TABLE never PARTITIONED BY (g) AS SELECT k % 50 AS g, v FROM endless",
    "INSERT": "INSERT INTO target SELECT k, v FROM endless",
    "UPDATE": "UPDATE scattered SET v = 0",
    "UPDATE from a subquery": "UPDATE target SET v = (SELECT max(v) FROM endless)",
    "DELETE": "DELETE FROM scattered WHERE v > 5",
    "MERGE": """MERGE INTO target USING endless ON target.k = endless.k
        WHEN MATCHED THEN UPDATE SET v = 0 WHEN NOT MATCHED THEN INSERT VALUES (0, 0)""",
    "COPY": "COPY (SELECT * FROM endless) TO 'never.parquet'",
    "OPTIMIZE": "OPTIMIZE scattered",
    "EXPLAIN ANALYZE": f"EXPLAIN ANALYZE {HOT_JOIN}",
    "MATERIALIZE OFFLINE": "MATERIALIZE FEATURES (total) INTO never OFFLINE AS OF '1970-01-02'",
    "MATERIALIZE ONLINE": "MATERIALIZE FEATURES (total) INTO never ONLINE AS OF '1970-01-02'",
    "REFRESH": "REFRESH MATERIALIZATION stale FULL",
    "CHECK MATERIALIZATION": "CHECK MATERIALIZATION stale",
    "CREATE MODEL": """CREATE MODEL never FEATURES (x, y)
        USING k_means(k => 500, n_init => 9999) AS SELECT * FROM points""",
}

# A planner that is fast enough, or that refuses these, passes too.
PLANS = {
    "reused column": chain("SELECT CASE WHEN v > 0 THEN v + 1 ELSE v END AS v FROM {last}", 20)
    + " SELECT sum(v) FROM v20 WHERE v > 3",
    "reused CTE": chain("SELECT max(v) AS v FROM (SELECT v FROM {last} UNION ALL SELECT v FROM {last})", 20)
    + " SELECT v FROM v20",
}

ENDLESS_WORK = OPERATORS | FUNCTIONS | STATEMENTS
CASES = ENDLESS_WORK | PLANS


def link_copies(file):
    """Gives a file many more names in its folder, which takes no space. Returns them."""
    names = [f"copy-{number}{file.suffix}" for number in range(FILE_COPIES)]
    for name in names:
        os.link(file, file.with_name(name))
    return names


def repeat_rows(table):
    """Commits copies of a data file to a Delta table at version 0, as another writer might."""
    log = table / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    added = max((action["add"] for action in actions if "add" in action), key=lambda added: added["size"])
    copies = (json.dumps({"add": added | {"path": name}}) for name in link_copies(table / added["path"]))
    (log / f"{1:020}.json").write_text("\n".join(copies) + "\n")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cancellation")
    for kind in FORMATS:
        (folder / kind).mkdir()
    prepare(folder, *SETUP)
    for kind in FORMATS:
        link_copies(folder / kind / f"0.{kind}")
    [detail] = json.loads(run(folder, "DESCRIBE DETAIL scattered").output)
    repeat_rows(Path(detail["location"].removeprefix("file://")))
    return folder


class SharedServer:
    """One server for many cases. A case that fails may leave it busy, so the next gets a new one."""

    def __init__(self, folder, *options):
        self.folder, self.options, self.server = folder, ("--memory-limit", "2G", *options), None

    @contextlib.contextmanager
    def borrowed(self):
        self.server = self.server or Server(self.folder, *self.options)
        try:
            yield self.server
        except BaseException:
            self.close()
            raise

    def close(self):
        server, self.server = self.server, None
        if server:
            server.kill()


@pytest.fixture(scope="module")
def impatient(folder):
    with contextlib.closing(SharedServer(folder, "--statement-timeout", "1")) as shared:
        yield shared


@pytest.fixture(scope="module")
def patient(folder):
    with contextlib.closing(SharedServer(folder)) as shared:
        yield shared


def has_answer(connection):
    return bool(select.select([connection.sock], [], [], 0)[0])


def check_stopped(server):
    eventually(server.is_idle, "the work goes on", GRACE_SECONDS)
    assert server.process.poll() is None, f"the server has died, at {server.peak_megabytes} MB"
    assert server.rows("SELECT 1") == [(1,)]
    assert "panicked" not in server.log.read_text()


@pytest.mark.parametrize("name", CASES)
def test_a_timeout_stops_the_work(impatient, name):
    with impatient.borrowed() as server:
        connection = server.start(CASES[name])
        eventually(lambda: has_answer(connection), "the timeout is not reported", 1 + GRACE_SECONDS)
        status, body = answer(connection)
        if name in ENDLESS_WORK:
            assert "--statement-timeout" in body.get("message", ""), (status, body)
        check_stopped(server)


@pytest.mark.parametrize("name", CASES)
def test_a_disconnect_stops_the_work(patient, name):
    with patient.borrowed() as server:
        before = server.cpu_seconds()
        with contextlib.closing(server.start(CASES[name])) as connection:

            def is_under_way():
                # The server only waits for a Python worker, so there its CPU time stands still.
                return server.has_child() or server.cpu_seconds() - before > WORK_SECONDS

            eventually(lambda: has_answer(connection) or is_under_way(), "the work does not start")
            if name in ENDLESS_WORK:
                assert not has_answer(connection), answer(connection)
        check_stopped(server)


def test_the_cancelled_statements_have_changed_nothing(folder):
    assert run(folder, "SELECT * FROM target").rows() == [(1, 1.0)]
    assert run(folder, "DESCRIBE HISTORY scattered LIMIT 1").rows()[0][0] == 1
    assert "does not exist" in run(folder, "SELECT * FROM never").messages
    assert [*folder.glob("never*"), *folder.glob(".tarn-copy-*")] == []


def test_a_run_that_is_cancelled_while_it_writes_leaves_no_online_values(tmp_path):
    prepare(
        tmp_path,
        "CREATE VIEW events AS SELECT value AS k, TIMESTAMP '2024-01-01' AS ts FROM range(600000)",
        f"CREATE FEATURE n AS count(*) OVER ROLLING (7 DAYS) FROM events {BY_KEY}",
    )
    store = tmp_path / "warehouse" / "online"
    with Server(tmp_path) as server:
        with contextlib.closing(server.start("MATERIALIZE FEATURES (n) INTO m ONLINE AS OF '2024-01-02'")):
            eventually(lambda: any(file.stat().st_size > 2**19 for file in store.glob("*.new")), "nothing is written")
        check_stopped(server)
        assert server.rows("SHOW MATERIALIZATIONS") == []
        assert list(store.iterdir()) == []
