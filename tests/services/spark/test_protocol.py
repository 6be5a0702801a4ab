"""The features and checkpoints that Spark turns on, and damaged logs."""

import pytest
from shared_table import backdate, tblproperties
from tarn_shell import Failed

TWO_INSERTS = ["INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)"]
EVERY_OTHER = {"delta.checkpointInterval": "2"}


def create(table, properties):
    table.create_in_spark(f"(id INT) {tblproperties(properties)}", *TWO_INSERTS)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("length", [0, 50])
def test_a_commit_that_is_cut_short_is_an_error(table, version, length):
    create(table, {})
    commit = table.commit_file(version)
    commit.write_bytes(commit.read_bytes()[:length])
    backdate(table.files(), days=10)
    table.reopen()
    for statement in ["SELECT * FROM t", "INSERT INTO t VALUES (3)", "VACUUM t"]:
        table.assert_refused(statement, commit.name)


def test_vacuum_protocol_check(table, tarn):
    create(table, {"delta.feature.vacuumProtocolCheck": "supported", **EVERY_OTHER})
    tarn("INSERT INTO t VALUES (3)", "DELETE FROM t WHERE id = 1", "OPTIMIZE t", "VACUUM t")
    table.keep_only_last_checkpoint()
    table.assert_ids([2, 3])
    assert "vacuumProtocolCheck" in table.spark.rows("DESCRIBE DETAIL t")[0]["tableFeatures"]


def test_checkpoint_protection_stops_the_clean_up_of_the_log(table, spark, tarn):
    # Dropping a feature protects the checkpoints that spare readers the versions which still have it.
    create(table, {"delta.feature.vacuumProtocolCheck": "supported", **EVERY_OTHER})
    spark("ALTER TABLE t DROP FEATURE vacuumProtocolCheck")
    assert "checkpointProtection" in spark.rows("DESCRIBE DETAIL t")[0]["tableFeatures"]
    table.age(60)
    log = table.files("_delta_log/0*")
    tarn(*["INSERT INTO t VALUES (3)"] * 3)
    assert log <= table.files("_delta_log/0*")
    table.assert_ids([1, 2, 3, 3, 3])


@pytest.mark.parametrize("manifest", ["json", "parquet"])
def test_v2_checkpoints(table, spark, tarn, manifest):
    setting = "spark.databricks.delta.checkpointV2.topLevelFileFormat"
    definition = f"(id INT) {tblproperties({'delta.checkpointPolicy': 'v2', **EVERY_OTHER})}"
    table.create_in_spark(definition, f"SET {setting} = {manifest}", *TWO_INSERTS, f"RESET {setting}")
    assert table.files("_delta_log/_sidecars/*")
    table.keep_only_last_checkpoint()
    table.age(10)
    tarn("VACUUM t")
    assert tarn("SELECT id FROM t ORDER BY id") == [(1,), (2,)]

    tarn("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3)", "INSERT INTO t VALUES (4)")
    assert table.checkpoints()[-1] > 2
    table.keep_only_last_checkpoint()
    table.assert_ids([2, 3, 4])


def test_a_checkpoint_in_several_parts(table, tarn):
    setting = "spark.databricks.delta.checkpoint.partSize"
    definition = f"(id INT) {tblproperties(EVERY_OTHER)}"
    table.create_in_spark(definition, f"SET {setting} = 1", *TWO_INSERTS, f"RESET {setting}")
    assert len(table.files("_delta_log/*.checkpoint.*")) > 1
    table.keep_only_last_checkpoint()
    tarn("DELETE FROM t WHERE id = 1")
    table.assert_ids([2])


def test_a_checkpoint_with_statistics_only_as_a_struct(table, tarn):
    as_struct = {"delta.checkpoint.writeStatsAsJson": "false", "delta.checkpoint.writeStatsAsStruct": "true"}
    create(table, {**as_struct, **EVERY_OTHER})
    table.keep_only_last_checkpoint()
    tarn("UPDATE t SET id = 3 WHERE id = 1", "INSERT INTO t VALUES (4)")
    table.keep_only_last_checkpoint()
    table.assert_reads("SELECT id FROM t WHERE id < 4 ORDER BY id", [(2,), (3,)])


def test_a_checkpoint_of_tarn_keeps_the_progress_of_an_idempotent_writer(table, spark, tarn):
    prefix = "spark.databricks.delta.write"
    once = [f"SET {prefix}.txnAppId = loader", f"SET {prefix}.txnVersion = 7", "INSERT INTO t VALUES (1)"]
    once += [f"RESET {prefix}.txnAppId", f"RESET {prefix}.txnVersion"]
    table.create_in_spark(f"(id INT) {tblproperties(EVERY_OTHER)}", *once)
    tarn("INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)")
    table.keep_only_last_checkpoint()
    spark(*once)
    table.assert_ids([1, 2, 3])


@pytest.mark.parametrize(
    ("feature", "clause"),
    [
        ("rowTracking", tblproperties({"delta.enableRowTracking": "true"})),
        ("inCommitTimestamp", tblproperties({"delta.enableInCommitTimestamps": "true"})),
        ("clustering", "CLUSTER BY (id)"),
    ],
    ids=["rowTracking", "inCommitTimestamp", "clustering"],
)
def test_a_feature_that_tarn_cannot_keep_up_stops_only_writing(table, tarn, feature, clause):
    table.create_in_spark(f"(id INT) {clause}", "INSERT INTO t VALUES (1)")
    assert tarn("SELECT * FROM t") == [(1,)]
    writes = ["INSERT INTO t VALUES (2)", "DELETE FROM t", "VACUUM t", "ALTER TABLE t ADD COLUMN n INT"]
    for statement in [*writes, "RESTORE TABLE t TO VERSION AS OF 0", "CREATE OR REPLACE TABLE t AS SELECT 2 AS id"]:
        table.assert_refused(statement, feature)


def test_a_column_that_spark_widened_in_place_is_read_or_refused(table, spark, tarn):
    create(table, {})
    spark(f"ALTER TABLE t SET {tblproperties({'delta.enableTypeWidening': 'true'})}")
    spark("ALTER TABLE t ALTER COLUMN id TYPE BIGINT", "INSERT INTO t VALUES (5000000000)")
    try:
        assert tarn("SELECT id FROM t WHERE id > 1 ORDER BY id") == [(2,), (5000000000,)]
    except Failed as refusal:
        assert "typeWidening" in str(refusal)
