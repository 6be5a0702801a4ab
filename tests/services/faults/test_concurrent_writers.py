"""Several processes at once: freely, and with one of them paused at a chosen call."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import recomputation as model
from scenarios import DAY, OLD, SCENARIOS
from tarn_shell import Failed, Shell
from victim import Victim, wait_until

WRITERS = 3
ROUNDS = 4


def together(folder, *jobs):
    """Gives each job a process of its own, and lets them go at once."""
    line = threading.Barrier(len(jobs))

    def run(job):
        with Shell(folder) as sql:
            try:
                sql("SELECT 1")
            finally:
                line.wait()
            return job(sql)

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def insist(sql, statement):
    """Runs it again for as long as its error says to. Each loss is another's win, so that ends."""
    while True:
        try:
            return sql(statement)
        except Failed as error:
            assert "run it again" in str(error)


def committed_runs(sql):
    return [run for run in sql.column("run", "SHOW RUNS FOR m") if run is not None]


def test_a_new_warehouse_keeps_what_each_process_creates_and_one_wins_a_shared_name(sql):
    def creator(writer):
        def job(sql):
            sql(f"CREATE TABLE table_{writer} AS SELECT {writer} AS a")
            try:
                return sql(f"CREATE TABLE shared AS SELECT {writer} AS a") and writer
            except Failed as error:
                assert "already exists" in str(error)

        return job

    winners = [writer for writer in together(sql.folder, *map(creator, range(WRITERS))) if writer is not None]
    assert [sql(f"SELECT a FROM table_{writer}") for writer in range(WRITERS)] == [
        [(writer,)] for writer in range(WRITERS)
    ]
    assert [a for (a,) in sql("SELECT a FROM shared")] == winners
    assert len(list((sql.warehouse / "tables").iterdir())) == WRITERS + 1


def test_inserts_never_clash(sql):
    sql("CREATE TABLE t (writer INT, round INT) TBLPROPERTIES ('delta.checkpointInterval' = '3')")

    def inserter(writer):
        return lambda sql: sql(*(f"INSERT INTO t VALUES ({writer}, {round})" for round in range(10)))

    together(sql.folder, *map(inserter, range(WRITERS)))
    assert sorted(sql("SELECT * FROM t")) == [(writer, round) for writer in range(WRITERS) for round in range(10)]


def test_no_update_is_lost_and_no_key_is_merged_in_twice(sql):
    sql("CREATE TABLE counts (key INT, n INT)", "INSERT INTO counts VALUES (-1, 0)")

    def job(sql):
        for key in range(ROUNDS):
            insist(
                sql,
                f"""MERGE INTO counts USING (SELECT {key} AS key) AS s ON counts.key = s.key
                WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.key, 1)""",
            )
            insist(sql, "UPDATE counts SET n = n + 1 WHERE key = -1")
        insist(sql, "OPTIMIZE counts")

    together(sql.folder, *[job] * WRITERS)
    assert sorted(sql("SELECT * FROM counts")) == [(-1, WRITERS * ROUNDS), *((key, WRITERS) for key in range(ROUNDS))]


def test_refreshes_beside_a_writer_each_store_one_version_of_the_source(sql):
    events = model.Events(seed=2)
    sql(f"CREATE TABLE events {model.COLUMNS}", events.insert(20), model.FEATURES, model.materialize(DAY))
    versions, changes = [events.rows], []
    for change in [events.insert, events.update, events.merge, events.optimize, events.delete] * 2:
        changes.append(change())
        versions.append(events.rows)

    def refresher(sql):
        for _ in range(ROUNDS):
            sql(model.refresh(DAY))
            assert model.stored_offline(sql) in [model.offline(rows, DAY) for rows in versions]
            assert model.stored_online(sql) in [model.online(rows, DAY) for rows in versions]

    together(sql.folder, lambda sql: sql(*changes), refresher, refresher)
    sql(model.refresh(DAY + 1))
    assert committed_runs(sql) == list(range(2 * ROUNDS + 2, 0, -1))
    assert set(sql.column("mode", "SHOW RUNS FOR m")[:-1]) == {"incremental"}
    model.assert_current(sql, events.rows, DAY + 1)


MOMENTS = {
    "before_its_data": lambda call: call.kind == "write" and "tables" in call.path.parts,
    "before_its_log_entry": lambda call: call.kind == "link" and call.target.parent.name == "_delta_log",
    "after_its_log_entry": lambda call: call.kind == "sync" and call.path.name == "_delta_log",
}


@pytest.fixture
def paused(stage, tmp_path):
    """Starts a scenario's statement and holds it at a moment. Gives it, and a shell on its warehouse."""
    started = []

    def start(name, moment):
        folder, at = stage.copy(name, tmp_path / "work"), next(filter(MOMENTS[moment], stage.calls(name))).number
        started.extend([Victim(folder, SCENARIOS[name].statement, "pause", at), Shell(folder)])
        started[0].wait_for_pause()
        return started

    yield start
    for process in started:
        process.__exit__()


def test_an_update_goes_ahead_after_an_insert_and_leaves_its_rows_alone(paused):
    update, sql = paused("update", "before_its_log_entry")
    late = [model.Event(100 + place, who, 1, 1) for place, who in enumerate(model.PEOPLE)]
    sql(f"INSERT INTO events {model.values(late)}")
    assert update.resume()[0] == 0
    assert model.stored_events(sql) == SCENARIOS["update"].new.events + late


@pytest.mark.parametrize(
    ("loser", "winner"),
    [
        ("update", "delete"),
        ("merge", "insert"),
        ("overwrite", "insert"),
        ("optimize", "update"),
        ("delete", "optimize"),
    ],
)
def test_a_statement_that_read_what_another_changed_runs_again_after_it(stage, tmp_path, paused, loser, winner):
    victim, sql = paused(loser, "before_its_log_entry")
    sql(SCENARIOS[winner].statement)
    status, output = victim.resume()
    assert status == 0, output
    with Shell(stage.copy(loser, tmp_path / "serial")) as serial:
        serial(SCENARIOS[winner].statement, SCENARIOS[loser].statement)
        assert model.stored_events(sql) == model.stored_events(serial)


@pytest.mark.parametrize("moment", MOMENTS)
def test_an_insert_whose_table_is_replaced_meanwhile_comes_before_it_or_reaches_the_new_one(paused, moment):
    insert, sql = paused("insert", moment)
    sql(f"CREATE OR REPLACE TABLE events {model.COLUMNS}")
    status, output = insert.resume()
    assert status == 0, output
    inserted = SCENARIOS["insert"].new.events
    if moment == "after_its_log_entry":
        assert model.stored_events(sql, f"events VERSION AS OF {OLD.version + 1}") == inserted
        assert model.stored_events(sql) == []
    else:
        assert model.stored_events(sql) == inserted[len(OLD.events) :]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_refresh_waits_until_the_one_before_it_ends(paused, is_killed):
    first, sql = paused("refresh", "after_its_log_entry")
    with Victim(sql.folder, model.refresh(DAY + 2)) as second:
        wait_until(second.is_blocked)
        assert not any("tables" in call.path.parts for call in second.calls())
        assert model.stored_offline(sql) == model.offline(OLD.run[2], DAY)
        assert model.stored_online(sql) == model.online(OLD.run[2], DAY)
        if is_killed:
            first.process.kill()
        else:
            assert first.resume()[0] == 0
        assert second.finish()[0] == 0
    assert committed_runs(sql) == ([2, 1] if is_killed else [3, 2, 1])
    model.assert_current(sql, OLD.events, DAY + 2)


@pytest.mark.parametrize("name", ["refresh", "refresh_full"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_refresh_that_lost_its_lease_commits_nothing(paused, name, moment):
    stale, sql = paused(name, moment)
    shutil.rmtree(sql.warehouse / "locks")
    sql(SCENARIOS["update"].statement, model.refresh(DAY + 2))
    status, output = stale.resume()
    # It is fenced off, starts again, and finds its AS OF overtaken.
    assert status == 1 and "before the last run" in output
    assert committed_runs(sql) == [2, 1]
    model.assert_current(sql, SCENARIOS["update"].new.events, DAY + 2)
    sql(model.refresh(DAY + 3))
    model.assert_current(sql, SCENARIOS["update"].new.events, DAY + 3)
