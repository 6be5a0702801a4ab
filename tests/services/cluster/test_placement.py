"""What cannot go to executors runs on the caller, and EXPLAIN says why."""

import pytest
from nodes import plan
from shops import rows

SENT = {
    "SELECT * FROM 'labels.csv'": "labels.csv is not a Parquet or Delta table",
    "SELECT * FROM VALUES (5, TIMESTAMP '2024-01-09') AS v(user_id, ts)": "its rows are constants",
    "SELECT * FROM labels ORDER BY label_id LIMIT 9": "ORDER BY and LIMIT need all rows in one place",
    "SELECT * FROM labels WHERE random() < 2": "it calls a function whose result varies",
    "SELECT max(user_id) AS user_id, max(ts) AS ts FROM labels": "a total needs all rows in one place",
    "SELECT * FROM labels WHERE ts > (SELECT min(ts) FROM events)": "it has a subquery inside an expression",
}


@pytest.fixture(scope="module", autouse=True)
def files(local):
    local("COPY labels TO 'labels.csv'")


@pytest.mark.parametrize("labels", SENT)
def test_labels_that_executors_cannot_compute_are_sent(local, remote, labels):
    query = f"SELECT * FROM training_set(TABLE({labels}), array('f.n', 'f.total'))"
    lines = plan(remote, query).splitlines()
    at = next(index for index, line in enumerate(lines) if "ClusterExec" in line)
    assert "PointInTime" in lines[at]
    assert f"runs locally, because {SENT[labels]}" in lines[at + 1]
    assert rows(remote, query) == rows(local, query)


def test_a_source_may_join_a_table_that_is_sent(local, remote):
    source = "SELECT e.* FROM events e JOIN 'labels.csv' l ON e.id = l.label_id"
    local(f"CREATE FEATURE matched AS count(*) OVER ROLLING (9 DAYS) FROM ({source}) ENTITY (user_id) TIMESERIES ts")
    query = "SELECT * FROM training_set(TABLE(labels), array('matched'))"
    assert "PointInTimeExec" not in plan(remote, query)
    assert rows(remote, query) == rows(local, query)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("TABLE(labels) WITH SINGLE PARTITION", "the call of k_means has one partition"),
        ("TABLE(SELECT * FROM 'labels.csv') PARTITION BY shop", "labels.csv is not a Parquet or Delta table"),
    ],
)
def test_a_call_stays(local, remote, table, reason):
    query = f"SELECT * FROM k_means({table}, columns => array('label_id'))"
    assert "ClusterExec" not in plan(remote, query)
    assert f"runs locally, because {reason}" in plan(remote, query)
    assert rows(remote, query) == rows(local, query)


def test_a_call_that_stays_may_read_the_cluster(local, remote):
    query = (
        "SELECT * FROM k_means(TABLE(SELECT * FROM training_set(TABLE(labels), array('f.n'))), columns => array('n'))"
    )
    assert "ClusterExec" in plan(remote, query).partition("TableFunctionExec")[2]
    assert rows(remote, query) == rows(local, query)


def test_too_much_to_send_runs_locally(local, cluster):
    labels = "SELECT value % 100 AS user_id, TIMESTAMP '2024-01-09' AS ts FROM range(1500000)"
    query = f"SELECT count(*), sum(n) FROM training_set(TABLE({labels}), array('f.n'))"
    with cluster.shell(local.folder, "--memory-limit", "48M") as sql:
        assert sql(query) == local(query)
        assert "ran_locally=1" in str(sql(f"EXPLAIN ANALYZE {query}"))


def test_privileges_are_the_callers(local, cluster):
    view = "CREATE VIEW few AS SELECT * FROM events WHERE id < 9"
    local(
        "CREATE USER ann", view, "GRANT USE CATALOG ON CATALOG main TO ann", "GRANT USE SCHEMA ON SCHEMA default TO ann"
    )
    local("GRANT SELECT ON VIEW few TO ann")
    query = "SELECT * FROM k_means(TABLE({}) PARTITION BY shop, columns => array('amount'))"
    with cluster.shell(local.folder, "--user", "ann") as sql:
        assert "lacks" in sql.error(query.format("events"))
        assert len(sql(query.format("few"))) == 9
        assert "events" not in str(sql(f"EXPLAIN VERBOSE {query.format('few')}"))
