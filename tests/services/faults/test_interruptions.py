"""Kills, I/O errors and a full disk, at seeded calls of each kind of statement."""

import itertools
import random
import shutil
import signal

import pytest
from scenarios import SCENARIOS, assert_one_of
from tarn_shell import Shell
from victim import SCALE, SEED, Victim, calls_of, in_parallel

KILLS = 180 * SCALE
FAILURES = 64 * SCALE


def candidates(stage, name, faults):
    """The faults that can strike a statement, in a seeded order. What it does after its answer comes last."""
    # SQLite's shared memory is built again by whoever opens the file next.
    calls = [call for call in stage.calls(name) if not call.path.name.endswith("-shm")]
    points = [(fault, call) for call in calls for fault in faults if fault != "tear" or call.kind == "write"]
    pick = random.Random(f"{SEED} {name}")
    points.sort(key=lambda point: pick.random() * (4 if point[1].is_after_answer else 1))
    return [(name, fault, call.number) for fault, call in points]


def dealt(stage, count, faults):
    """Each statement gets a point in turn while it has any left, and the long ones that write both stores get two."""
    hands = {name: iter(candidates(stage, name, faults)) for name in SCENARIOS}
    turns = [*hands.values(), hands["materialize"], hands["refresh"], hands["refresh_full"]]
    return list(itertools.islice(filter(None, itertools.chain(*itertools.zip_longest(*turns))), count))


def final_sync(stage, name):
    """The sync after which the statement's commit is on disk. If it fails, nobody can know whether it is."""
    number, written = None, set()
    for call in stage.calls(name):
        # Files that were there before are deleted after the commit, and later syncs only record that they are gone.
        is_cleaning_up = call.kind == "remove" and "tables" in call.path.parts and call.path not in written
        if call.is_after_answer or is_cleaning_up:
            break
        if call.kind == "write":
            written.add(call.path)
        if call.kind == "sync" and call.path.name == SCENARIOS[name].commits_in:
            number = call.number
    return number


def strike(stage, folder, name, fault, at):
    scenario, folder = SCENARIOS[name], stage.copy(name, folder / f"{fault}-{at}")
    with Victim(folder, scenario.statement, fault, at) as victim:
        status, output = victim.finish()
    try:
        assert len(victim.calls()) >= at, "the fault did not strike"
        if fault in ("kill", "tear"):
            assert status == -signal.SIGKILL
            states = [scenario.new] if victim.has("answer") else [scenario.old, scenario.new]
        elif status == 0:
            states = [scenario.new]
        else:
            assert status == 1 and output.startswith("error: ") and "panicked" not in output
            # A full disk lets files be removed, and fails the call after that.
            failed = next(call for call in victim.calls()[at - 1 :] if fault != "full" or call.kind != "remove")
            is_unsure = "may have been made" in output or failed.number == final_sync(stage, name)
            states = [scenario.old, scenario.new] if is_unsure else [scenario.old]
        with Shell(folder) as sql:
            # A folder that could not be deleted is tried again only much later.
            assert_one_of(sql, states, is_tidy=fault in ("kill", "tear"))
    except Exception as error:
        error.add_note(f"{fault} at {victim.calls()[:at][-1]} in {folder}; it printed: {output}")
        raise
    shutil.rmtree(folder)


def strike_all(stage, folder, name, points):
    in_parallel(lambda point: strike(stage, folder, *point), [point for point in points if point[0] == name])


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_kill_leaves_the_old_state_or_the_new(stage, tmp_path, name):
    strike_all(stage, tmp_path, name, dealt(stage, KILLS, ["kill", "tear"]))


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_statement_that_the_disk_fails_changes_nothing(stage, tmp_path, name):
    strike_all(stage, tmp_path, name, dealt(stage, FAILURES, ["error", "full"]))


@pytest.mark.parametrize("name", [name for name, scenario in SCENARIOS.items() if scenario.commits_in])
def test_a_failure_of_the_final_sync_is_reported_and_the_statement_is_not_run_again(stage, tmp_path, name):
    scenario, folder = SCENARIOS[name], stage.copy(name, tmp_path / "work")
    with Victim(folder, scenario.statement, "error", final_sync(stage, name)) as victim:
        status, output = victim.finish()
    assert status == 1, output
    with Shell(folder) as sql:
        assert_one_of(sql, [scenario.old, scenario.new], is_tidy=False)


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_warehouse_whose_first_statement_was_cut_short_opens(tmp_path, fault):
    (tmp_path / "traced").mkdir()
    calls = calls_of(tmp_path / "traced", "CREATE TABLE t AS SELECT 1 AS a")
    for call in [call for call in calls if call.kind not in ("write", "begin") and not call.is_after_answer]:
        folder = tmp_path / f"at-{call.number}"
        folder.mkdir()
        with Victim(folder, "CREATE TABLE t AS SELECT 1 AS a", fault, call.number) as victim:
            assert victim.finish()[0] in ([-signal.SIGKILL] if fault == "kill" else [0, 1]), call
        with Shell(folder) as sql:
            assert sql("CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS a", "SELECT * FROM t") == [(1,)], call
