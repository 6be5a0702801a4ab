"""Tables that are replaced, altered and restored while a server takes rows for them and serves their features."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from served import PATIENCE, eventually

WRITERS = 2


def append(server, record):
    return server.call("POST", "/tables/t/rows", record)


def insist(server, statement):
    """Runs it again for as long as its error says to."""
    while (answer := server.sql(statement)).status != 200:
        assert b"run it again" in answer.body


def test_a_replacement_keeps_the_appends_that_came_while_it_read(warehouse):
    server = warehouse.serve(warehouse.gate(), "CREATE TABLE t AS SELECT 0 AS n")
    warehouse.hold.touch()
    replacing = warehouse.start("-c", "CREATE OR REPLACE TABLE t AS SELECT n, -n AS negated FROM gate(TABLE(t))")
    eventually(warehouse.held)
    for n in range(1, 13):
        append(server, {"n": n}).ok()
    server.rows("DELETE FROM t WHERE n = 0")
    warehouse.hold.unlink()
    assert replacing.wait(PATIENCE) == 0, replacing.stderr.read()
    assert server.values("SELECT * FROM t ORDER BY n") == [(n, -n) for n in range(1, 13)]


@pytest.mark.parametrize("is_same_server", [True, False])
def test_appends_beside_replacements_and_alterations_are_all_kept(warehouse, is_same_server):
    server = warehouse.serve("CREATE TABLE t (n INT, twice INT, old STRING, junk INT)")
    changer = server if is_same_server else warehouse.serve()
    numbers, acknowledged, is_over = itertools.count(), [], threading.Event()

    def write():
        while not is_over.is_set():
            n = next(numbers)
            append(server, {"n": n, "twice": 2 * n}).ok()
            acknowledged.append(n)
            # A statement that rewrites the table can only commit in a gap between appends.
            is_over.wait(random.random())

    changes = [
        "ALTER TABLE t ADD COLUMN note STRING",
        "CREATE OR REPLACE TABLE t AS SELECT *, 1 AS flag FROM t",
        "ALTER TABLE t RENAME COLUMN old TO new",
        "ALTER TABLE t DROP COLUMN junk",
        "ALTER TABLE t ALTER COLUMN twice TYPE BIGINT",
        "CREATE OR REPLACE TABLE t AS SELECT twice, n, new, note FROM t",
    ]
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write) for _ in range(WRITERS)]
        try:
            for change in changes:
                insist(changer, change)
                count = len(acknowledged)
                eventually(lambda count=count: len(acknowledged) > count or any(writer.done() for writer in writers))
        finally:
            is_over.set()
    for writer in writers:
        writer.result()
    assert server.values("SELECT * FROM t ORDER BY n") == [(2 * n, n, None, None) for n in sorted(acknowledged)]


def served(trigger):
    return (
        "CREATE TABLE t (who STRING, ts TIMESTAMP, amount BIGINT, small INT, old STRING, junk INT)",
        "INSERT INTO t (who, ts, amount) VALUES ('a', '2024-01-01', 1)",
        "CREATE FEATURE total AS sum(amount) OVER ROLLING (UNBOUNDED) FROM t ENTITY (who) TIMESERIES ts",
        f"MATERIALIZE FEATURES (total) INTO m ONLINE TRIGGER {trigger}",
        "CREATE ENDPOINT e FOR FEATURES (total)",
    )


def serves(server, total):
    """Every request on the way must be answered too."""
    eventually(lambda: server.features("e", {"who": "a"}) == [(total,)])


@pytest.mark.parametrize("trigger", ["STREAMING", "ON TABLE UPDATE"])
def test_an_endpoint_goes_on_through_every_change_of_its_table(warehouse, trigger):
    server = warehouse.serve(*served(trigger))
    serves(server, 1)
    total = 1
    for change in [
        "ALTER TABLE t ADD COLUMN channel STRING FIRST",
        "ALTER TABLE t RENAME COLUMN old TO new",
        "ALTER TABLE t DROP COLUMN junk",
        "ALTER TABLE t ALTER COLUMN small TYPE BIGINT",
        "CREATE OR REPLACE TABLE t AS SELECT amount, ts, who FROM t",
    ]:
        warehouse.run(change)
        assert server.features("e", {"who": "a"}) == [(total,)], change
        append(server, {"who": "a", "ts": "2024-01-02T00:00:00", "amount": 10}).ok()
        total += 10
        serves(server, total)

    # The feature follows its table, and not the name.
    warehouse.run("ALTER TABLE t RENAME TO sales", "CREATE TABLE t AS SELECT * FROM sales")
    server.rows("DELETE FROM t", "UPDATE sales SET amount = 2 WHERE amount = 1")
    serves(server, total + 1)

    warehouse.run("RESTORE TABLE sales TO VERSION AS OF 1")
    serves(server, 1)
    server.rows("INSERT INTO sales (who, ts, amount, junk) VALUES ('a', '2024-01-03', 5, 0)")
    serves(server, 6)
    assert {run["status"] for run in server.rows("SHOW RUNS FOR m")} <= {"succeeded"}


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t DROP COLUMN amount",
        "ALTER TABLE t RENAME COLUMN who TO person",
        "CREATE OR REPLACE TABLE t AS SELECT who, ts FROM t",
        "CREATE OR REPLACE TABLE t TBLPROPERTIES ('delta.enableChangeDataFeed' = 'false') AS SELECT * FROM t",
    ],
)
def test_a_change_that_would_break_a_streaming_feature_is_refused(warehouse, change):
    server = warehouse.serve(*served("STREAMING"))
    message = server.sql(change).refused(400)["message"]
    assert "main.default.total" in message or "main.default.m" in message
    append(server, {"who": "a", "ts": "2024-01-02T00:00:00", "amount": 10}).ok()
    serves(server, 11)


def test_so_is_a_view_that_could_no_longer_be_streamed(warehouse):
    server = warehouse.serve(
        *served("STREAMING")[:2],
        "CREATE VIEW v AS SELECT who, ts, amount FROM t",
        "CREATE FEATURE total AS sum(amount) OVER ROLLING (UNBOUNDED) FROM v ENTITY (who) TIMESERIES ts",
        *served("STREAMING")[3:],
    )
    grouped = "CREATE OR REPLACE VIEW v AS SELECT who, ts, sum(amount) AS amount FROM t GROUP BY who, ts"
    server.sql(grouped).refused(400, "main.default.m")
    serves(server, 1)
    server.rows("CREATE OR REPLACE VIEW v AS SELECT who, ts, amount * 2 AS amount FROM t")
    serves(server, 2)
