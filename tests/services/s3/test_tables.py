"""Managed and offline tables in a schema that has a LOCATION."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import recomputation as model
from seaweed import SECRET_KEY
from tarn_shell import Shell, literal


@pytest.mark.parametrize("clauses", ["", "PARTITIONED BY (who)"])
def test_row_changes_history_and_upkeep(remote, lake, clauses):
    events = model.Events(seed=1)
    properties = "'delta.checkpointInterval' = '3', 'delta.deletedFileRetentionDuration' = '0 hours'"
    remote(f"CREATE TABLE events {model.COLUMNS} {clauses} TBLPROPERTIES ({properties})", events.insert(20))
    first = events.rows
    for change in [events.update, events.delete, events.merge, events.overwrite, events.insert, events.optimize]:
        remote(change())
        assert model.stored_events(remote) == sorted(events.rows), change
    assert model.stored_events(remote, "events VERSION AS OF 1") == first
    assert remote.column("version", "DESCRIBE HISTORY events") == list(range(7, -1, -1))
    assert remote.location("events").startswith(lake.url + "/")
    assert any(key.endswith(".checkpoint.parquet") for key in lake.listing())

    remote("VACUUM events")
    data = [key for key in lake.listing() if "_delta_log" not in key]
    assert [len(data)] == remote.column("num_files", "DESCRIBE DETAIL events")
    remote.close()
    assert model.stored_events(remote, "remote.events") == sorted(events.rows)
    assert not (remote.warehouse / "tables").exists()
    assert not any(SECRET_KEY.encode() in file.read_bytes() for file in remote.warehouse.glob("*.db*"))


def test_odd_text_in_locations_and_partitions(sql, lake):
    keys = ["a b", "a/b", "100%", "a+b=c", "é日本", "a#b?c"]
    sql(f"CREATE SCHEMA odd LOCATION '{lake.url}/two words/é+1/'")
    sql("CREATE TABLE odd.t (key STRING, n INT) PARTITIONED BY (key)")
    sql("INSERT INTO odd.t VALUES (NULL, 1), " + ", ".join(f"({literal(key)}, 1)" for key in keys))
    sql("UPDATE odd.t SET n = 2")
    assert sql.bag("SELECT * FROM odd.t") == {(key, 2): 1 for key in [*keys, None]}
    assert {key.rsplit("/")[1] for key in lake.listing()} == {"é+1"}
    sql("DROP TABLE odd.t PURGE")
    assert lake.listing() == []


def test_a_file_that_is_uploaded_in_parts(remote):
    rows = "SELECT value AS n, sha512(CAST(value AS STRING)) AS noise FROM range(200000)"
    remote("SET datafusion.execution.target_partitions = 1", f"CREATE TABLE t AS {rows}")
    [detail] = remote.answer("DESCRIBE DETAIL t")
    assert detail["size_in_bytes"] / detail["num_files"] > 10 << 20
    assert remote("SELECT count(*), sum(n), sum(length(encode(noise, 'hex'))) FROM t") == [
        (200_000, sum(range(200_000)), 128 * 200_000)
    ]


def test_offline_tables_are_refreshed_incrementally(remote, lake):
    events = model.Events(seed=2, days=10)
    remote(f"CREATE TABLE events {model.COLUMNS}", events.insert(30), model.FEATURES, model.materialize(4))
    assert remote.location("m_offline").startswith(lake.url + "/")
    for day, change in enumerate([events.insert, events.update, events.merge, events.overwrite], 5):
        remote(change(), model.refresh(day))
        assert model.last_run(remote) == model.INCREMENTAL
        model.assert_current(remote, events.rows, day)
    remote("DROP MATERIALIZATION m")
    assert {f"{lake.url}/{key.split('/')[0]}" for key in lake.listing()} == {remote.location("events")}


def test_writers_in_several_warehouses_lose_nothing(remote, tmp_path_factory):
    remote("CREATE TABLE t (own INT, round INT)")
    location = remote.location("t")

    def insert(own):
        with Shell(tmp_path_factory.mktemp(f"writer-{own}"), remote.environment) as sql:
            sql(f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{location}'")
            sql(*(f"INSERT INTO t VALUES ({own}, {round})" for round in range(10)))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(insert, range(3)))
    assert sorted(remote("SELECT * FROM t")) == [(own, round) for own in range(3) for round in range(10)]
    assert remote.column("version", "DESCRIBE DETAIL t") == [30]


def test_only_a_managed_table_takes_its_files_with_it(remote, lake):
    lake.put("theirs.csv", b"a\n1\n")
    remote("CREATE TABLE t AS SELECT 1 AS a")
    alias = f"CREATE EXTERNAL TABLE alias STORED AS DELTA LOCATION '{remote.location('t')}'"
    assert "belongs to a managed table" in remote.error(alias)
    remote("USE remote", f"CREATE EXTERNAL TABLE theirs STORED AS CSV LOCATION '{lake.url}/theirs.csv'")
    before = lake.listing()
    remote("DROP TABLE theirs PURGE")
    assert lake.listing() == before

    remote("CREATE OR REPLACE TABLE t AS SELECT 2 AS a")
    assert set(lake.listing()) > set(before)
    before = lake.listing()
    assert "zero" in remote.error("CREATE OR REPLACE TABLE t AS SELECT 1 DIV (value - 20000) AS a FROM range(30000)")
    assert lake.listing() == before

    remote("DROP SCHEMA remote CASCADE PURGE")
    assert lake.listing() == ["theirs.csv"]


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_dropped_table_keeps_its_files_until_it_is_purged(remote, lake, is_dropped):
    remote("CREATE TABLE t AS SELECT 1 AS a", "INSERT INTO t VALUES (2)")
    files = lake.listing()
    remote("DROP TABLE t")
    assert remote.column("name", "SHOW TABLES DROPPED") == ["t"]
    assert lake.listing() == files

    remote("UNDROP TABLE t")
    assert remote("SELECT * FROM t ORDER BY a") == [(1,), (2,)]
    assert remote("SELECT * FROM t VERSION AS OF 0") == [(1,)]

    if is_dropped:
        remote("DROP TABLE t")
    remote("DROP TABLE t PURGE")
    assert lake.listing() == remote("SHOW TABLES DROPPED") == []


def test_a_table_is_altered_replaced_and_restored_in_place(remote):
    remote("CREATE TABLE t (a INT, b STRING, junk INT) PARTITIONED BY (b)", "INSERT INTO t VALUES (1, 'São Paulo', 0)")
    location = remote.location("t")
    changes = ["ADD COLUMN c INT", "RENAME COLUMN b TO city", "DROP COLUMN junk", "ALTER COLUMN a TYPE BIGINT"]
    remote(*(f"ALTER TABLE t {change}" for change in changes), "ALTER TABLE t RENAME TO u")
    assert remote.answer("SELECT * FROM u") == [{"a": 1, "city": "São Paulo", "c": None}]
    remote("CREATE OR REPLACE TABLE u AS SELECT a + 1 AS z FROM u")
    assert remote.answer("SELECT * FROM u") == [{"z": 2}]
    remote("RESTORE TABLE u TO VERSION AS OF 1")
    assert remote.answer("SELECT * FROM u") == [{"a": 1, "b": "São Paulo", "junk": 0}]
    assert remote.location("u") == location
