"""Tarn deletes no file and no commit that Spark would keep, and none on a setting that it does not understand."""

import pytest
from shared_table import backdate, tblproperties

FILES = "delta.deletedFileRetentionDuration"
LOG = "delta.logRetentionDuration"
CLEANUP = "delta.enableExpiredLogCleanup"

THIRTY_DAYS = ["30 days", "INTERVAL 30 DAYS", "720 hours", "4 weeks 2 days", "interval 1 day 696 hours", " 30  Day "]
NOT_DURATIONS = ["a fortnight", "1 month", "30", "-30 days", ""]

CHANGES = [
    "DELETE FROM t",
    "UPDATE t SET id = 0",
    "TRUNCATE TABLE t",
    "INSERT OVERWRITE t VALUES (0)",
    "MERGE INTO t USING (SELECT 2 AS id) AS s ON t.id = s.id WHEN MATCHED THEN DELETE",
    "CREATE OR REPLACE TABLE t AS SELECT 0 AS id",
    "RESTORE TABLE t TO VERSION AS OF 1",
]


@pytest.fixture
def table(table):
    """Version 1 holds the id 1, and version 2 replaces it with 2. The next checkpoint is due at version 4."""
    definition = "(id INT) TBLPROPERTIES ('delta.checkpointInterval' = '4')"
    table.create_in_spark(definition, "INSERT INTO t VALUES (1)", "INSERT OVERWRITE t VALUES (2)")
    # So only the log can keep a file: VACUUM spares one that is young, whether or not a commit names it.
    backdate(table.data_files(), days=1000)
    return table


def set_in_spark(table, key, value):
    table.spark(f"ALTER TABLE t SET {tblproperties({key: value})}")


def insert_until_checkpoint(table):
    before = table.checkpoints()
    for _ in range(5):
        table.tarn("INSERT INTO t VALUES (3)")
        if table.checkpoints()[-1:] != before[-1:]:
            return
    pytest.fail("Tarn wrote no checkpoint")


def expire_log(table, days):
    """Makes a checkpoint and the commits around it old, and then gives Tarn the occasion to clean up."""
    insert_until_checkpoint(table)
    table.tarn("INSERT INTO t VALUES (3)")
    table.age(days)
    insert_until_checkpoint(table)


@pytest.mark.parametrize("duration", THIRTY_DAYS)
def test_vacuum_keeps_files_for_as_long_as_spark_was_told(table, tarn, duration):
    set_in_spark(table, FILES, duration)
    table.age(29)
    tarn("VACUUM t")
    assert tarn("SELECT id FROM t VERSION AS OF 1") == [(1,)]
    table.assert_refused("VACUUM t RETAIN 8 DAYS", "720 hours")
    table.age(2)
    tarn("VACUUM t")
    assert len(table.data_files()) == 1


@pytest.mark.parametrize("cleaner", ["tarn", "spark"])
def test_a_checkpoint_of_tarn_remembers_removed_files_for_as_long(table, cleaner):
    set_in_spark(table, FILES, "4 weeks 2 days")
    table.age(29)
    files = table.data_files()
    insert_until_checkpoint(table)
    table.keep_only_last_checkpoint()
    getattr(table, cleaner)("VACUUM t")
    assert files <= table.data_files()


@pytest.mark.parametrize(
    ("key", "value"), [(LOG, "365 days"), (LOG, "INTERVAL 1 WEEK 358 DAYS"), (CLEANUP, "False"), (CLEANUP, "FALSE")]
)
def test_the_log_is_kept_for_as_long_as_spark_was_told(table, key, value):
    set_in_spark(table, key, value)
    expire_log(table, days=360)
    assert table.commits()[0] == 0


def test_spark_reads_a_table_whose_log_tarn_has_cleaned(table, spark, tarn):
    set_in_spark(table, LOG, "2 Days")
    expire_log(table, days=4)
    assert table.commits()[0] > 0
    assert spark.history() == tarn.history()
    table.assert_reads(f"SELECT DISTINCT id FROM t VERSION AS OF {table.commits()[0]} ORDER BY id", [(2,), (3,)])


def test_spark_understands_a_duration_that_tarn_set(table, spark, tarn):
    tarn(f"ALTER TABLE t SET {tblproperties({FILES: '4 Weeks 2 Days'})}")
    assert "720 hours" in spark.error("VACUUM t RETAIN 719 HOURS")


@pytest.mark.parametrize("duration", NOT_DURATIONS)
def test_a_file_retention_that_is_not_understood_stops_vacuum(table, tarn, duration):
    table.force_property(FILES, duration)
    table.age(400)
    table.assert_refused("VACUUM t", FILES)
    table.assert_refused("VACUUM t RETAIN 300 DAYS", FILES)
    assert tarn("SELECT id FROM t") == [(2,)]


def test_a_retention_that_is_not_understood_loses_no_removed_file_in_a_checkpoint(table, tarn):
    table.force_property(FILES, "a fortnight")
    table.age(10)
    files = table.data_files()
    tarn(*["INSERT INTO t VALUES (3)"] * 4, f"ALTER TABLE t SET {tblproperties({FILES: '14 days'})}", "VACUUM t")
    assert files <= table.data_files()


@pytest.mark.parametrize(("key", "value"), [(LOG, "1 year"), (LOG, "for ever"), (CLEANUP, "no")])
def test_a_log_setting_that_is_not_understood_stops_the_clean_up(table, tarn, key, value):
    table.force_property(key, value)
    tarn(*["INSERT INTO t VALUES (3)"] * 4)
    table.age(400)
    tarn(*["INSERT INTO t VALUES (3)"] * 4)
    assert table.commits()[0] == 0


@pytest.mark.parametrize("value", ["True", "TRUE"])
def test_append_only_in_any_letter_case(table, tarn, value):
    set_in_spark(table, "delta.appendOnly", value)
    for statement in CHANGES:
        table.assert_refused(statement, "append")
    tarn("INSERT INTO t VALUES (3)", "OPTIMIZE t")
    table.assert_ids([2, 3])


def test_an_append_only_setting_that_is_not_understood_stops_changes(table):
    table.force_property("delta.appendOnly", "yes")
    for statement in CHANGES:
        table.assert_refused(statement, "append")
