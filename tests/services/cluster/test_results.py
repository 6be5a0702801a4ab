"""A cluster gives what a local run gives."""

import math
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import recomputation
from deltalake import write_deltalake
from nodes import Cluster, function, plan, runs_remotely
from seaweed import Prefix, Seaweed, environment
from shops import TRAINING_SET, fill, rows
from tarn_shell import command

SOURCES = {
    "union": "SELECT * FROM events WHERE id < 900 UNION ALL SELECT * FROM events WHERE id > 600 AND amount > 500",
    "distinct": "SELECT DISTINCT user_id, date_trunc('day', ts) AS ts, amount % 3 AS amount FROM events",
    "groups": "SELECT user_id, max(ts) AS ts, sum(amount) AS amount FROM events GROUP BY user_id, shop",
    "joined": "SELECT e.user_id, e.ts, l.label_id AS amount FROM events e JOIN labels l ON e.id = l.label_id * 8",
    "outer": """SELECT e.user_id, e.ts, coalesce(l.label_id, -1) AS amount
        FROM events e FULL JOIN labels l ON e.id = l.label_id AND e.shop < l.shop""",
    "anti": "SELECT * FROM events e WHERE NOT EXISTS (SELECT 1 FROM labels l WHERE l.label_id = e.amount)",
    "ranked": "SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY amount ORDER BY id DESC) = 1",
    "unnested": "SELECT user_id, ts, unnest(tags) AS amount FROM events",
    "lambda": "SELECT user_id, ts, array_transform(tags, c1 -> c1 + 1)[1] AS amount FROM events",
    "nothing": "SELECT * FROM events WHERE id < 0",
}


def echo(sql, returns):
    """Creates a function that returns the columns that it names."""
    names = ", ".join(f"row['{column.split()[0]}']" for column in returns.split(","))
    sql(function("echo", returns, [f"yield ({names},)"]).replace("CREATE", "CREATE OR REPLACE"))


def test_a_training_set_over_two_entities_has_tasks_on_both_executors(local, remote):
    assert runs_remotely(remote, TRAINING_SET)
    assert rows(remote, TRAINING_SET) == rows(local, TRAINING_SET)
    assert "executors=2" in str(remote(f"EXPLAIN ANALYZE {TRAINING_SET}"))


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_may_be_a_query(local, remote, name):
    source = f"FROM ({SOURCES[name]}) ENTITY (user_id) TIMESERIES ts"
    local(f"CREATE FEATURE {name}_sum AS sum(amount) OVER ROLLING (9 DAYS) {source}")
    query = f"SELECT * FROM training_set(TABLE(labels), array('{name}_sum'))"
    assert runs_remotely(remote, query), plan(remote, query)
    assert rows(remote, query) == rows(local, query)


def test_features_without_labels(local, remote):
    query = "SELECT * FROM compute_features(array('f.n', 'f.shops'), as_of => TIMESTAMP '2024-01-15')"
    assert runs_remotely(remote, query)
    assert rows(remote, query) == rows(local, query)


def test_keys_of_other_types_meet(local, remote):
    labels = "SELECT CAST(user_id AS DOUBLE) / 2.0 AS user_id, ts FROM labels"
    query = f"SELECT * FROM training_set(TABLE({labels}), array('f.n'))"
    assert runs_remotely(remote, query)
    assert rows(remote, query) == rows(local, query)
    assert remote(f"SELECT sum(n) > 0 FROM ({query})") == [(True,)]


@pytest.mark.parametrize("function", ["k_means", "k_means_centroids"])
def test_clustering_by_partition(local, remote, function):
    query = f"SELECT * FROM {function}(TABLE(events) PARTITION BY shop, columns => array('amount', 'id'), k => 3)"
    assert runs_remotely(remote, query)
    assert rows(remote, query) == rows(local, query)


def test_python_runs_on_both_executors_with_whole_partitions_in_order(local, remote, cluster):
    body = ["self.n = getattr(self, 'n', 0) + 1", "yield row['id'], self.n, os.getppid()"]
    local(function("numbered", "id BIGINT, n BIGINT, parent BIGINT", body))
    call = "numbered(TABLE(events) PARTITION BY user_id % 50 ORDER BY (ts DESC, id))"
    assert rows(remote, f"SELECT id, n FROM {call}") == rows(local, f"SELECT id, n FROM {call}")
    assert set(remote(f"SELECT DISTINCT parent FROM {call}")) == {(node.pid,) for node in cluster.executors}


@pytest.mark.parametrize(
    "value", ["amount * 9223372036854775807", "amount / (id - 77)", "CAST(shop AS INT)", "repeat(shop, 1000000000)"]
)
def test_an_error_on_an_executor_reads_as_a_local_one(local, remote, value):
    table = f"SELECT user_id, ts, {value} AS x FROM events WHERE id = 77"
    query = f"SELECT * FROM training_set(TABLE({table}), array('f.n'))"
    assert runs_remotely(remote, query)
    reports = [[line for line in sql.error(query).splitlines() if "-->" not in line] for sql in (remote, local)]
    assert reports[0] == reports[1]


def test_a_python_error_keeps_its_cause(local, remote):
    local(function("fails", "y INT", ["raise ValueError('no \"such\" value')", "yield 1,"]))
    query = "SELECT * FROM fails(TABLE(events) PARTITION BY shop)"
    assert 'ValueError: no "such" value' in remote.error(query)


def test_division_and_sums_follow_tarns_rules(local, remote):
    echo(local, "half DOUBLE, whole BIGINT, total BIGINT")
    terms = "CASE WHEN id < 2 THEN 9223372036854775807 ELSE -9223372036854775807 END"
    table = f"SELECT max(id) / 2 AS half, max(id) DIV 2 AS whole, sum({terms}) AS total FROM events WHERE id < 4"
    query = f"SELECT * FROM echo(TABLE({table} GROUP BY id DIV 4) PARTITION BY whole)"
    assert runs_remotely(remote, query)
    assert remote(query) == [(1.5, 1, 0)]


def test_parquet_is_read_by_tarns_rules(local, remote, folder):
    for day in ("day=1", "day=2"):
        (folder / "odd" / day).mkdir(parents=True)
    far = pa.array([253402214400_000000] * 2, pa.timestamp("us"))
    table = pa.table({"x": [1.0, math.nan], "t": far})
    pq.write_table(table, folder / "odd/day=1/a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    pq.write_table(pa.table({"note": ["b"], "x": pa.array([7.0], pa.float32())}), folder / "odd/day=2/b.parquet")
    echo(local, "x STRING, year INT, day INT, note STRING")
    table = "SELECT CAST(x AS STRING) AS x, date_part('year', t) AS year, day, note FROM 'odd' WHERE x > 5"
    query = f"SELECT * FROM echo(TABLE({table}) PARTITION BY day)"
    assert runs_remotely(remote, query)
    assert sorted(remote(query)) == [("7.0", None, 2, "b"), ("NaN", 9999, 1, None)]


def test_categories_of_several_files_meet(local, remote, folder):
    (folder / "kinds").mkdir()
    for file in range(3):
        kinds = pa.array([f"{file}-{n}" for n in range(100)]).cast(pa.dictionary(pa.int8(), pa.string()))
        pq.write_table(pa.table({"kind": kinds, "x": range(100)}), folder / f"kinds/{file}.parquet")
    query = "SELECT * FROM k_means(TABLE(SELECT * FROM 'kinds') PARTITION BY x % 2, columns => array('x'))"
    assert len(rows(local, query)) == 300
    assert rows(remote, query) == rows(local, query)


def test_a_large_parquet_file_is_read_once_in_parts(local, remote, folder):
    pq.write_table(pa.table({"i": range(50_000)}), folder / "long.parquet", row_group_size=1000)
    query = "SELECT * FROM k_means(TABLE(SELECT * FROM 'long.parquet') PARTITION BY i % 4, columns => array('i'))"
    assert runs_remotely(remote, query)
    assert remote(f"SELECT count(*), count(DISTINCT i) FROM ({query})") == [(50_000, 50_000)]


def test_delta_partitions_and_versions(local, remote, folder):
    for x in (1.0, math.nan):
        table = pa.table({"part": ["a b", "c/d", None], "x": [x, 2.0, 9.0]})
        write_deltalake(folder / "lake", table, partition_by=["part"], mode="append")
    local("CREATE EXTERNAL TABLE lake STORED AS DELTA LOCATION 'lake'")
    echo(local, "part STRING, x STRING")
    for source in ("lake WHERE part = 'c/d'", "lake WHERE x > 5", "lake VERSION AS OF 0"):
        query = f"SELECT * FROM echo(TABLE(SELECT part, CAST(x AS STRING) AS x FROM {source}) PARTITION BY part)"
        assert runs_remotely(remote, query)
        assert rows(remote, query) == rows(local, query)


def test_a_result_past_the_callers_memory_waits_on_disk(local, cluster):
    query = (
        "SELECT count(*), sum(n) FROM training_set(TABLE(SELECT *, unnest(range(100)) AS k FROM events), array('f.n'))"
    )
    with cluster.shell(local.folder, "--memory-limit", "8M") as sql:
        assert sql(query) == local(query)
        assert "spill_count=0" not in plan_line(sql(f"EXPLAIN ANALYZE {query}"), "ClusterExec")


def plan_line(explained, operator):
    return next(line for line in explained[-1][-1].splitlines() if operator in line)


def test_materializations_stay_right(tmp_path):
    events = recomputation.Events(seed=11)
    with Cluster(tmp_path) as cluster, cluster.shell(tmp_path) as sql:
        sql(
            f"CREATE TABLE events {recomputation.COLUMNS}", events.insert(30), events.insert(30), recomputation.FEATURES
        )
        sql(recomputation.materialize(6))
        recomputation.assert_current(sql, events.rows, 6)
        sql(events.insert(), events.update(), events.delete(), recomputation.refresh(8))
        assert recomputation.last_run(sql) == recomputation.INCREMENTAL
        recomputation.assert_current(sql, events.rows, 8)

        # It was the cluster that did the work, and a run without it changes nothing.
        cluster.scheduler.kill()
        assert "cannot reach the scheduler" in sql.error(recomputation.refresh(9, "FULL"))
        assert recomputation.stored_offline(sql) == recomputation.offline(events.rows, 8)


def test_tables_in_s3(local, tmp_path):
    (tmp_path / "seaweed").mkdir()
    with (
        Seaweed(tmp_path / "seaweed") as server,
        Cluster(tmp_path, environment=environment(server.port)) as cluster,
        cluster.shell(tmp_path) as sql,
    ):
        lake = Prefix(server, "cluster").url
        sql(f"CREATE SCHEMA remote LOCATION '{lake}/tables'", "USE remote")
        fill(sql)
        sql(f"COPY labels TO '{lake}/labels.parquet'")
        query = TRAINING_SET.replace("TABLE(labels)", f"TABLE(SELECT * FROM '{lake}/labels.parquet')")
        assert runs_remotely(sql, query)
        assert rows(sql, query) == rows(local, TRAINING_SET)


def test_the_golden_files_hold_on_a_cluster(cluster):
    root = Path(__file__).parents[3]
    files = ["features/aggregates", "features/windows", "features/derived", "functions/k_means"]
    paths = [f"tests/golden/{name}.slt" for name in files]
    done = subprocess.run(command("--cluster", cluster.url, "test", *paths), cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
