"""A Delta feature is honoured, or else refused by its name with the table left as it was."""

import json

import peer
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from tarn_shell import literal

ROWS = pa.table({"a": [1, 2], "b": [2, 4]})
INSERT, UPDATE, DELETE = "INSERT INTO t VALUES (3, 6)", "UPDATE t SET a = -1", "DELETE FROM t WHERE a = 1"
MERGE = "MERGE INTO t USING (SELECT -1 AS a, 0 AS b) AS s ON t.a = s.a WHEN NOT MATCHED THEN INSERT *"


def assert_refused(sql, location, statements, name):
    log = sorted((location / "_delta_log").iterdir())
    for statement in statements:
        assert name.lower() in sql.error(statement).lower(), statement
    assert sorted((location / "_delta_log").iterdir()) == log


def require(location, readers, writers):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers}
    peer.commit(location, {"protocol": protocol})


def annotate(location, writer_version, notes):
    """Gives the column `b` this metadata."""
    actions = map(json.loads, peer.log_entry(location, 0).read_text().splitlines())
    metadata = next(action["metaData"] for action in actions if "metaData" in action)
    schema = json.loads(metadata["schemaString"])
    schema["fields"][1]["metadata"] = notes
    protocol = {"minReaderVersion": 1, "minWriterVersion": writer_version}
    peer.commit(location, {"protocol": protocol}, {"metaData": {**metadata, "schemaString": json.dumps(schema)}})


def test_an_unknown_feature_of_readers_stops_reading(sql):
    location = peer.external(sql, "t", ROWS)
    require(location, ["futureFeature"], ["futureFeature"])
    statements = ["SELECT * FROM t", f"SELECT * FROM {literal(location)}", INSERT, DELETE]
    assert_refused(sql, location, statements, "futureFeature")


@pytest.mark.parametrize("feature", ["futureFeature", "rowTracking", "identityColumns", "icebergCompatV2"])
def test_a_feature_of_writers_stops_only_writing(sql, feature):
    location = peer.external(sql, "t", ROWS)
    require(location, [], [feature, "domainMetadata"] if feature == "rowTracking" else [feature])
    assert sql("SELECT * FROM t ORDER BY a") == [(1, 2), (2, 4)]
    others = ["TRUNCATE t", "OPTIMIZE t", "VACUUM t", "ALTER TABLE t SET TBLPROPERTIES ('team' = 'risk')"]
    assert_refused(sql, location, [INSERT, UPDATE, DELETE, MERGE, *others], feature)


def test_an_append_only_table_takes_only_new_rows(sql):
    location = peer.external(sql, "t", ROWS, configuration={"delta.appendOnly": "true"})
    replacements = ["INSERT OVERWRITE t VALUES (0, 0)", "CREATE OR REPLACE TABLE t AS SELECT 0 AS a"]
    assert_refused(sql, location, [UPDATE, DELETE, "TRUNCATE t", *replacements], "append")
    sql(INSERT, "OPTIMIZE t")
    assert peer.read(location).keys() == {(1, 2), (2, 4), (3, 6)}


RULES = {
    "checkConstraints": lambda location: DeltaTable(location).alter.add_constraint({"doubled": "b = a * 2"}),
    "generatedColumns": lambda location: annotate(location, 4, {"delta.generationExpression": "a * 2"}),
    "invariants": lambda location: annotate(location, 2, {"delta.invariants": '{"expression":{"expression":"b < 7"}}'}),
}
RULES_SAY = {"checkConstraints": "a * 2", "generatedColumns": "a * 2", "invariants": "b < 7"}


@pytest.mark.parametrize("feature", RULES)
def test_a_rule_about_values_is_checked_by_every_write(sql, feature):
    location = peer.external(sql, "t", ROWS)
    RULES[feature](location)
    merge = "MERGE INTO t USING (SELECT {} AS a, {} AS b) AS s ON t.a = s.a WHEN NOT MATCHED THEN INSERT *"
    log = sorted((location / "_delta_log").iterdir())
    for statement in ["INSERT INTO t VALUES (3, 7)", "UPDATE t SET b = 7", merge.format(3, 7)]:
        assert RULES_SAY[feature] in sql.error(statement), statement
    assert sorted((location / "_delta_log").iterdir()) == log

    sql(INSERT, DELETE, "UPDATE t SET a = 0, b = 0 WHERE a = 2", merge.format(-1, -2))
    assert peer.read(location).keys() == {(0, 0), (3, 6), (-1, -2)}


def test_a_generated_column_is_computed_where_it_is_left_out(sql):
    location = peer.external(sql, "t", ROWS)
    RULES["generatedColumns"](location)
    sql("INSERT INTO t (a) VALUES (3)", "UPDATE t SET a = 5 WHERE a = 1")
    assert peer.read(location).keys() == {(5, 10), (2, 4), (3, 6)}


def test_mapped_columns_are_read_and_written(sql):
    location = peer.external(sql, "t", ROWS, configuration={"delta.columnMapping.mode": "name"})
    assert sql("SELECT b FROM t WHERE a = 2") == [(4,)]
    sql(INSERT, DELETE, MERGE, "UPDATE t SET b = 5 WHERE a = 2", "OPTIMIZE t")
    assert peer.query(location, "SELECT * FROM t ORDER BY a") == [(-1, 0), (2, 5), (3, 6)]


def test_a_table_that_allows_deletion_vectors_can_be_changed(sql):
    location = peer.external(sql, "t", ROWS, configuration={"delta.enableDeletionVectors": "true"})
    sql(INSERT, DELETE, "UPDATE t SET b = 0 WHERE a = 2")
    assert peer.query(location, "SELECT * FROM t ORDER BY a") == [(2, 0), (3, 6)]


@pytest.mark.parametrize("key", ["delta.enableDeletionVectors", "delta.columnMapping.mode", "delta.constraints.c"])
def test_tarn_does_not_turn_on_what_it_cannot_honour(sql, key):
    location = peer.external(sql, "t", ROWS)
    clause = f"TBLPROPERTIES ('{key}' = 'true')"
    assert_refused(sql, location, [f"ALTER TABLE t SET {clause}", f"CREATE TABLE u (a INT) {clause}"], key)
