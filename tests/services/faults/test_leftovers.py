"""The folders that killed statements leave are deleted, and no others."""

import shutil
import signal

import pytest
from races import TABLE_MOMENTS
from scenarios import SCENARIOS, assert_one_of, table_folders
from tarn_shell import Shell
from victim import Victim

CREATE = SCENARIOS["create_table"]
CREATING = ["before its data", "before its log entry", "after its log entry"]


@pytest.fixture
def sql(stage, tmp_path):
    """Its process starts with its first statement."""
    with Shell(stage.copy("create_table", tmp_path / "work")) as shell:
        yield shell


def kill(sql, statement, moment):
    with Victim(sql.folder, statement, "kill", 1, TABLE_MOMENTS[moment]) as victim:
        assert victim.finish()[0] == -signal.SIGKILL


@pytest.mark.parametrize("moment", CREATING)
def test_the_next_process_deletes_the_folder_of_a_killed_create(sql, moment):
    before = table_folders(sql.warehouse)
    kill(sql, CREATE.statement, moment)
    assert table_folders(sql.warehouse) > before
    sql("SELECT 1")
    assert table_folders(sql.warehouse) == before


@pytest.mark.parametrize(
    "statements",
    [
        ["DROP TABLE doomed.t PURGE"],
        ["DROP TABLE doomed.t", "DROP TABLE doomed.t PURGE"],
        ["DROP SCHEMA doomed CASCADE PURGE"],
    ],
    ids=["table", "dropped_table", "schema"],
)
def test_the_next_process_finishes_a_killed_purge(sql, statements):
    before = table_folders(sql.warehouse)
    sql("CREATE SCHEMA doomed", "CREATE TABLE doomed.t AS SELECT 1 AS a", *statements[:-1])
    sql.close()
    kill(sql, statements[-1], "before it deletes")
    assert table_folders(sql.warehouse) > before
    assert sql("SELECT * FROM information_schema.dropped_tables") == []
    assert table_folders(sql.warehouse) == before


@pytest.mark.parametrize("moment", CREATING)
def test_the_folder_of_a_create_that_is_still_running_stays(sql, moment):
    with Victim(sql.folder, CREATE.statement, "pause", 1, TABLE_MOMENTS[moment]) as creator:
        creator.wait_for_pause()
        files = set((sql.warehouse / "tables").rglob("*"))
        sql("SELECT 1", "CREATE TABLE other AS SELECT 1 AS a", "DROP TABLE other PURGE")
        assert set((sql.warehouse / "tables").rglob("*")) == files
        status, output = creator.resume()
    assert status == 0, output
    assert_one_of(sql, [CREATE.new])


def test_folders_that_the_catalog_did_not_record_stay(sql, tmp_path):
    # One is a table of another warehouse, which looks just like a leftover.
    with Shell(tmp_path) as neighbour:
        neighbour("CREATE TABLE t AS SELECT 1 AS a")
    [theirs] = table_folders(neighbour.warehouse)
    shutil.copytree(theirs, sql.warehouse / "tables" / theirs.name)
    (sql.warehouse / "tables/notes").mkdir()
    (sql.warehouse / "tables/notes/read-me.txt").write_text("mine")
    files = set((sql.warehouse / "tables").rglob("*"))

    kill(sql, CREATE.statement, "before its log entry")
    sql("SELECT 1", "CREATE TABLE other AS SELECT 1 AS a", "DROP TABLE other PURGE")
    assert set((sql.warehouse / "tables").rglob("*")) == files


def test_a_schema_with_a_location_is_cleaned_too(sql):
    lake = sql.folder / "lake"
    (lake / "theirs").mkdir(parents=True)
    sql(f"CREATE SCHEMA lake LOCATION '{lake}'")
    sql.close()
    kill(sql, "CREATE TABLE lake.t AS SELECT 1 AS a", "before its log entry")
    assert len(list(lake.iterdir())) == 2
    sql("SELECT 1")
    assert list(lake.iterdir()) == [lake / "theirs"]


# A set gets its own name once it is complete, and the run commits after that.
STORING = "rename\t*/online/*.new\t*"


def owners(sql):
    return {file.name.split(".")[0] for file in (sql.warehouse / "online").iterdir()}


@pytest.mark.parametrize(("fault", "kept"), [("kill", 0), ("pause", 1)])
def test_the_next_materialization_deletes_the_online_values_of_a_killed_first_run(sql, fault, kept):
    source = "(SELECT 1 AS k, DATE '2024-01-01' AS ts, 7 AS x) ENTITY (k) TIMESERIES ts"
    sql(f"CREATE FEATURES (LATEST(x) AS a, LATEST(x) AS b) FROM {source}")
    before = owners(sql)
    with Victim(sql.folder, "MATERIALIZE FEATURES (a) INTO victim ONLINE", fault, 1, STORING) as victim:
        victim.wait_for_pause() if fault == "pause" else victim.finish()
        victims = owners(sql) - before
        assert len(victims) == 1
        sql("MATERIALIZE FEATURES (b) INTO other ONLINE")
        assert owners(sql) > before
        assert len(owners(sql) & victims) == kept


def test_the_next_materialization_deletes_the_online_values_of_a_killed_drop(sql):
    source = "(SELECT 1 AS k, DATE '2024-01-01' AS ts, 7 AS x) ENTITY (k) TIMESERIES ts"
    sql(f"CREATE FEATURES (LATEST(x) AS a, LATEST(x) AS b) FROM {source}")
    before = owners(sql)
    sql("MATERIALIZE FEATURES (a) INTO doomed ONLINE")
    [doomed] = owners(sql) - before
    with Victim(sql.folder, "DROP MATERIALIZATION doomed", "kill", 1, "remove\t*/online/*.db\t") as victim:
        assert victim.finish()[0] == -signal.SIGKILL
    assert doomed in owners(sql)
    sql("MATERIALIZE FEATURES (b) INTO other ONLINE")
    assert doomed not in owners(sql)
