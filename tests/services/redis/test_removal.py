"""A key with nothing left leaves the store, once no reader can need it. Each test runs on both stores."""

import json
import subprocess

import recomputation as model
from tarn_shell import PATIENCE, command

REFRESH = "REFRESH MATERIALIZATION m"


def holds(store, text):
    return any(text.encode() in key + value for key, value in store.entries())


def size(store):
    """The number of its entries, and of their bytes."""
    entries = store.entries()
    return len(entries), sum(len(key) + len(value) for key, value in entries)


def test_a_deleted_key_leaves_with_its_value(sql, store):
    sql(
        "CREATE TABLE t (email STRING, ts TIMESTAMP, city STRING)",
        "INSERT INTO t VALUES ('ann@example.com', '2024-01-01', 'Porto'), ('bob@example.com', '2024-01-01', 'Oslo')",
        "CREATE FEATURE city AS LATEST(city) FROM t ENTITY (email) TIMESERIES ts",
        f"MATERIALIZE FEATURES (city) INTO m {store.clause}",
    )
    assert holds(store, "ann@example.com") and holds(store, "Porto")
    sql("DELETE FROM t WHERE email LIKE 'ann%'", REFRESH)
    assert model.last_run(sql) == model.INCREMENTAL
    assert not holds(store, "ann@example.com") and not holds(store, "Porto")
    assert holds(store, "bob@example.com")

    sql("INSERT INTO t VALUES ('ann@example.com', '2024-01-02', 'Faro')", REFRESH)
    found = sql("SELECT city FROM online_features(TABLE(SELECT email FROM t), array('city')) ORDER BY email")
    assert found == [("Faro",), ("Oslo",)]
    assert sql("CHECK MATERIALIZATION m") == []


def test_short_lived_keys_do_not_grow_the_store(sql, store):
    # Each day has 100 sessions of its own, which the window holds for that day alone.
    sql(
        """CREATE TABLE t AS SELECT 1000 + value AS session,
            CAST(1704067200 + value DIV 100 * 86400 + 60 AS TIMESTAMP) AS ts FROM range(1000)""",
        "CREATE FEATURE clicks AS count(*) OVER ROLLING (1 DAY) FROM t ENTITY (session) TIMESERIES ts",
        f"MATERIALIZE FEATURES (clicks) INTO m {store.clause} {model.as_of(1)}",
    )
    sizes = []
    for day in range(2, 11):
        sql(model.refresh(day))
        assert model.last_run(sql) == model.INCREMENTAL
        sizes.append(size(store))
    assert set(sizes) == {sizes[0]}
    assert sql("CHECK MATERIALIZATION m") == []

    sql(model.refresh(11))
    assert size(store)[0] == sizes[0][0] - 100 < 5


def test_a_slow_reader_finishes_with_its_run_and_then_the_keys_go(sql, store):
    keys, rounds = 50, 4000
    sql(
        f"""CREATE TABLE t AS SELECT 'key-' || value AS id, TIMESTAMP '2024-01-01' AS ts, value AS x
            FROM range({keys})""",
        "CREATE FEATURE x AS LATEST(x) FROM t ENTITY (id) TIMESERIES ts",
        f"MATERIALIZE FEATURES (x) INTO m {store.clause}",
    )
    many_keys = f"SELECT 'key-' || (value % {keys}) AS id FROM range({keys * rounds})"
    query = f"SELECT id, x FROM online_features(TABLE({many_keys}), array('x'))"
    arguments = command("--threads", "1", "-c", query)
    with subprocess.Popen(arguments, cwd=sql.folder, env=sql.environment, stdout=subprocess.PIPE, bufsize=0) as reader:
        try:
            # It has begun, and is held up by the full pipe with most of its look-ups still to do.
            start = reader.stdout.read(100)
            sql("DELETE FROM t WHERE x % 2 = 1", REFRESH)
            sql(*["UPDATE t SET x = x + 100", REFRESH] * 3)
            assert holds(store, "key-49")
            sql(f"{REFRESH} FULL", REFRESH, REFRESH)
            rest, _ = reader.communicate(timeout=PATIENCE)
        finally:
            reader.kill()
    assert reader.returncode == 0
    rows = json.loads(start + rest)
    assert len(rows) == keys * rounds
    assert {(row["id"], row["x"]) for row in rows} == {(f"key-{x}", x) for x in range(keys)}

    sql(REFRESH)
    assert not holds(store, "key-49") and holds(store, "key-48")
    assert sql("CHECK MATERIALIZATION m") == []


def test_a_killed_reader_holds_no_key_back(sql, store):
    sql(
        "CREATE TABLE t AS SELECT 'leaver' AS id, TIMESTAMP '2024-01-01' AS ts, 1 AS x",
        "CREATE FEATURE x AS LATEST(x) FROM t ENTITY (id) TIMESERIES ts",
        f"MATERIALIZE FEATURES (x) INTO m {store.clause}",
    )
    query = "SELECT x FROM online_features(TABLE(SELECT 'leaver' AS id FROM range(1000000000)), array('x'))"
    with subprocess.Popen(command("-c", query), cwd=sql.folder, env=sql.environment, stdout=subprocess.PIPE) as reader:
        try:
            assert reader.stdout.read(100)
            sql("DELETE FROM t", REFRESH)
            assert holds(store, "leaver")
        finally:
            reader.kill()
    sql(REFRESH)
    assert not holds(store, "leaver")
