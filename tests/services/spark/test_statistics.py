"""Each engine skips files by the statistics that the other wrote, and loses no row by it."""

import pytest

# For each type, an ordinary value and one that statistics cannot hold exactly.
EDGES = [
    ("DOUBLE", "1", "NaN"),
    ("DOUBLE", "1", "-Infinity"),
    ("FLOAT", "0", "0.1"),
    ("BIGINT", "1", "9007199254740993"),
    ("DECIMAL(38, 10)", "1", "1234567890123456789012345678.0123456789"),
    ("STRING", "a", "z" * 32 + "🦀" * 40),
    ("DATE", "2024-01-01", "0001-01-01"),
    ("TIMESTAMP_LTZ", "2000-01-01 00:00:00", "2024-01-01 00:00:00.000999"),
    ("TIMESTAMP_LTZ", "2000-01-01 00:00:00", "1969-12-31 23:59:59.999999"),
    ("TIMESTAMP_LTZ", "2000-01-01 00:00:00", "9999-12-31 23:59:59.999999"),
    ("TIMESTAMP_NTZ", "2000-01-01 00:00:00", "2024-01-01 00:00:00.000999"),
]


@pytest.mark.parametrize(("writer", "reader"), [("spark", "tarn"), ("tarn", "spark")])
def test_a_filter_finds_a_value_at_the_bound_of_its_file(table, writer, reader):
    columns = ", ".join(f"c{place} {kind}" for place, (kind, _, _) in enumerate(EDGES))
    ordinary = [f"CAST('{text}' AS {kind})" for kind, text, _ in EDGES]
    edges = [f"CAST('{text}' AS {kind})" for kind, _, text in EDGES]
    table.create_in_spark(f"(id INT, {columns})")
    rows = f"VALUES (1, {', '.join(ordinary)}), (2, {', '.join(edges)})"
    # Spark would write each row to a file of its own.
    hint = "/*+ COALESCE(1) */" if writer == "spark" else ""
    getattr(table, writer)(f"INSERT INTO t SELECT {hint} * FROM {rows}")
    assert len(table.data_files()) == 1

    # One bound that is too tight hides the row from all the conditions together.
    conditions = [
        f"c{place} {comparison} {edge}" for place, edge in enumerate(edges) for comparison in ("=", ">=", "<=")
    ]
    engine = getattr(table, reader)
    if engine(f"SELECT id FROM t WHERE {' AND '.join(conditions)}") != [(2,)]:
        missed = [each for each in conditions if (2,) not in engine(f"SELECT id FROM t WHERE {each}")]
        pytest.fail(f"{engine} misses the row under {missed}")


def test_counts_and_bounds_that_are_answered_from_statistics(table, tarn):
    table.create_in_tarn(
        "(id INT, day DATE, n BIGINT)", "INSERT INTO t VALUES (1, '1969-12-31', NULL), (2, NULL, NULL)"
    )
    tarn("INSERT INTO t VALUES (3, '2024-02-29', 9007199254740993), (4, '2025-01-01', 0)", "DELETE FROM t WHERE id = 4")
    query = "SELECT count(*) AS a, min(day) AS b, max(day) AS c, min(n) AS d, max(id) AS e FROM t"
    table.assert_reads(query, [(3, "1969-12-31", "2024-02-29", 9007199254740993, 3)])
