"""Altering, restoring, dropping and bringing back tables."""

import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pyarrow as pa
import pytest

import tarn

pytest_plugins = ["client_fixtures"]
AWKWARD = ["it's", "a.b", "a`b", 'a"b', "x; DROP TABLE t; --", "? :a $1", "né 🦀"]


def rows(connection, name="t"):
    return connection.table(name).to_pylist()


def names(result):
    return [row["name"] for row in result]


def location(connection, name="t"):
    return Path(connection.sql(f"DESCRIBE DETAIL {name}").to_pylist()[0]["location"])


def test_columns_are_added_renamed_widened_and_dropped(connection):
    connection.create_table("t", {"n": pa.array([1], pa.int32()), "old": ["x"], "junk": [0]})
    connection.add_column("t", "price", "DECIMAL(8, 2)", comment="it's net; -- of tax")
    connection.rename_column("t", "old", "new")
    connection.widen_column("t", "n", "BIGINT")
    connection.drop_column("t", "junk")
    assert connection.table("t").schema.types[::2] == [pa.int64(), pa.decimal128(8, 2)]
    assert rows(connection) == [{"n": 1, "new": "x", "price": None}]
    assert "it''s net; -- of tax" in connection.sql("SHOW CREATE TABLE t").to_pylist()[0]["definition"]
    with pytest.raises(tarn.InvalidError):
        connection.widen_column("t", "n", "SMALLINT")


def test_dots_lead_into_a_struct(connection):
    address = pa.struct({"town": pa.string(), "zip": pa.int32(), "junk": pa.int32()})
    connection.create_table("t", {"address": pa.array([{"town": "Porto", "zip": 4000, "junk": 0}], address)})
    connection.add_column("t", "address.lines", "ARRAY<STRUCT<`line no` INT, text STRING>>")
    connection.rename_column("t", "address.town", "city")
    connection.widen_column("t", "address.zip", "BIGINT")
    connection.drop_column("t", "address.junk")
    assert rows(connection) == [{"address": {"city": "Porto", "zip": 4000, "lines": None}}]
    assert connection.table("t").schema.field("address").type.field("zip").type == pa.int64()


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_names_stay_names(connection, name):
    quoted = tarn.quote_identifier(name)
    connection.create_table("t", {"a": [1]})
    connection.rename_table("t", quoted)
    connection.add_column(quoted, quoted, "INT", comment=name)
    connection.widen_column(quoted, quoted, "BIGINT")
    connection.drop_column(quoted, quoted)
    connection.rename_column(quoted, "a", name)
    assert rows(connection, quoted) == [{name: 1}]
    connection.restore_table(quoted, version=1)
    connection.drop_table(quoted)
    assert names(connection.list_dropped_tables()) == [name]
    connection.undrop_table(quoted)
    assert rows(connection, quoted) == [{"a": 1, name: None}]


def test_a_type_says_nothing_else(connection):
    connection.create_table("t", {"a": [1]})
    for text in ["", "INT, b INT", "INT; DROP TABLE t", "INT --", "INT COMMENT 'x'", "INT), (b INT", "ARRAY<INT", "`"]:
        for change in (connection.add_column, connection.widen_column):
            with pytest.raises(ValueError, match="is not a type"):
                change("t", "c", text)
    assert rows(connection) == [{"a": 1}]


def test_a_view_follows_its_table_and_keeps_its_columns(connection):
    connection.sql("CREATE SCHEMA s")
    connection.create_table("s.t", {"a": [1], "b": [2]})
    connection.sql("CREATE VIEW v AS SELECT a FROM s.t")
    connection.rename_table("s.t", "u")
    assert names(connection.sql("SHOW TABLES IN s")) == ["u"]
    assert rows(connection, "v") == [{"a": 1}]
    with pytest.raises(tarn.InvalidError, match=r"main\.default\.v"):
        connection.drop_column("s.u", "a")
    with pytest.raises(tarn.InvalidError, match=r"main\.default\.v"):
        connection.drop_table("s.u")
    connection.drop_table("s.u", cascade=True)
    assert names(connection.list_dropped_tables("main.s")) == ["u"]
    assert names(connection.list_dropped_tables()) == []


def test_a_table_is_restored_by_version_or_by_time(connection):
    connection.create_table("t", {"a": [1]})
    connection.create_table("t", {"b": [2]}, replace=True)
    time.sleep(0.1)
    between = datetime.now(UTC).astimezone(timezone(timedelta(hours=-5)))
    time.sleep(0.1)
    connection.restore_table("t", version=0)
    assert rows(connection) == [{"a": 1}]
    connection.restore_table("t", timestamp=between)
    assert rows(connection) == [{"b": 2}]
    for arguments in ({}, {"version": 0, "timestamp": between}):
        with pytest.raises(ValueError, match="either"):
            connection.restore_table("t", **arguments)


def test_an_id_picks_among_dropped_tables_of_one_name(connection):
    for number in (1, 2):
        connection.create_table("t", {"a": [number]})
        connection.drop_table("t")
    first, _ = sorted(connection.list_dropped_tables(), key=lambda row: row["dropped_at"])
    assert first["expires_at"] - first["dropped_at"] == timedelta(days=7)
    connection.undrop_table("t")
    connection.rename_table("t", "second")
    connection.undrop_table(id=first["id"])
    assert (rows(connection), rows(connection, "second")) == ([{"a": 1}], [{"a": 2}])
    for arguments in ({}, {"name": "t", "id": 1}):
        with pytest.raises(ValueError, match="either"):
            connection.undrop_table(**arguments)


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_purged_table_is_gone(connection, is_dropped):
    connection.create_table("t", {"a": [1]})
    folder = location(connection)
    if is_dropped:
        connection.drop_table("t")
    assert folder.is_dir()
    connection.drop_table("t", purge=True)
    assert not folder.exists()
    for call in (connection.undrop_table, connection.drop_table):
        with pytest.raises(tarn.MissingError):
            call("t")
    connection.drop_table("t", if_exists=True, purge=True)
