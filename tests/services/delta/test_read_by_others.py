"""deltalake reads what Tarn wrote."""

import math
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import peer
import pyarrow as pa
import pytest
import recomputation as model
from deltalake import DeltaTable
from tarn_shell import literal

TYPES = [
    ("BOOLEAN", "true", True),
    ("TINYINT", "-128", -128),
    ("SMALLINT", "32767", 32767),
    ("INT", "-2147483648", -(2**31)),
    ("BIGINT", "9223372036854775807", 2**63 - 1),
    ("INT UNSIGNED", "4294967295", 2**32 - 1),
    ("BIGINT UNSIGNED", "18446744073709551615", Decimal(2**64 - 1)),
    ("FLOAT", "1.5", 1.5),
    ("DOUBLE", "CAST('-inf' AS DOUBLE)", -math.inf),
    ("DECIMAL(5, 2)", "-123.45", Decimal("-123.45")),
    ("DECIMAL(38, 10)", "1234567890123456789012345678.0123456789", Decimal("1234567890123456789012345678.0123456789")),
    ("STRING", "'naïve ''日本'' 🦀'", "naïve '日本' 🦀"),
    ("BINARY", "X'00ff'", b"\x00\xff"),
    ("DATE", "DATE '0001-01-01'", date.min),
    ("TIMESTAMP", "TIMESTAMP '9999-12-31 23:59:59.999999'", datetime.max),
    ("TIMESTAMPTZ", "'1969-12-31T23:00:00.000001-01:00'", datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
    ("ARRAY<INT>", "array(1, NULL)", [1, None]),
    ("STRUCT<a INT, b ARRAY<STRING>>", "named_struct('a', 1, 'b', array('x'))", {"a": 1, "b": ["x"]}),
]


def test_every_type_keeps_its_values_through_each_kind_of_rewrite(sql):
    columns = ", ".join(f"c{place} {name}" for place, (name, _, _) in enumerate(TYPES))
    row, values = ", ".join(text for _, text, _ in TYPES), tuple(value for _, _, value in TYPES)
    sql(f"CREATE TABLE t (id INT, {columns})", f"INSERT INTO t VALUES (1, {row}), (2, {row}), (3, {row})")
    sql("INSERT INTO t (id) VALUES (0)")
    location, nulls = sql.location("t"), (0, *[None] * len(TYPES))
    assert peer.query(location, "SELECT * FROM t ORDER BY id") == [nulls, (1, *values), (2, *values), (3, *values)]

    sql("UPDATE t SET id = 4 WHERE id = 2", "DELETE FROM t WHERE id = 3", "OPTIMIZE t")
    found = DeltaTable(location).to_pyarrow_dataset().to_table().sort_by("id")
    assert peer.tuples(found) == [nulls, (1, *values), (4, *values)]


def test_maps_and_odd_column_names(sql):
    sql("""CREATE TABLE t AS SELECT map(array('k'), array(1)) AS "Mixed Case", 2 AS "a.b", 3 AS "größe (m²)" """)
    sql('UPDATE t SET "a.b" = 5')
    found = DeltaTable(sql.location("t")).to_pyarrow_dataset().to_table()
    assert found.to_pylist() == [{"Mixed Case": [("k", 1)], "a.b": 5, "größe (m²)": 3}]


def test_statistics_hide_no_row(sql):
    big, long = "12345678901234567890.123", "z" * 100 + "é"
    sql("CREATE TABLE t (x DOUBLE, d DECIMAL(30, 3), s STRING, ts TIMESTAMP)")
    extreme = f"(CAST('NaN' AS DOUBLE), {big}, '{long}', '2024-01-01 00:00:00.000999')"
    sql(f"INSERT INTO t VALUES {extreme}, (1, 1, 'a', NULL)")
    conditions = ["x > 2", f"d = CAST('{big}' AS DECIMAL(30, 3))", f"s = '{long}'", "ts > '2024-01-01 00:00:00.000998'"]
    for condition in [*conditions, "ts IS NULL"]:
        counted = f"SELECT count(*) FROM t WHERE {condition}"
        assert sql(counted) == peer.query(sql.location("t"), counted) == [(1,)], condition


TEXTS = ["plain", "a b", "a/b", "a=b", "100%", "%20", "a+b", "é日本", "it's", "..", "a:b#c?d", "a\\b", "NULL"]
PARTITIONS = {
    "STRING": {literal(text): text for text in TEXTS},
    "INT": {"-1": -1, "0": 0},
    "BOOLEAN": {"true": True, "false": False},
    "DATE": {"'1969-12-31'": date(1969, 12, 31), "'2024-02-29'": date(2024, 2, 29)},
    "TIMESTAMP": {"'2024-01-01 10:20:30.000001'": datetime(2024, 1, 1, 10, 20, 30, 1)},
    "TIMESTAMPTZ": {"'2024-01-01T12:00:00+02:00'": datetime(2024, 1, 1, 10, tzinfo=UTC)},
}


@pytest.mark.parametrize("kind", PARTITIONS)
def test_partition_values(sql, kind):
    keys = {**PARTITIONS[kind], "NULL": None}
    sql(f"CREATE TABLE t (key {kind}, n INT) PARTITIONED BY (key)")
    insert = "INSERT INTO t VALUES " + ", ".join(f"({key}, {n})" for key in keys for n in (1, 2))
    sql(insert)
    location = sql.location("t")
    assert DeltaTable(location).metadata().partition_columns == ["key"]
    assert peer.read(location) == Counter((key, n) for key in keys.values() for n in (1, 2))

    sql("UPDATE t SET n = 3 WHERE n = 2", insert, "DELETE FROM t WHERE n = 1", "OPTIMIZE t")
    expected = Counter((key, n) for key in keys.values() for n in (2, 3))
    assert peer.read(location) == Counter(peer.query(location, "SELECT key, n FROM t")) == expected
    assert len(DeltaTable(location).file_uris()) == len(keys)

    sql("ALTER TABLE t SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 hours')", "VACUUM t")
    assert peer.read(location) == expected
    assert len(list(sql.warehouse.rglob("*.parquet"))) == len(keys)


def changed_in_every_way(sql, clauses):
    """The table's location, and its rows at each version."""
    events = model.Events(seed=3)
    sql(f"CREATE TABLE events {model.COLUMNS} {clauses}")
    versions = [[]]
    changes = [events.update, events.insert, events.optimize, events.delete, events.merge]
    for change in [lambda: events.insert(20), *changes, events.overwrite, *changes]:
        sql(change())
        versions[sql.column("version", "DESCRIBE DETAIL events")[0] :] = [events.rows]
    return sql.location("events"), [
        Counter((e.id, e.who, e.time.replace(tzinfo=None), e.amount) for e in rows) for rows in versions
    ]


@pytest.mark.parametrize("clauses", ["", "PARTITIONED BY (who)"])
def test_every_version_and_the_change_data_feed(sql, clauses):
    location, versions = changed_in_every_way(sql, clauses)
    assert [peer.read(location, version) for version in range(len(versions))] == versions

    feed, rows = pa.table(DeltaTable(location).load_cdf(starting_version=0).read_all()).to_pylist(), Counter()
    signs = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}
    assert {change["_change_type"] for change in feed} == set(signs)
    for version, expected in enumerate(versions):
        for change in (change for change in feed if change["_commit_version"] == version):
            rows[tuple(change[column] for column in peer.EVENT.names)] += signs[change["_change_type"]]
        assert rows == expected, version

    operations = [commit["operation"] for commit in DeltaTable(location).history()]
    assert operations == sql.column("operation", "DESCRIBE HISTORY events")
    assert set(operations) == {"CREATE TABLE", "WRITE", "UPDATE", "DELETE", "MERGE", "OPTIMIZE"}


def test_a_checkpoint_stands_in_for_the_log_before_it(sql):
    location, versions = changed_in_every_way(
        sql, "PARTITIONED BY (who) TBLPROPERTIES ('delta.checkpointInterval' = 5)"
    )
    for version in range(9):
        peer.log_entry(location, version).unlink()
    assert peer.read(location) == versions[-1]
    assert sql("SELECT count(*) FROM events") == [(versions[-1].total(),)]


def test_an_offline_table_after_refreshes(sql):
    events = model.Events(seed=4)
    sql(f"CREATE TABLE events {model.COLUMNS}", events.insert(30), model.FEATURES, model.materialize(4))
    sql(events.update(), model.refresh(5), events.delete(), model.refresh(7))
    rows = peer.read(sql.location("m_offline")).elements()
    assert Counter((who, (end - model.START).days, *rest) for who, end, *rest in rows) == model.offline(events.rows, 7)
