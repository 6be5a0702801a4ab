"""Spark reads the encodings that only Tarn's larger files have."""

ROWS = 300_000


def test_columns_that_outgrow_their_dictionary(table, spark, tarn):
    table.create_in_spark("(n BIGINT, at TIMESTAMP)")
    extreme = "CASE value % 1000 WHEN 1 THEN 9223372036854775807 WHEN 2 THEN -9223372036854775807 ELSE value END"
    tarn(f"INSERT INTO t SELECT {extreme}, to_timestamp(value) FROM range({ROWS})")
    plain = sum(value for value in range(ROWS) if value % 1000 not in (1, 2))
    sums = "SELECT count(*), CAST(sum(CAST(n AS DECIMAL(38))) AS BIGINT), max(n), sum(unix_seconds(at)) FROM t"
    assert spark(sums) == [(ROWS, plain, 2**63 - 1, sum(range(ROWS)))]
