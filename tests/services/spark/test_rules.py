"""Lengths, constraints and generated columns: Tarn stores what Spark would, and refuses what Spark would."""

import pytest
from tarn_shell import Failed
from values import rows_sql

SOURCES = {
    "id": "INT",
    "ts": "TIMESTAMP_LTZ",
    "d": "DATE",
    "a": "STRING",
    "b": "STRING",
    "n": "INT",
    "price": "DECIMAL(6, 2)",
    "x": "DOUBLE",
}
ROWS = [
    dict(zip(SOURCES, row, strict=True))
    for row in [
        (1, "2024-02-29 23:59:59.999999", "2024-12-30", "São Paulo", " Straße ", 7, 12.35, 2.5),
        (2, "1969-12-31 23:59:59.5", "1969-12-31", "🦀日本語", None, -7, -0.05, -1e10),
        (3, "2021-01-03 00:05:09", "2021-01-03", "", "a,b", 0, 9999.99, 0.1),
        (4, None, None, None, None, None, None, None),
    ]
]

# Each expression, and the type of its column.
TYPICAL = {
    "times": {
        "CAST(ts AS DATE)": "DATE",
        "DATE(ts)": "DATE",
        "YEAR(ts)": "INT",
        "month(ts)": "INT",
        "day(ts)": "INT",
        "hour(ts)": "INT",
        "year(d)": "INT",
        "date_format(ts, 'yyyy-MM')": "STRING",
        "date_format(ts, 'yyyy-MM-dd-HH')": "STRING",
        "date_format(ts, 'EEEE, d MMMM y, QQQ QQ Q')": "STRING",
        "date_format(ts, 'E dd MMM yy, D DDD, M/L, h hh a, H:m:s.SSS SSSSSS %')": "STRING",
        "date_trunc('MONTH', ts)": "TIMESTAMP",
        "date_trunc('hour', ts)": "TIMESTAMP",
    },
    "text": {
        "substring(a, 1, 3)": "STRING",
        "SUBSTRING(a, 0, 2)": "STRING",
        "substring(a, -2, 5)": "STRING",
        "concat(a, '-', b)": "STRING",
        "a || b": "STRING",
        "upper(b)": "STRING",
        "length(a)": "INT",
        "coalesce(b, a, 'none')": "STRING",
    },
    "numbers": {
        "n * 2 + 1": "INT",
        "n % 3": "INT",
        "n / 2": "DOUBLE",
        "price * n": "DECIMAL(17, 2)",
        "price * 1.1": "DECIMAL(9, 3)",
        "n * 0.1": "DECIMAL(12, 1)",
        "x * 0.5 - n": "DOUBLE",
        "CASE WHEN n > 0 THEN 'up' ELSE 'down' END": "STRING",
    },
}

# Each means something else in Tarn's own SQL, or nothing.
DIALECT = {
    "CAST(ts AS BIGINT)": "BIGINT",
    "CAST(ts AS STRING)": "STRING",
    "CAST(x AS STRING)": "STRING",
    "CAST(price AS INT)": "INT",
    "CAST(price / 7 AS DECIMAL(12, 6))": "DECIMAL(12, 6)",
    "CAST(n * 0.1 AS DOUBLE)": "DOUBLE",
    "round(price, 1)": "DECIMAL(6, 1)",
    "dayofweek(d)": "INT",
    "extract(DOW FROM d)": "INT",
    "weekofyear(d)": "INT",
    "second(ts)": "INT",
    "date_add(d, 1)": "DATE",
    "trunc(d, 'MM')": "DATE",
    "date_trunc('WEEK', ts)": "TIMESTAMP",
    "date_format(ts, 'd MMM yy hh:mm a')": "STRING",
    'concat(a, "b")': "STRING",
    "concat(a, '\\t')": "STRING",
    "split(b, ',')[1]": "STRING",
    "regexp_replace(a, '[a-z]', '_')": "STRING",
    "log(abs(x))": "DOUBLE",
    "n ^ 2": "INT",
    "hash(a)": "INT",
}


def insert(engine, rows):
    return f"INSERT INTO t ({', '.join(SOURCES)}) {rows_sql(engine, SOURCES, rows)}"


def create(table, expressions):
    """The expressions become the columns g0, g1 and so on."""
    names = {f"g{place}": expression for place, expression in enumerate(expressions)}
    table.create_with_generated({**SOURCES, **{name: expressions[names[name]] for name in names}}, names)


def assert_computed_as_in_spark(table, expressions, rows):
    selected = ", ".join(f"{expression} AS g{place}" for place, expression in enumerate(expressions))
    expected = table.spark.rows(f"SELECT {selected} FROM ({rows_sql(table.spark, SOURCES, rows)}) ORDER BY id")
    stored = table.tarn.rows("SELECT * FROM t ORDER BY id")
    for place, expression in enumerate(expressions):
        assert [row[f"g{place}"] for row in stored] == [row[f"g{place}"] for row in expected], expression


@pytest.mark.parametrize("group", TYPICAL)
def test_typical_generated_columns(table, spark, tarn, group):
    expressions = TYPICAL[group]
    create(table, expressions)
    tarn(insert(tarn, ROWS))
    assert_computed_as_in_spark(table, expressions, ROWS)

    # Each row takes the values of another, and Spark checks the results as it copies them.
    swapped = [{**row, "id": 5 - row["id"]} for row in ROWS]
    assignments = ", ".join(f"{name} = s.{name}" for name in SOURCES if name != "id")
    source = rows_sql(tarn, SOURCES, swapped)
    tarn(f"MERGE INTO t USING ({source}) AS s ON t.id = s.id WHEN MATCHED THEN UPDATE SET {assignments}")
    assert_computed_as_in_spark(table, expressions, swapped)
    spark("INSERT INTO t SELECT * FROM t")


@pytest.mark.parametrize("expression", DIALECT)
def test_an_expression_is_computed_as_in_spark_or_refused(table, tarn, expression):
    expressions = {expression: DIALECT[expression]}
    create(table, expressions)
    try:
        tarn(insert(tarn, ROWS))
    except Failed:
        table.assert_refused(insert(tarn, ROWS), "g0")
    else:
        assert_computed_as_in_spark(table, expressions, ROWS)


def test_a_generated_partition_follows_its_source(table, tarn):
    table.create_with_generated({"id": "INT", "ts": "TIMESTAMP", "day": "DATE"}, {"day": "CAST(ts AS DATE)"}, ["day"])
    tarn("INSERT INTO t (id, ts) VALUES (1, '2024-01-01 10:00:00')")
    tarn("INSERT INTO t VALUES (2, '2024-01-01 11:00:00', '2024-01-01')")
    tarn("UPDATE t SET ts = '2024-03-01 23:00:00' WHERE id = 1")
    # Spark turns a filter on the source into one on the partition.
    table.assert_reads("SELECT id, day FROM t WHERE ts > TIMESTAMP '2024-02-01 00:00:00'", [(1, "2024-03-01")])
    for statement in [
        "INSERT INTO t VALUES (3, '2024-01-01 11:00:00', '2024-01-02')",
        "UPDATE t SET day = '2000-01-01'",
        "ALTER TABLE t DROP COLUMN ts",
        "ALTER TABLE t RENAME COLUMN ts TO moment",
    ]:
        table.assert_refused(statement, "day")

    # Like delta-rs, and unlike Spark, Tarn takes a NULL for a value that was left out.
    tarn("INSERT INTO t VALUES (3, '2024-01-05 11:00:00', NULL)")
    table.assert_reads("SELECT day FROM t WHERE id = 3", [("2024-01-05",)])


def test_constraints(table, spark, tarn):
    table.create_in_spark(
        "(id INT NOT NULL, n INT, s STRUCT<a: INT NOT NULL, b: INT>)",
        "ALTER TABLE t ADD CONSTRAINT positive CHECK (n > 0)",
        "INSERT INTO t VALUES (1, 1, named_struct('a', 1, 'b', 1))",
    )
    struct = "named_struct('a', 1, 'b', 1)"
    merge = "MERGE INTO t USING (SELECT 1 AS id, {} AS n) AS m ON t.id = m.id WHEN MATCHED THEN UPDATE SET n = m.n"
    for statement, word in [
        (f"INSERT INTO t VALUES (2, 0, {struct})", "positive"),
        # Unlike in standard SQL, a condition that is NULL fails.
        (f"INSERT INTO t VALUES (2, NULL, {struct})", "positive"),
        ("INSERT INTO t VALUES (2, 1, named_struct('a', CAST(NULL AS INT), 'b', 1))", "null"),
        ("UPDATE t SET n = n - 1", "positive"),
        ("UPDATE t SET id = NULL", "null"),
        (merge.format(0), "positive"),
    ]:
        assert word in spark.error(statement).lower()
        table.assert_refused(statement, word)
    for statement in ["ALTER TABLE t DROP COLUMN n", "ALTER TABLE t RENAME COLUMN n TO m"]:
        table.assert_refused(statement, "positive")

    tarn(f"INSERT INTO t VALUES (2, 1, {struct})", "UPDATE t SET n = n + 1", merge.format(5))
    table.assert_reads("SELECT id, n FROM t ORDER BY id", [(1, 5), (2, 2)])


LENGTHS = """(id INT, v VARCHAR(3), c CHAR(3), s STRUCT<v VARCHAR(3)>, a ARRAY<VARCHAR(3)>,
    m MAP<STRING, VARCHAR(3)>)"""


def lengths_row(engine, text):
    """The value of each column that holds this text."""
    text = engine.text(text)
    nested = {"s": f"named_struct('v', {text})", "a": f"array('a', {text})"}
    return {"v": text, "c": text, **nested, "m": engine.map("array('long key')", f"array({text})")}


@pytest.mark.parametrize("creator", ["spark", "tarn"])
def test_text_longer_than_its_column_is_refused(table, spark, tarn, creator):
    (table.create_in_tarn if creator == "tarn" else table.create_in_spark)(LENGTHS, "INSERT INTO t (id) VALUES (0)")
    for column, value in lengths_row(tarn, "abcd").items():
        table.assert_refused(f"INSERT INTO t (id, {column}) VALUES (1, {value})", "3")
        table.assert_refused(f"UPDATE t SET {column} = {value}", "3")
    table.assert_refused("INSERT INTO t (id, v) VALUES (1, 'ab  ')", "3")
    for column, value in lengths_row(spark, "ab  ").items():
        assert "length" in spark.error(f"INSERT INTO t (id, {column}) VALUES (1, {value})").lower()


def test_text_that_fits_is_stored_as_spark_stores_it(table, spark, tarn):
    table.create_in_spark(LENGTHS)
    # A length counts characters. Spark pads a CHAR as it reads it, and stores it as it was given.
    texts = ["é🦀日", "a", "ab "]
    for first, engine in [(0, spark), (10, tarn)]:
        rows = [
            f"({first + place}, {', '.join(lengths_row(engine, text).values())})" for place, text in enumerate(texts)
        ]
        engine(f"INSERT INTO t VALUES {', '.join(rows)}")
    for engine in table.engines:
        stored = engine("SELECT v, c, s, a, m FROM t ORDER BY id")
        assert stored[3:] == stored[:3]
