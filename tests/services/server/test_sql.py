"""POST /sql: results as JSON and as Arrow, and parameters."""

import datetime
import decimal
import json

import pyarrow as pa
import pytest

from served import ARROW, finish

TYPES = """SELECT 9007199254740993 AS big, 'é"\\' AS text, CAST('NaN' AS DOUBLE) AS nan, CAST(NULL AS INT) AS absent,
    TIMESTAMP '2024-01-02 03:04:05.000006' AS ts, DATE '2024-01-02' AS day, array(1, 2) AS list, X'00ff' AS bytes"""
FAILS_LATE = "SELECT CAST(CASE WHEN value < 500000 THEN '1' ELSE 'oops' END AS INT) FROM generate_series(1, 500000)"


def test_json_keeps_types_and_values(server):
    result = server.sql(TYPES).ok()
    kinds = ["BIGINT", "STRING", "DOUBLE", "INT", "TIMESTAMP", "DATE", "ARRAY<BIGINT>", "BINARY"]
    assert [column["type"] for column in result["columns"]] == kinds
    [row] = result["rows"]
    assert list(row) == [column["name"] for column in result["columns"]]
    assert row.pop("ts").removesuffix("Z") == "2024-01-02T03:04:05.000006"
    assert list(row.values()) == [2**53 + 1, 'é"\\', "NaN", None, "2024-01-02", [1, 2], "00ff"]


def test_arrow_keeps_types_and_values(server):
    table = server.arrow(TYPES).table()
    assert (table.schema.field("text").type, table.schema.field("absent").type) == (pa.string(), pa.int32())
    [row] = table.select(["big", "day", "list", "bytes"]).to_pylist()
    assert row == {"big": 2**53 + 1, "day": datetime.date(2024, 1, 2), "list": [1, 2], "bytes": b"\0\xff"}


def test_an_empty_result_has_its_columns(server):
    assert server.sql("SELECT 1 AS n WHERE false").ok() == {"columns": [{"name": "n", "type": "BIGINT"}], "rows": []}
    assert server.arrow("SELECT 1 AS n WHERE false").table().to_pydict() == {"n": []}


def test_a_statement_reports_its_status_and_lasts(server):
    assert server.sql("CREATE TABLE kept (s STRING);").ok()["status"] == "created table main.default.kept"
    assert b"1 row" in server.arrow("INSERT INTO kept VALUES ('a')").table().schema.metadata[b"status"]
    assert server.warehouse.run("SELECT * FROM kept") == [{"s": "a"}]
    assert server.arrow("SELECT s, array(s) AS l FROM kept").table().schema.types == [
        pa.string(),
        pa.list_(pa.string()),
    ]


def test_many_batches_arrive_whole_and_in_order(server):
    query, expected = "SELECT value FROM generate_series(1, 20000) ORDER BY value DESC", list(range(20000, 0, -1))
    assert [value for (value,) in server.values(query)] == expected
    assert server.arrow(query).table()["value"].to_pylist() == expected


def test_arrow_comes_before_the_query_ends(server):
    query = {"sql": "SELECT value FROM generate_series(1, 1000000000000000)"}
    connection = server.send("POST", "/sql", query, {"Accept": ARROW})
    assert pa.ipc.open_stream(connection.getresponse()).read_next_batch()["value"][0].as_py() == 1
    connection.close()


@pytest.mark.parametrize(("most", "count", "truncated"), [(0, 0, True), (2, 2, True), (3, 3, None), (4, 3, None)])
def test_max_rows(server, most, count, truncated):
    query = "SELECT * FROM generate_series(1, 3)"
    result = server.sql(query, max_rows=most).ok()
    assert (len(result["rows"]), result.get("truncated")) == (count, truncated)
    assert server.arrow(query, max_rows=most).table().num_rows == count


def test_an_error_has_its_place_and_help(server):
    for answer in (ask("SELECT\n  valeu FROM generate_series(1, 3)") for ask in (server.sql, server.arrow)):
        error = answer.refused(400, "valeu")
        assert (error["line"], error["column"]) == (2, 3)
        assert "`value`" in error["help"]


def test_a_late_error_is_not_taken_for_a_result(server):
    server.sql(FAILS_LATE).refused(400, "oops")
    answer = finish(server.send("POST", "/sql", {"sql": FAILS_LATE}, {"Accept": ARROW}))
    assert answer.status == 200
    with pytest.raises((pa.ArrowException, OSError)):
        answer.table()
    assert "oops" in json.loads(answer.body.rpartition(b"\ntarn-error:")[2])["message"]


@pytest.mark.parametrize(
    "value", [None, True, -(2**63), 2**63 - 1, -0.25, 1e300, "", "'; DROP TABLE t; -- ? $1 \\", ["a", "b"], [[1], [2]]]
)
def test_a_parameter_comes_back_as_it_went(server, value):
    assert server.rows("SELECT ? AS x", parameters=[value]) == [{"x": value}]


def test_placeholders(server):
    assert server.values("SELECT ? AS a, '?' AS b, 1 - ? AS c", parameters=[1, -2]) == [(1, "?", 3)]
    assert server.values("SELECT $2 AS a, $1 AS b, $2 AS c", parameters=[1, 2]) == [(2, 1, 2)]
    assert server.values("SELECT :x AS a, :y::INT AS b", parameters={"x": "1", "y": "2"}) == [("1", 2)]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("DATE", "2024-02-29", datetime.date(2024, 2, 29)),
        ("TIMESTAMP", "2024-02-29 01:02:03.000004", datetime.datetime(2024, 2, 29, 1, 2, 3, 4)),
        ("DECIMAL", "-12345678901234567890.10", decimal.Decimal("-12345678901234567890.10")),
        ("DOUBLE", "-Infinity", float("-inf")),
        ("BINARY", "00ff", b"\0\xff"),
    ],
)
def test_typed_parameters(server, kind, text, value):
    table = server.arrow("SELECT ? AS x", parameters=[{"type": kind, "value": text}]).table()
    assert table.to_pydict() == {"x": [value]}


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ([1, 2], "parameter 2"),
        ({"x": 1}, "no value is given"),
        (7, "JSON"),
        ([{"type": "UUID", "value": ""}], "UUID"),
        ([{"type": "BINARY", "value": "f"}], "cannot be a parameter"),
        ([{"type": "BINARY", "value": "+f"}], "cannot be a parameter"),
        ([{"type": "DATE", "value": "soon"}], "soon"),
        ([{"type": "DECIMAL", "value": "1) + (2"}], "1) + (2"),
        (json.loads("[" * 40 + "]" * 40), "cannot be a parameter"),
    ],
)
def test_bad_parameters(server, parameters, cause):
    server.sql("SELECT ? AS x", parameters=parameters).refused(400, cause)
