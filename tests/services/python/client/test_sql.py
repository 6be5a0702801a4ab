"""Statements, parameters, frames and results."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tarn

pytest_plugins = ["client_fixtures"]
AWKWARD = ["it's", "'); DROP TABLE t; --", "back\\slash\\", "\\'", "''", "$$ ? :a $1", "two\nlines", "né 🦀", ""]
FAILS_LATE = "SELECT 1 DIV (value - 500000) AS n FROM generate_series(1, 600000)"


def value_of(connection, expression, parameters=None):
    return connection.sql(f"SELECT {expression} AS v", parameters).to_pylist()[0]["v"]


def test_parameters_come_back_as_they_went(connection):
    values = [None, True, 0, -(2**63), 2**63 - 1, 0.1, 1.0, -1e300, math.inf, Decimal("-1.50"), b"\0\xff", *AWKWARD]
    values += [date(2024, 2, 29), datetime(1, 1, 1), datetime(2024, 1, 2, 3, 4, 5, 6), [1, 2], [["a"], ["b'"]]]
    for value in values:
        found = value_of(connection, "?", [value])
        assert (found, type(found)) == (value, type(value))
    assert math.isnan(value_of(connection, "?", [math.nan]))
    assert value_of(connection, "?", [10**30]) == 10**30


def test_parameters_of_other_libraries_and_zones(connection):
    noon = datetime(2024, 1, 1, 12)
    for given, expected in [
        (np.int32(7), 7),
        (np.float32(0.5), 0.5),
        (np.bool_(True), True),
        (np.array([1, 2]), [1, 2]),
        (np.datetime64(noon, "ns"), noon),
        (pd.Timestamp(noon), noon),
        (pd.NaT, None),
        (pl.Series(["a"]), ["a"]),
        (pa.scalar("a"), "a"),
        (noon.replace(tzinfo=timezone(timedelta(hours=2))), noon - timedelta(hours=2)),
    ]:
        assert value_of(connection, "?", [given]) == expected


def test_placeholders(connection):
    assert value_of(connection, ":a || ':a?' || :b || :a", {"a": "x", "b": "y"}) == "x:a?yx"
    assert value_of(connection, "$2 - $1", (1, 5)) == 4
    with pytest.raises(tarn.InvalidError, match="no value is given"):
        value_of(connection, "? + ?", [1])
    with pytest.raises(TypeError, match=r"write \[value\]"):
        value_of(connection, "?", "a")
    with pytest.raises(TypeError, match="cannot be a parameter"):
        value_of(connection, "?", [{1}])


def test_quoted_texts_and_names_stay_what_they_are(connection):
    for text in AWKWARD:
        assert value_of(connection, tarn.quote_text(text)) == text
    for name in [*AWKWARD[:-1], "a.b", "a`b", 'a"b', "a/b%20?#"]:
        connection.upload(tarn.quote_identifier(name), {name: [1]})
        assert connection.table(tarn.quote_identifier(name)).to_pylist() == [{name: 1}]
    for name in ("", "a..b", "a.", "a`b", "`a"):
        with pytest.raises(ValueError, match="is not a name"):
            tarn.quote_name(name)


def test_frames_of_every_kind_go_in(connection):
    columns = {"Id": [1, 2], "text": ["a", None], "at": [datetime(2024, 1, 1, tzinfo=UTC), None], "list": [[1.5], []]}
    table = pa.table(columns)
    rows = table.to_pylist()
    frames = [table, table.to_batches()[0], table.to_reader(), columns, rows, tarn.Result(table)]
    frames += [pl.DataFrame(columns), pl.LazyFrame(columns), pl.DataFrame(columns).cast({"text": pl.Categorical})]
    frames += [pd.DataFrame(columns, index=[7, 3]), pd.DataFrame(columns).set_index("Id")]
    frames += [pd.DataFrame(columns).astype({"text": "category"})]
    for frame in frames:
        connection.upload("t", frame)
        assert connection.sql("SELECT * FROM t ORDER BY id").to_pylist() == rows
    connection.upload("t", table.slice(0, 0))
    assert connection.table("t").columns == list(columns)
    with pytest.raises(TypeError, match="not int"):
        connection.upload("t", 1)


def test_frames_are_stored_and_appended(connection):
    connection.sql("CREATE SCHEMA s")
    connection.sql("USE s")
    connection.create_table("t", pd.DataFrame({"a": [1], "b c": ["x"], "at": pd.to_datetime(["2024-01-01"])}))
    assert connection.append("t", pl.DataFrame({"b c": ["y"], "A": [2]})).status == "inserted 1 row into main.s.t"
    assert connection.sql("SELECT a, `b c` FROM main.s.t ORDER BY a").to_polars().rows() == [(1, "x"), (2, "y")]
    with pytest.raises(tarn.InvalidError, match="exists"):
        connection.create_table("t", {"z": [1]})
    connection.create_table("t", {"z": [1]}, replace=True)
    assert connection.table("t").to_pylist() == [{"z": 1}]
    assert [row["name"] for row in connection.sql("SHOW TABLES")] == ["t"]


def test_many_batches_in_both_directions(connection):
    table = pa.table({"n": np.arange(200_000)})
    connection.upload("t", table)
    result = connection.sql("SELECT n FROM t ORDER BY n")
    assert result.to_arrow().equals(table) and pa.table(result).equals(table)
    assert result.to_pandas().equals(table.to_pandas()) and result.to_polars().equals(pl.DataFrame(table))
    with connection.stream("SELECT n FROM t") as batches:
        sizes = [batch.num_rows for batch in batches]
    assert len(sizes) > 1 and sum(sizes) == len(result) == 200_000


def test_results_show_text_as_text(connection, capsys):
    result = connection.sql("SELECT value AS n, ? AS `<b>`, NULL AS z FROM generate_series(9, 40)", ["<i>\x1b"])
    result.display(max_rows=2)
    lines = [
        " n  <b>      z",
        "--  -------  ----",
        " 9  <i>\\x1b  NULL",
        "10  <i>\\x1b  NULL",
        "the first 2 of 32 rows",
    ]
    assert capsys.readouterr().out.splitlines() == lines
    page = result._repr_html_()
    assert "<th>&lt;b&gt;</th>" in page and page.count("<td>&lt;i&gt;\\x1b</td>") == 20
    done = connection.sql("CREATE SCHEMA `<s>`")
    assert (repr(done), len(done)) == ("created schema main.`<s>`", 0)
    assert done._repr_html_() == "<p>created schema main.`&lt;s&gt;`</p>"


def test_errors_keep_their_kind_message_help_and_place(connection):
    connection.upload("orders", {"a": [1]})
    with pytest.raises(tarn.MissingError) as caught:
        connection.sql("SELECT *\nFROM ordrs")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.message, error.line, error.column) == ("table main.default.ordrs does not exist", 2, 6)
    assert str(error) == f"{error.message}\nhelp: did you mean `orders`?"
    with pytest.raises(tarn.InvalidError):
        connection.sql("SELEC 1")


def test_an_error_after_the_first_rows_is_not_half_a_result(home):
    with tarn.connect(threads=1) as connection:
        with pytest.raises(tarn.InvalidError, match="zero"):
            connection.sql(FAILS_LATE)
        with connection.stream(FAILS_LATE) as batches:
            assert batches.read_next_batch().num_rows
            with pytest.raises(tarn.InvalidError, match="zero"):
                batches.read_all()
        assert value_of(connection, "1") == 1


def test_a_stream_that_is_left_gives_up_its_turn(connection):
    # More than may run at a time.
    for _ in range(10):
        with connection.stream("SELECT * FROM generate_series(1, 1000000000000)") as batches:
            assert batches.read_next_batch().num_rows


def test_threads_share_a_connection(connection):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: value_of(connection, "?", [n]), range(40))) == list(range(40))
