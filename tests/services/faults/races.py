"""Two statements on one table: the first is paused at a critical moment while the second runs.

What they leave is compared with what the same statements leave when they run one after the other.
"""

import itertools
import shutil
import signal
import tempfile
import threading
from collections import Counter, defaultdict
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from scenarios import table_folders
from tarn_shell import Failed, Shell
from victim import Victim, calls_of

# With no retention, VACUUM deletes the file that RESTORE needs. The two INSERTs leave OPTIMIZE something to merge.
SETUP = (
    """CREATE TABLE t (id BIGINT, ts TIMESTAMP, amount BIGINT, note STRING, small INT, junk INT)
        TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 hours')""",
    "INSERT INTO t VALUES (1, '2024-01-01', 10, 'a', 1, 1), (2, '2024-01-02', 20, 'b', 2, 2), (9, NULL, 0, '', 0, 0)",
    "DELETE FROM t WHERE id = 9",
    "INSERT INTO t VALUES (3, '2024-01-03', 30, 'c', 3, 3), (4, '2024-01-04', 40, 'd', 4, 4)",
    "CREATE VIEW amounts AS SELECT id, ts, amount FROM t",
    "CREATE FEATURE last_amount AS LATEST(amount) FROM t ENTITY (id) TIMESERIES ts",
)
LABELS = "SELECT value AS id, TIMESTAMP '2025-01-01 00:00:00' AS ts FROM range(8)"
REPLACE = "CREATE OR REPLACE TABLE t AS"

# Each leaves a trace in the rows that depends on what ran before it.
STATEMENTS = {
    "insert": "INSERT INTO t (id, ts, amount, note) VALUES (5, '2024-01-05', 50, 'e')",
    "overwrite": "INSERT OVERWRITE t SELECT * REPLACE (amount * 3 AS amount) FROM t",
    "update": "UPDATE t SET amount = amount + 1 WHERE id % 2 = 1",
    "delete": "DELETE FROM t WHERE id = 1",
    "merge": """MERGE INTO t USING (VALUES (1), (5)) AS s(id) ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET amount = amount + 100
        WHEN NOT MATCHED THEN INSERT (id, ts, amount) VALUES (s.id, '2024-01-06', 7)""",
    "truncate": "TRUNCATE t",
    "optimize": "OPTIMIZE t",
    "vacuum": "VACUUM t",
    "set_properties": "ALTER TABLE t SET TBLPROPERTIES ('team' = 'risk')",
    "replace": f"{REPLACE} SELECT * REPLACE (amount * 2 AS amount) FROM t",
    "add_column": "ALTER TABLE t ADD COLUMN extra STRING",
    "rename_column": "ALTER TABLE t RENAME COLUMN note TO remark",
    "drop_column": "ALTER TABLE t DROP COLUMN junk",
    "widen_column": "ALTER TABLE t ALTER COLUMN small TYPE BIGINT",
    "rename_table": "ALTER TABLE t RENAME TO renamed",
    "restore": "RESTORE TABLE t TO VERSION AS OF 1",
    "drop": "DROP TABLE t CASCADE",
    "purge": "DROP TABLE t CASCADE PURGE",
    "replace_blindly": f"{REPLACE} SELECT 6 AS id, TIMESTAMP '2024-01-06 00:00:00' AS ts, 60 AS amount",
    "replace_through_view": f"{REPLACE} SELECT id, ts, amount * 5 AS amount FROM amounts",
    "replace_through_feature": f"""{REPLACE} SELECT id, TIMESTAMP '2024-01-01 00:00:00' AS ts, last_amount * 7 AS amount
        FROM training_set(TABLE({LABELS}), array('last_amount')) WHERE last_amount IS NOT NULL""",
    "replace_through_function": f"""{REPLACE} SELECT id, ts, amount * 11 AS amount
        FROM k_means(TABLE(t), columns => array('amount'), k => 1)""",
    "create_view": "CREATE VIEW notes AS SELECT id, note, junk FROM t",
    "create_feature": "CREATE FEATURE last_junk AS LATEST(junk) FROM t WHERE note <> '' ENTITY (id) TIMESERIES ts",
    "undrop": "UNDROP TABLE t",
    "create": "CREATE TABLE t AS SELECT 7 AS id",
}


class Moment(NamedTuple):
    """Just before the call with this number, among those that match the pattern."""

    name: str
    among: str
    number: int


TABLE_MOMENTS = {
    "before its data": "rename\t*\t*/tables/*.parquet",
    "before its log entry": "link\t*\t*/_delta_log/*.json",
    "after its log entry": "sync\t*/_delta_log\t",
    "before it deletes": "remove\t*/tables/*.parquet\t",
}
BEGIN, CATALOG_SYNC = "begin\t*/catalog.db-shm\t", "sync\t*/catalog.db-wal\t"


def moments_of(calls):
    """The critical moments of a statement that makes these calls, in their order."""
    moments, seen, transaction, commits = {}, Counter(), None, 0
    for call in itertools.takewhile(lambda call: not call.is_after_answer, calls):
        for name, among in TABLE_MOMENTS.items():
            if fnmatchcase(call.line, among):
                moments.setdefault(name, Moment(name, among, 1))
        if fnmatchcase(call.line, BEGIN):
            seen[BEGIN] += 1
            transaction = seen[BEGIN]
        if fnmatchcase(call.line, CATALOG_SYNC):
            seen[CATALOG_SYNC] += 1
            # SQLite also takes its write lock to open the file, so a transaction counts only once it syncs.
            if transaction is not None:
                commits += 1
                before = f"before catalog commit {commits}"
                moments[before] = Moment(before, BEGIN, transaction)
                transaction = None
            # Its last sync, by when the commit is written but the lock still held.
            inside = f"inside catalog commit {commits}"
            moments[inside] = Moment(inside, CATALOG_SYNC, seen[CATALOG_SYNC])
    return list(moments.values())


def table_state(sql, name):
    [detail] = sql.answer(f"DESCRIBE DETAIL {name}")
    columns = [(column, kind) for column, kind, *_ in sql(f"DESCRIBE {name}")]
    return columns, sql.bag(f"SELECT * FROM {name}"), detail["version"], detail["properties"]


def observe(sql):
    """All that a user can see. Reading a broken table or dependant raises. Dropped tables are brought back."""
    tables = sql("SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'default'")
    state = {"folders": len(table_folders(sql.warehouse))}
    for name, kind in tables:
        state[name] = sql.bag(f"SELECT * FROM {name}") if kind == "VIEW" else table_state(sql, name)
    for name in sql.column("name", "SHOW FEATURES"):
        # Rows of one key and time have no order, so the feature is only planned: its source's rows are known.
        state[name] = sql(f"DESCRIBE SELECT * FROM compute_features(array('{name}'))")

    dropped = sorted(sql.answer("SHOW TABLES DROPPED"), key=lambda table: table["id"])
    for place, table in enumerate(dropped):
        sql(f"ALTER TABLE IF EXISTS {table['name']} RENAME TO moved_{place}", f"UNDROP TABLE WITH ID {table['id']}")
        state[f"dropped table {place}"] = table["name"], table_state(sql, table["name"])
    return state


class Ending(Enum):
    ACKNOWLEDGED = "acknowledged"
    FAILED = "failed"
    KILLED = "killed"


def ending_of(victim):
    """How it ended, and what it printed."""
    status, output = victim.finish()
    assert status in (0, 1, -signal.SIGKILL) and "panicked" not in output, output
    if output.startswith("error: "):
        return Ending.FAILED, output
    return Ending.ACKNOWLEDGED if status == 0 or output else Ending.KILLED, output


class Race(NamedTuple):
    first: str
    pause: Moment
    second: str
    is_first_killed: bool = False
    second_killed_at: Moment | None = None

    def __str__(self):
        fate = " and then killed" if self.is_first_killed else ""
        other_fate = f", killed {self.second_killed_at.name}" if self.second_killed_at else ""
        return f"{self.first} paused {self.pause.name}{fate}, beside {self.second}{other_fate}"


class Arena:
    """Runs races on copies of one warehouse."""

    def __init__(self, folder, setup):
        self.folder, self.start = folder, folder / "start"
        self.start.mkdir()
        with Shell(self.start) as sql:
            sql(*setup)
        self.known_moments, self.known_states = {}, {}
        self.locks = defaultdict(threading.Lock)

    def copy(self):
        return shutil.copytree(self.start, Path(tempfile.mkdtemp(dir=self.folder), "work"))

    def moments(self, name):
        if name not in self.known_moments:
            self.known_moments[name] = moments_of(calls_of(self.copy(), STATEMENTS[name]))
        return self.known_moments[name]

    def decisive_moment(self, name):
        """When it has read and written all that it needs, and has changed nothing that others can see."""
        by_name = {moment.name: moment for moment in self.moments(name)}
        names = ["before its log entry", "before catalog commit 1", "before it deletes"]
        return next(by_name[name] for name in names if name in by_name)

    def serial_state(self, names):
        """What these statements leave when they run in this order, or None if one of them fails."""
        with self.locks[names]:
            if names not in self.known_states:
                self.known_states[names] = self.run_serially(names)
        return self.known_states[names]

    def run_serially(self, names):
        folder = self.copy()
        # On one thread, as in a race: how many files a statement writes decides whether OPTIMIZE commits.
        with Shell(folder, options=["--threads", "1"]) as sql:
            try:
                for name in names:
                    sql(STATEMENTS[name])
            except Failed:
                state = None
            else:
                state = observe(sql)
        shutil.rmtree(folder.parent)
        return state

    def check(self, race):
        folder, endings = self.copy(), None
        try:
            endings = run_race(folder, race)
            with Shell(folder) as sql:
                self.assert_serial(race, endings, observe(sql))
                if any(ending == Ending.KILLED for ending, _ in endings):
                    assert_not_locked(sql)
        except Exception as error:
            error.add_note(f"{race}, in {folder}: {endings}")
            raise
        shutil.rmtree(folder.parent)

    def assert_serial(self, race, endings, found):
        names = (race.first, race.second)
        for name, other, (ending, output) in zip(names, reversed(names), endings, strict=True):
            if ending == Ending.FAILED and "run it again" not in output:
                assert self.serial_state((other, name)) is None, f"{name} failed, but it can run after {other}"
        assert any(ending != Ending.FAILED for ending, _ in endings), "both failed"

        # A statement that was killed may or may not have happened.
        happened = {Ending.ACKNOWLEDGED: [True], Ending.FAILED: [False], Ending.KILLED: [False, True]}
        orders = []
        for choice in itertools.product(*(happened[ending] for ending, _ in endings)):
            chosen = tuple(itertools.compress(names, choice))
            orders += [chosen[::-1], chosen]
        is_serial = any(found == self.serial_state(order) for order in orders)
        assert is_serial, f"found {found}\nexpected one of { ({order: self.serial_state(order) for order in orders}) }"


def run_race(folder, race):
    """How the first and the second statement ended."""
    kill = race.second_killed_at
    with Victim(folder, STATEMENTS[race.first], "pause", race.pause.number, race.pause.among) as first:
        first.wait_for_pause()
        fault = ("kill", kill.number, kill.among) if kill else ()
        with Victim(folder, STATEMENTS[race.second], *fault) as second:
            second.wait_until_ended_or_blocked()
            first.process.send_signal(signal.SIGKILL if race.is_first_killed else signal.SIGCONT)
            return [ending_of(first), ending_of(second)]


def assert_not_locked(sql):
    """Nothing that a killed statement left stands in the way of the next."""
    for name in {"t", "renamed"} & set(sql.column("name", "SHOW TABLES")):
        sql(f"ALTER TABLE {name} ADD COLUMN afterwards INT", f"INSERT INTO {name} (id) VALUES (99)")
