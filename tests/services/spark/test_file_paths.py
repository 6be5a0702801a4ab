"""A file's path in the log is its key, however its writer spelled it."""

from urllib.parse import quote

import pytest
from tarn_shell import Failed
from values import TEXTS, rows_sql

CITIES = [*TEXTS, "a\\b", "[x]{y}", "a&b;c,d", "~*$@!", None]
ROWS = list(enumerate(CITIES * 2))
HALF = len(CITIES)
NO_RETENTION = "TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 0 hours')"
PARTITIONED = f"(id INT, city STRING) PARTITIONED BY (city) {NO_RETENTION}"

CHANGES = {
    "delete": ([f"DELETE FROM t WHERE id < {HALF}"], ROWS[HALF:]),
    "update": (["UPDATE t SET id = id + 100"], [(number + 100, city) for number, city in ROWS]),
    "merge": (
        [f"MERGE INTO t USING (SELECT {HALF} AS n) AS s ON t.id >= s.n WHEN MATCHED THEN DELETE"],
        ROWS[:HALF],
    ),
    "optimize": (["OPTIMIZE t"], ROWS),
    "truncate": (["TRUNCATE TABLE t"], []),
    "overwrite": (["INSERT OVERWRITE t VALUES (1, 'São Paulo')"], [(1, "São Paulo")]),
    "replace": ([f"CREATE OR REPLACE TABLE t AS SELECT * FROM t WHERE id < {HALF}"], ROWS[:HALF]),
    "restore": (["TRUNCATE TABLE t", "RESTORE TABLE t TO VERSION AS OF 2", "RESTORE t VERSION AS OF 1"], ROWS[:HALF]),
    "rename": (["ALTER TABLE t RENAME COLUMN city TO town"], ROWS),
}


def inserts(engine):
    """Two files for each city."""
    rows = [{"id": number, "city": city} for number, city in ROWS]
    columns = {"id": "INT", "city": "STRING"}
    return [f"INSERT INTO t {rows_sql(engine, columns, half)}" for half in (rows[:HALF], rows[HALF:])]


@pytest.mark.parametrize("change", CHANGES)
def test_tarn_changes_the_partitions_of_spark(table, spark, tarn, change):
    statements, expected = CHANGES[change]
    table.create_in_spark(PARTITIONED, *inserts(spark))
    table.age(10)
    tarn(*statements, "VACUUM t")
    table.assert_reads("SELECT * FROM t ORDER BY id", expected)


def test_spark_changes_the_partitions_of_tarn(table, spark, tarn):
    table.create_in_tarn(PARTITIONED, *inserts(tarn))
    spark(f"DELETE FROM t WHERE id < {HALF}", "VACUUM t")
    table.assert_reads("SELECT * FROM t ORDER BY id", ROWS[HALF:])
    assert len(table.data_files()) == HALF


def test_partitions_of_every_type(table, spark, tarn):
    values = {
        "BOOLEAN": "true",
        "TINYINT": "-128",
        "BIGINT": "9007199254740993",
        "DOUBLE": "1e-7",
        "DECIMAL(6, 2)": "-0.5",
        "DATE": "0001-01-01",
        "TIMESTAMP_LTZ": "1969-12-31 23:59:59.000001",
        "TIMESTAMP_NTZ": "2024-02-29 10:20:30.5",
    }
    names = [f"p{place}" for place in range(len(values))]
    casts = [f"CAST('{text}' AS {kind})" for kind, text in values.items()]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, values, strict=True))
    row = ", ".join(casts)
    definition = f"(id INT, {columns}) PARTITIONED BY ({', '.join(names)})"
    table.create_in_spark(definition, f"INSERT INTO t VALUES (1, {row}), (2, {row})")
    tarn(f"INSERT INTO t VALUES (3, {row})", "UPDATE t SET id = 4 WHERE id = 1", "OPTIMIZE t")
    condition = " AND ".join(f"{name} = {cast}" for name, cast in zip(names, casts, strict=True))
    table.assert_reads(f"SELECT id FROM t WHERE {condition} ORDER BY id", [(2,), (3,), (4,)])


@pytest.mark.parametrize("prefix", ["file:", "file://", ""])
def test_files_named_by_an_absolute_path(table, spark, tarn, prefix):
    table.create_in_spark(PARTITIONED, *inserts(spark))

    def make_absolute(kind, fields):
        if kind == "add":
            fields["path"] = f"{prefix}{quote(str(table.location))}/{fields['path']}"

    table.edit_log(make_absolute)
    table.age(10)
    files = table.data_files()
    tarn("VACUUM t")
    assert table.data_files() == files
    tarn(f"DELETE FROM t WHERE id < {HALF}", "VACUUM t")
    table.assert_reads("SELECT * FROM t ORDER BY id", ROWS[HALF:])


def test_a_shallow_clone_leaves_the_files_of_its_source_alone(table, spark, tarn, tmp_path):
    source = f"delta.`{tmp_path / 'source'}`"
    spark(f"CREATE TABLE {source} {PARTITIONED}", f"INSERT INTO {source} VALUES (1, 'São Paulo'), (2, 'a b')")
    spark(f"CREATE TABLE t SHALLOW CLONE {source} LOCATION '{table.location}'")
    tarn.attach(table.location)
    try:
        tarn("UPDATE t SET city = 'Lisbon' WHERE id = 1")
    except Failed as refusal:
        assert "outside its folder" in str(refusal)
    table.assert_ids([1, 2])
    spark("DELETE FROM t WHERE id = 2")
    table.age(10)
    tarn("VACUUM t")
    table.assert_ids([1])
    assert spark(f"SELECT id FROM {source} ORDER BY id") == [(1,), (2,)]
