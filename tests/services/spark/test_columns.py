"""Spark reads and writes a table whose columns Tarn has changed."""

import pytest
from shared_table import tblproperties
from values import Array, Map, columns_sql, rows_sql

COLUMNS = {
    "id": "INT",
    "s": {"a": "INT", "b": "STRING", "deep": {"x": "SMALLINT", "y": "INT"}},
    "items": Array({"sku": "STRING", "n": "INT"}),
    "tags": Map({"n": "INT", "junk": "INT"}),
}
ROWS = [
    (1, {"a": 1, "b": "x", "deep": {"x": 2, "y": 3}}, [{"sku": "p", "n": 4}, None], {"k": {"n": 5, "junk": 6}}),
    (2, None, None, None),
]
MAPPINGS = ["none", "name", "id"]


def mapping(mode):
    return tblproperties({"delta.columnMapping.mode": mode})


@pytest.mark.parametrize("mode", MAPPINGS)
def test_nested_fields(table, spark, tarn, mode):
    # The values have their columns' exact types: Delta's own cast would turn a NULL struct into a struct of NULLs.
    rows = rows_sql(spark, COLUMNS, [dict(zip(COLUMNS, row, strict=True)) for row in ROWS])
    insert = f"INSERT INTO t ({', '.join(COLUMNS)}) {rows}"
    table.create_in_spark(f"({columns_sql(COLUMNS)}) {mapping(mode)}", insert)
    for change in [
        "ADD COLUMNS (s.c DATE AFTER a, items.element.note STRING FIRST, tags.value.more INT)",
        "RENAME COLUMN s.deep.y TO z",
        "RENAME COLUMN items.element.sku TO code",
        "DROP COLUMNS (s.b, tags.value.junk)",
        "ALTER COLUMN s.deep.x TYPE BIGINT",
        "ALTER COLUMN items.element.n TYPE BIGINT",
    ]:
        tarn(f"ALTER TABLE t {change}")
    struct = {"a": 1, "c": None, "deep": {"x": 2, "z": 3}}
    row = (1, struct, [{"note": None, "code": "p", "n": 4}, None], {"k": {"n": 5, "more": None}})
    table.assert_reads("SELECT * FROM t ORDER BY id", [row, (2, None, None, None)])
    table.assert_reads("SELECT * FROM t VERSION AS OF 1 ORDER BY id", ROWS)

    spark("UPDATE t SET s.deep.x = 5000000000 WHERE s.deep.z = 3")
    assert tarn("SELECT id FROM t WHERE s.deep.x = 5000000000") == [(1,)]


@pytest.mark.parametrize("mode", MAPPINGS)
def test_a_name_that_is_used_again_does_not_bring_old_values_back(table, spark, tarn, mode):
    table.create_in_spark(f"(id INT, a STRING, b STRING) {mapping(mode)}", "INSERT INTO t VALUES (1, 'a', 'b')")
    tarn("ALTER TABLE t DROP COLUMN a", "ALTER TABLE t RENAME COLUMN b TO a", "ALTER TABLE t ADD COLUMN b STRING")
    spark("ALTER TABLE t ADD COLUMN c STRING")
    tarn("INSERT INTO t VALUES (2, 'x', 'y', 'z')")
    table.assert_reads("SELECT id, a, b, c FROM t ORDER BY id", [(1, "b", None, None), (2, "x", "y", "z")])


@pytest.mark.parametrize("mode", ["name", "id"])
def test_a_column_added_after_a_restore_does_not_take_the_place_of_a_later_one(table, spark, tarn, mode):
    table.create_in_spark(f"(id INT, a STRING, b STRING) {mapping(mode)}", "INSERT INTO t VALUES (1, 'a', 'b')")
    tarn("ALTER TABLE t ADD COLUMN c STRING", "UPDATE t SET c = 'old'", "ALTER TABLE t DROP COLUMN c")
    tarn("RESTORE TABLE t TO VERSION AS OF 1", "RESTORE TABLE t TO VERSION AS OF 4")
    spark("ALTER TABLE t ADD COLUMN c STRING")
    table.assert_reads("SELECT id, c FROM t", [(1, None)])


def test_column_mapping_that_spark_turns_on_for_a_table_of_tarn(table, spark, tarn):
    table.create_in_tarn("(id INT, city STRING, n INT) PARTITIONED BY (city)", "INSERT INTO t VALUES (1, 'a b', 1)")
    spark(f"ALTER TABLE t SET {mapping('name')}", "ALTER TABLE t RENAME COLUMN n TO `größe (m²)`")
    spark("ALTER TABLE t RENAME COLUMN city TO town")
    tarn("INSERT INTO t VALUES (2, 'a b', 2)", "UPDATE t SET `größe (m²)` = 3 WHERE id = 1", "OPTIMIZE t")
    table.assert_reads("SELECT id, `größe (m²)` FROM t WHERE town = 'a b' ORDER BY id", [(1, 3), (2, 2)])


def test_a_timestamp_without_a_zone_raises_the_protocol(table, spark, tarn):
    table.create_in_spark("(id INT)", "INSERT INTO t VALUES (1)")
    tarn("ALTER TABLE t ADD COLUMN wall TIMESTAMP_NTZ", "UPDATE t SET wall = '2024-01-01 10:00:00'")
    assert "timestampNtz" in spark.rows("DESCRIBE DETAIL t")[0]["tableFeatures"]
    table.assert_reads("SELECT * FROM t", [(1, "2024-01-01 10:00:00.000000")])


def test_a_replacement_is_the_same_table_to_spark(table, spark, tarn):
    table.create_in_tarn("AS SELECT 1 AS id")
    identity = spark.rows("DESCRIBE DETAIL t")[0]["id"]
    tarn("CREATE OR REPLACE TABLE t PARTITIONED BY (note) AS SELECT 2 AS id, 'x' AS note")
    assert spark.rows("DESCRIBE DETAIL t")[0]["id"] == identity
    table.assert_reads("SELECT * FROM t", [(2, "x")])
    spark("RESTORE TABLE t TO VERSION AS OF 0")
    table.assert_reads("SELECT * FROM t", [(1,)])


def test_a_nested_length_follows_its_field(table, spark, tarn):
    # Spark keeps the lengths as the text of the whole column's type, and believes that over the schema.
    row = "named_struct('code', 'abc', 'n', 1, 'junk', 2)"
    table.create_in_spark("(s STRUCT<code VARCHAR(3), n INT, junk INT>)", f"INSERT INTO t VALUES ({row})")
    for change in ["RENAME COLUMN s.code TO tag", "DROP COLUMN s.junk", "ALTER COLUMN s.n TYPE BIGINT"]:
        tarn(f"ALTER TABLE t {change}")
    tarn("ALTER TABLE t ADD COLUMN s.note STRING")
    table.assert_reads("SELECT * FROM t", [({"tag": "abc", "n": 1, "note": None},)])
    too_long = "INSERT INTO t VALUES (named_struct('tag', 'abcd', 'n', 1, 'note', 'x'))"
    assert "length" in spark.error(too_long)
    table.assert_refused(too_long, "3")


@pytest.mark.parametrize("mode", ["none", "name"])
def test_a_filter_on_a_struct_that_has_gained_a_field(table, tarn, mode):
    rows = [(number, {"a": number, "b": "x", "deep": {"x": 0, "y": number}}, None, None) for number in (1, 2, 3)]
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    table.create_in_spark(f"({columns_sql(COLUMNS)}) {mapping(mode)}")
    # One file holds all the rows, so that its statistics decide nothing.
    tarn(f"INSERT INTO t {rows_sql(tarn, COLUMNS, rows)}", "ALTER TABLE t ADD COLUMN s.deep.more INT")
    for condition, expected in [("s.a = 1", [(1,)]), ("s.deep.y = 2", [(2,)]), ("s.deep.more = 1", [])]:
        assert tarn(f"SELECT id FROM t WHERE {condition}") == expected, condition
    tarn("DELETE FROM t WHERE s.deep.y = 2")
    table.assert_ids([1, 3])
