"""What a power cut would lose, worked out from a statement's calls: bytes and names that were never synced."""

import pytest
from scenarios import SCENARIOS
from victim import calls_of


class Disk:
    def __init__(self, folder):
        self.known = set(folder.resolve().rglob("*"))
        self.unsynced_bytes, self.unsynced_names = set(), set()

    def apply(self, call):
        if call.kind == "sync":
            self.unsynced_bytes.discard(call.path)
            self.unsynced_names = {path for path in self.unsynced_names if path.parent != call.path}
        if call.kind == "write":
            self.unsynced_bytes.add(call.path)
        if call.kind in ("write", "mkdir") and call.path not in self.known:
            self.known.add(call.path)
            self.unsynced_names.add(call.path)
        if call.kind in ("rename", "link"):
            self.known.add(call.target)
            self.unsynced_names.add(call.target)
            self.unsynced_bytes |= {call.target} if call.path in self.unsynced_bytes else set()
        if call.kind in ("rename", "remove"):
            self.unsynced_bytes.discard(call.path)
            self.unsynced_names.discard(call.path)

    def at_risk(self):
        """Locks and SQLite's shared memory mean nothing after a restart."""
        paths = self.unsynced_bytes | self.unsynced_names
        return {path for path in paths if path.name != "locks" and not path.name.endswith("-shm")}


def assert_synced(folder, statement, has_commit=True):
    disk, commits = Disk(folder), 0
    for call in calls_of(folder, statement):
        if call.is_after_answer:
            break
        # A commit may reach the disk at any moment, so all that it names must be there first.
        if call.kind == "link" and call.target.parent.name == "_delta_log":
            commits += 1
            assert call.path not in disk.unsynced_bytes
            assert disk.at_risk() <= {call.path}, call
        if call.kind == "write" and call.path.name == "catalog.db-wal":
            commits += 1
            assert disk.at_risk() <= {call.path}, call
        disk.apply(call)
    assert commits > 0 or not has_commit
    assert disk.at_risk() == set()
    return disk


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_statement_is_on_disk_before_it_returns(stage, tmp_path, name):
    folder = stage.copy(name, tmp_path / "work").resolve()
    disk = assert_synced(folder, SCENARIOS[name].statement, has_commit=SCENARIOS[name].commits_in is not None)
    # Otherwise files were written by calls that the library does not see.
    assert set((folder / "warehouse/tables").rglob("*")) <= disk.known


def test_so_is_the_first_statement_of_a_warehouse(tmp_path):
    assert_synced(tmp_path, "CREATE TABLE t AS SELECT 1 AS a")
