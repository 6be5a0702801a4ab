"""Rows that Spark marks as deleted stay deleted, and the marks last as long as a version needs them."""

import pytest

VECTORS = "**/deletion_vector_*.bin"


@pytest.fixture
def table(table):
    """One data file. Version 1 holds the ids 0 to 5, version 2 lacks 0, and version 3 also lacks 1."""
    table.create_in_spark(
        """(id INT) TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.enableChangeDataFeed' = 'true',
            'delta.checkpointInterval' = '5')""",
        "INSERT INTO t SELECT id FROM range(0, 6, 1, 1)",
        "DELETE FROM t WHERE id = 0",
        "DELETE FROM t WHERE id = 1",
    )
    assert len(table.files(VECTORS)) == 2
    return table


def test_counts_and_bounds_leave_out_deleted_rows(table):
    table.assert_reads("SELECT count(*) AS n, min(id) AS least, max(id) AS most FROM t", [(4, 2, 5)])


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("DELETE FROM t WHERE id IN (0, 2)", [3, 4, 5]),
        ("UPDATE t SET id = id + 10 WHERE id < 3", [3, 4, 5, 12]),
        ("MERGE INTO t USING (SELECT 0 AS id) AS s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *", [0, 2, 3, 4, 5]),
        ("OPTIMIZE t", [2, 3, 4, 5]),
        ("ALTER TABLE t ALTER COLUMN id TYPE BIGINT", [2, 3, 4, 5]),
        ("TRUNCATE TABLE t", []),
    ],
    ids=["delete", "update", "merge", "optimize", "widen", "truncate"],
)
def test_a_rewrite_brings_no_row_back(table, tarn, statement, expected):
    tarn(statement)
    table.assert_ids(expected)


def test_vacuum_keeps_the_vectors_of_retained_versions(table, spark, tarn):
    # The files are old, but the version that needs the second vector has only just been replaced.
    table.age(10)
    spark("DELETE FROM t WHERE id = 2")
    tarn("VACUUM t")
    table.assert_ids([2, 3, 4, 5], version=3)
    assert len(table.files(VECTORS)) == 2

    table.age(10)
    tarn("VACUUM t")
    table.assert_ids([3, 4, 5])
    assert len(table.files(VECTORS)) == 1


def test_vacuum_keeps_the_vector_of_a_file_that_tarn_has_just_removed(table, tarn):
    table.age(10)
    tarn("OPTIMIZE t", "INSERT INTO t VALUES (6)", "INSERT INTO t VALUES (7)", "VACUUM t")
    assert table.checkpoints()
    table.assert_ids([2, 3, 4, 5], version=3)


def test_restore_tells_a_file_with_one_vector_from_the_same_file_with_another(table, spark, tarn):
    for version, expected in [(2, [1, 2, 3, 4, 5]), (1, [0, 1, 2, 3, 4, 5]), (3, [2, 3, 4, 5])]:
        tarn(f"RESTORE TABLE t TO VERSION AS OF {version}")
        table.assert_ids(expected)
    changes = "SELECT id, sum(if(_change_type = 'insert', 1, -1)) AS net FROM table_changes('t', 4, 4) GROUP BY id"
    assert [row for row in spark(changes) if row[1]] == [(1, 1)]


def test_vacuum_keeps_a_restored_vector(table, tarn):
    tarn("RESTORE TABLE t TO VERSION AS OF 2")
    table.age(10)
    tarn("VACUUM t")
    table.assert_ids([1, 2, 3, 4, 5])


def test_restore_is_refused_once_a_vector_is_gone(table, tarn):
    table.age(10)
    tarn("VACUUM t")
    table.assert_refused("RESTORE TABLE t TO VERSION AS OF 2", "VACUUM")


def test_a_checkpoint_of_tarn_holds_the_vectors(table, tarn):
    tarn("INSERT INTO t VALUES (6)", "INSERT INTO t VALUES (7)")
    table.keep_only_last_checkpoint()
    table.assert_ids([2, 3, 4, 5, 6, 7])
