"""deltalake reads, and writes to, a table that Tarn has altered, replaced or restored."""

import peer
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

COLUMNS = """(id INT, city STRING, price DECIMAL(5, 2), score FLOAT, home STRUCT<zip INT, street STRING>,
    items ARRAY<STRUCT<sku STRING, n INT>>, tags MAP<STRING, STRUCT<weight INT, note STRING>>)"""
INSERT = """INSERT INTO t VALUES
    (1, 'São Paulo', 1.25, 0.5, named_struct('zip', 10, 'street', 'high'), array(named_struct('sku', 'x', 'n', 2)),
        map(array('k'), array(named_struct('weight', 3, 'note', 'light')))),
    (2, 'Oslo', NULL, NULL, NULL, NULL, NULL)"""

# Each change, with an expression over the first row and what it gives afterwards.
ALTERATIONS = {
    "ADD COLUMN note STRING COMMENT 'new'": ("note", None),
    "ADD COLUMNS (first_of_all DATE FIRST, seen TIMESTAMP AFTER id)": ("seen", None),
    "ADD COLUMN home.floor INT": ("home", {"zip": 10, "street": "high", "floor": None}),
    "ADD COLUMN items.element.gift BOOLEAN": ("items", [{"sku": "x", "n": 2, "gift": None}]),
    "ADD COLUMN tags.value.seen DATE": ("tags", [("k", {"weight": 3, "note": "light", "seen": None})]),
    "RENAME COLUMN score TO rating": ("rating", 0.5),
    "RENAME COLUMN city TO town": ("town", "São Paulo"),
    "RENAME COLUMN home.zip TO code": ("home", {"code": 10, "street": "high"}),
    "RENAME COLUMN items.element.n TO count": ("items", [{"sku": "x", "count": 2}]),
    "RENAME COLUMN tags.value.note TO remark": ("tags", [("k", {"weight": 3, "remark": "light"})]),
    "DROP COLUMNS (price, score)": ("home", {"zip": 10, "street": "high"}),
    "DROP COLUMN home.zip": ("home", {"street": "high"}),
    "DROP COLUMN items.element.sku": ("items", [{"n": 2}]),
    "ALTER COLUMN id TYPE BIGINT": ("arrow_typeof(id)", "Int64"),
    "ALTER COLUMN price TYPE DECIMAL(10, 4)": ("CAST(price AS STRING)", "1.2500"),
    "ALTER COLUMN score TYPE DOUBLE": ("arrow_typeof(score)", "Float64"),
    "ALTER COLUMN home.zip TYPE BIGINT": ("arrow_typeof(home.zip)", "Int64"),
    "ALTER COLUMN tags.value.weight TYPE BIGINT": ("tags", [("k", {"weight": 3, "note": "light"})]),
    "ALTER COLUMN id SET NOT NULL": ("id", 1),
    "ALTER COLUMN city COMMENT 'where'": ("city", "São Paulo"),
}


def as_tarn_reads(sql, query):
    """The rows as Python values, by way of a Parquet file."""
    file = sql.folder / "rows.parquet"
    sql(f"COPY ({query}) TO '{file}'")
    return pq.read_table(file).to_pylist()


def assert_read_alike(sql, location, version=None):
    """Returns the rows."""
    rows = DeltaTable(location, version=version).to_pyarrow_dataset().to_table().sort_by("id")
    clause = "" if version is None else f"VERSION AS OF {version}"
    assert as_tarn_reads(sql, f"SELECT * FROM t {clause} ORDER BY id") == rows.to_pylist()
    assert rows.column_names == [name for name, *_ in sql(f"DESCRIBE SELECT * FROM t {clause}")]
    return rows


def assert_shared(sql, location):
    """Both programs read the same rows, and go on doing so after each has written."""
    rows = assert_read_alike(sql, location)
    ids = rows["id"].to_pylist()
    place = rows.schema.get_field_index("id")
    copies = rows.set_column(place, rows.field(place), pa.array([id + 10 for id in ids], rows["id"].type))
    write_deltalake(location, copies, mode="append")
    sql("UPDATE t SET id = 20 WHERE id = 1")
    DeltaTable(location).delete("id = 2")
    sql("OPTIMIZE t")
    expected = sorted({20, *ids, *copies["id"].to_pylist()} - {1, 2})
    assert assert_read_alike(sql, location)["id"].to_pylist() == expected


@pytest.fixture(params=["", "PARTITIONED BY (city)"], ids=["plain", "partitioned"])
def location(request, sql):
    sql(f"CREATE TABLE t {COLUMNS} {request.param}", INSERT)
    return sql.location("t")


@pytest.mark.parametrize("change", ALTERATIONS)
def test_after_an_alteration(sql, location, change):
    before = assert_read_alike(sql, location)
    sql(f"ALTER TABLE t {change}")
    expression, value = ALTERATIONS[change]
    assert peer.query(location, f"SELECT {expression} FROM t WHERE id = 1") == [(value,)]
    assert DeltaTable(location).version() == 2
    assert_shared(sql, location)
    assert assert_read_alike(sql, location, version=1) == before


def test_adding_a_column_rewrites_no_file(sql, location):
    files = DeltaTable(location).file_uris()
    sql("ALTER TABLE t ADD COLUMNS (note STRING, home.floor INT)")
    assert sorted(DeltaTable(location).file_uris()) == sorted(files)


def test_a_column_that_comes_back_does_not_bring_its_old_values(sql, location):
    sql("ALTER TABLE t DROP COLUMNS (score, home.zip)", "ALTER TABLE t ADD COLUMNS (score FLOAT, home.zip INT)")
    query = "SELECT count(score), count(home.zip) FROM t"
    assert sql(query) == peer.query(location, query) == [(0, 0)]


def test_after_a_replacement(sql, location):
    before, identity = assert_read_alike(sql, location), DeltaTable(location).metadata().id
    sql("""CREATE OR REPLACE TABLE t PARTITIONED BY (is_first) TBLPROPERTIES ('team' = 'risk')
        AS SELECT id, id = 1 AS is_first, TIMESTAMP '2024-01-01 10:00:00' AS seen FROM t""")
    table = DeltaTable(location)
    assert (sql.location("t"), table.metadata().id, table.version()) == (location, identity, 2)
    assert (table.metadata().partition_columns, table.metadata().configuration["team"]) == (["is_first"], "risk")
    assert_shared(sql, location)
    assert assert_read_alike(sql, location, version=1) == before


def test_after_a_restore(sql, location):
    before = assert_read_alike(sql, location)
    DeltaTable(location).delete("id = 1")
    sql("ALTER TABLE t RENAME COLUMN home.zip TO code", "CREATE OR REPLACE TABLE t AS SELECT 5 AS id")
    sql("RESTORE TABLE t TO VERSION AS OF 1")
    assert assert_read_alike(sql, location) == before
    operations = [commit["operation"] for commit in DeltaTable(location).history()]
    assert operations == sql.column("operation", "DESCRIBE HISTORY t") and operations[0] == "RESTORE"
    assert_shared(sql, location)


def test_deltalake_restores_what_tarn_altered(sql, location):
    before = assert_read_alike(sql, location)
    sql("ALTER TABLE t DROP COLUMN score")
    DeltaTable(location).restore(1)
    assert assert_read_alike(sql, location) == before


def test_after_a_new_name_and_a_drop_that_is_undone(sql, location):
    sql("ALTER TABLE t RENAME TO u", "DROP TABLE u")
    assert len(peer.query(location)) == 2
    sql("UNDROP TABLE u", "ALTER TABLE u RENAME TO t")
    assert_shared(sql, location)


def test_a_table_of_deltalakes_is_altered_and_replaced_in_place(sql):
    location = peer.external(sql, "t", pa.table({"id": [1, 2], "old": ["a", "b"]}))
    sql("ALTER TABLE t RENAME COLUMN old TO new", "ALTER TABLE t ADD COLUMN seen TIMESTAMP")
    assert peer.read(location).keys() == {(1, "a", None), (2, "b", None)}
    sql("CREATE OR REPLACE TABLE t AS SELECT id, upper(new) AS newer FROM t")
    assert peer.read(location).keys() == {(1, "A"), (2, "B")}
    assert_shared(sql, location)


def test_mapped_columns_are_renamed_and_dropped_without_a_rewrite(sql):
    rows = pa.table({"id": [1], "old": ["a"], "junk": [0]})
    location = peer.external(sql, "t", rows, configuration={"delta.columnMapping.mode": "name"})
    files = DeltaTable(location).file_uris()
    sql("ALTER TABLE t RENAME COLUMN old TO new", "ALTER TABLE t DROP COLUMN junk", "ALTER TABLE t ADD COLUMN junk INT")
    assert DeltaTable(location).file_uris() == files
    sql("INSERT INTO t VALUES (2, 'b', 5)")
    query = "SELECT id, new, junk FROM t ORDER BY id"
    assert sql(query) == peer.query(location, query) == [(1, "a", None), (2, "b", 5)]
