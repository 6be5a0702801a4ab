"""Spark reads the change data feed of Tarn's commits."""

import pytest
from shared_table import tblproperties

MERGE = """MERGE INTO t USING (SELECT * FROM VALUES (1, 'x'), (3, 'x'), (4, 'a/b') AS v(id, city)) AS s ON t.id = s.id
    WHEN MATCHED AND s.id = 3 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""

# Each statement, and the changes that it records.
STEPS = [
    (
        "INSERT INTO t VALUES (1, 'São Paulo'), (2, 'São Paulo'), (3, NULL)",
        [(1, "São Paulo", "insert"), (2, "São Paulo", "insert"), (3, None, "insert")],
    ),
    ("UPDATE t SET city = '5%' WHERE id = 1", [(1, "5%", "update_postimage"), (1, "São Paulo", "update_preimage")]),
    ("DELETE FROM t WHERE id = 2", [(2, "São Paulo", "delete")]),
    (MERGE, [(1, "x", "update_postimage"), (1, "5%", "update_preimage"), (3, None, "delete"), (4, "a/b", "insert")]),
    ("INSERT INTO t VALUES (5, 'x')", [(5, "x", "insert")]),
    ("OPTIMIZE t", []),
    ("TRUNCATE TABLE t", [(1, "x", "delete"), (4, "a/b", "delete"), (5, "x", "delete")]),
]


@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_each_statement_records_the_rows_that_it_changed(table, spark, tarn, mode):
    properties = {"delta.enableChangeDataFeed": "True", "delta.columnMapping.mode": mode}
    table.create_in_spark(f"(id INT, city STRING) PARTITIONED BY (city) {tblproperties(properties)}")
    tarn(*(statement for statement, _ in STEPS), "VACUUM t")
    feed = spark("SELECT _commit_version, id, city, _change_type FROM table_changes('t', 1) ORDER BY 1, 2, 4")
    assert feed == [(version, *change) for version, (_, changes) in enumerate(STEPS, 1) for change in changes]


def test_vacuum_keeps_the_feed_of_retained_versions(table, spark, tarn):
    properties = {"delta.enableChangeDataFeed": "true", "delta.deletedFileRetentionDuration": "30 days"}
    table.create_in_spark(f"(id INT) {tblproperties(properties)}", "INSERT INTO t VALUES (1)", "UPDATE t SET id = 2")
    tarn("UPDATE t SET id = 3")
    table.age(10)
    tarn("VACUUM t")
    assert spark("SELECT id FROM table_changes('t', 2) ORDER BY id") == [(1,), (2,), (2,), (3,)]
