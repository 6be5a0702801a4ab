"""Every type that a table can hold reaches Python as the natural object, and comes back unchanged."""

from conftest import evaluating

# A type, a value in SQL, and what Python shows for it.
VALUES = [
    ("BOOLEAN", "true", "True"),
    ("TINYINT", "-128", "-128"),
    ("SMALLINT", "32767", "32767"),
    ("INT", "-2147483648", "-2147483648"),
    ("BIGINT", "9223372036854775807", "9223372036854775807"),
    ("FLOAT", "0.25", "0.25"),
    ("FLOAT", "'NaN'", "nan"),
    ("DOUBLE", "'0.1'", "0.1"),
    ("DOUBLE", "'NaN'", "nan"),
    ("DOUBLE", "'-Infinity'", "-inf"),
    ("DECIMAL(5, 2)", "'-1.50'", "Decimal('-1.50')"),
    ("DECIMAL(38, 1)", f"'{'9' * 37}.9'", f"Decimal('{'9' * 37}.9')"),
    ("STRING", "'žluťoučký 🐎, longer than a view'", "'žluťoučký 🐎, longer than a view'"),
    ("STRING", "''", "''"),
    ("BINARY", "X'00ff'", r"b'\x00\xff'"),
    ("DATE", "'1969-12-31'", "1969-12-31"),
    ("TIMESTAMP", "'0001-01-01 00:00:00'", "0001-01-01T00:00:00"),
    ("TIMESTAMP", "'9999-12-31 23:59:59.999999'", "9999-12-31T23:59:59.999999"),
    ("TIMESTAMP WITH TIME ZONE", "'2024-03-31 02:30:00.000001+02:00'", "2024-03-31T00:30:00.000001+00:00"),
    ("ARRAY<INT>", "array(1, NULL)", "[1, None]"),
    ("ARRAY<STRING>", "array()", "[]"),
    ("ARRAY<ARRAY<DOUBLE>>", "array(array(0.5), NULL)", "[[0.5], None]"),
    ("STRUCT<a INT, b STRING>", "named_struct('a', 1, 'b', NULL)", "Row(a=1, b=None)"),
    ("ARRAY<STRUCT<a ARRAY<INT>>>", "array(named_struct('a', array(2)), NULL)", "[Row(a=[2]), None]"),
    ("MAP<STRING, INT>", "MAP {'a': 1, 'b': NULL}", "{'a': 1, 'b': None}"),
]
COLUMNS = "id INT, " + ", ".join(f"c{place} {kind}" for place, (kind, _, _) in enumerate(VALUES))
CASTS = ", ".join(f"CAST({value} AS {kind}) AS c{place}" for place, (kind, value, _) in enumerate(VALUES))
TABLE = (
    f"CREATE TABLE t ({COLUMNS})",
    f"INSERT INTO t SELECT 1, {CASTS}",
    "INSERT INTO t (id) VALUES (2)",
)


def test_what_python_sees(tarn):
    show = "value.isoformat() if isinstance(value, datetime.date) else repr(value)"
    tarn.define(evaluating(f"yield from (({show},) for value in row[1:])"), "y STRING")
    tarn.environment["TZ"] = "Asia/Tokyo"
    seen = [text for (text,) in tarn.rows(*TABLE, "SELECT * FROM f(TABLE(t) ORDER BY id)")]
    assert seen == [shown for _, _, shown in VALUES] + ["None"] * len(VALUES)


def test_values_and_nulls_come_back_unchanged(tarn):
    tarn.define(evaluating("yield row"), COLUMNS)
    tarn.run(*TABLE)
    # As text, since a JSON parser would round the decimals.
    stored, _ = tarn.run("SELECT * FROM t ORDER BY id")
    for clause in ("", "PARTITION BY id"):
        assert tarn.run(f"SELECT * FROM f(TABLE(t) {clause}) ORDER BY id")[0] == stored


def test_numbers_stay_with_their_rows_across_batches_and_partitions(tarn):
    tarn.define(evaluating("yield row"), "a BIGINT, b INT, c DOUBLE")
    rows = "SELECT value AS a, CAST(-value AS INT) AS b, value / 2 AS c FROM range(30000)"
    query = f"SELECT count(DISTINCT a), count(*) FROM f(TABLE({rows}) PARTITION BY (a % 7)) WHERE b = -a AND c * 2 = a"
    assert tarn.rows(query) == [(30000, 30000)]


def test_a_returned_time_in_another_zone_keeps_its_instant(tarn):
    noon = "datetime.datetime.fromisoformat('2024-01-01T12:00:00+09:00')"
    tarn.define(evaluating(f"yield {noon}, {noon}"), "a TIMESTAMP, b TIMESTAMP WITH TIME ZONE")
    query = "SELECT date_part('hour', a), date_part('hour', b) FROM f(TABLE(SELECT 1))"
    assert tarn.rows(query) == [(3, 3)]
