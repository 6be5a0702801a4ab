"""The statements that get interrupted, each with the state that it leads to. All start from one warehouse."""

import copy
import shutil
from dataclasses import dataclass, field, replace

import recomputation as model
from tarn_shell import Shell
from victim import calls_of

DAY = 5


@dataclass(frozen=True)
class Table:
    columns: dict
    """Each one's type, by name."""
    rows: list


@dataclass(frozen=True)
class State:
    events: list
    version: int
    """Of the table of events. OPTIMIZE changes nothing else."""
    others: dict
    """The other tables, by name."""
    features: frozenset
    run: tuple | None
    """The number and the day of the last run of `m`, and the events that it saw."""
    name: str = "events"
    columns: tuple = ("id", "who", "ts", "amount")
    team: str | None = None
    """A property of the table of events."""
    dropped: dict = field(default_factory=dict)
    """The tables that UNDROP can bring back, by name."""


COPY = "SELECT CAST(id AS INT) AS id, who, amount FROM events"


def copy_of(events):
    """What COPY gives."""
    return Table({"id": "INT", "who": "STRING", "amount": "BIGINT"}, [(e.id, e.who, e.amount) for e in events])


EVENTS = model.Events(seed=6)
SETUP = [f"CREATE TABLE events {model.COLUMNS}", EVENTS.insert(14), model.FEATURES, model.materialize(DAY)]
MATERIALIZED = sorted(EVENTS.rows)
SETUP += [f"CREATE TABLE spare AS {COPY}", EVENTS.insert()]
SPARE = copy_of(MATERIALIZED)
OLD = State(sorted(EVENTS.rows), 2, {"spare": SPARE}, frozenset({"n", "total", "most"}), (1, DAY, MATERIALIZED))

# The files whose sync puts a commit on disk.
LOG, CATALOG = "_delta_log", "catalog.db-wal"


@dataclass(frozen=True)
class Scenario:
    statement: str
    new: State
    commits_in: str | None
    old: State = OLD
    preparation: tuple = ()


def committing(statement, **changes):
    """A statement that adds a version to the table of events."""
    return Scenario(statement, replace(OLD, version=OLD.version + 1, **changes), LOG)


def changing_rows(change):
    events = copy.deepcopy(EVENTS)
    statement = change(events)
    return committing(statement, events=sorted(events.rows))


def altering_spare(change, columns, rows=SPARE.rows):
    return Scenario(f"ALTER TABLE spare {change}", with_table("spare", Table(columns, rows)), LOG)


def with_table(name, table):
    return replace(OLD, others={**OLD.others, name: table})


REFRESHED = replace(OLD, run=(2, DAY + 1, OLD.events))
UNMATERIALIZED = replace(OLD, run=None)
DROPPED = replace(OLD, others={}, dropped={"spare": SPARE})
THINNED = with_table("spare", replace(SPARE, rows=SPARE.rows[2:]))
THINNING = (
    "ALTER TABLE spare SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 hours')",
    "DELETE FROM spare WHERE id = 0",
    "DELETE FROM spare WHERE id = 1",
)
SCENARIOS = {
    "insert": changing_rows(model.Events.insert),
    "overwrite": changing_rows(model.Events.overwrite),
    "update": changing_rows(model.Events.update),
    "delete": changing_rows(model.Events.delete),
    "merge": changing_rows(model.Events.merge),
    "optimize": changing_rows(model.Events.optimize),
    "truncate": committing("TRUNCATE events", events=[]),
    "vacuum": Scenario("VACUUM spare", THINNED, None, THINNED, THINNING),
    "set_properties": committing("ALTER TABLE events SET TBLPROPERTIES ('team' = 'risk')", team="risk"),
    "create_table": Scenario(
        f"CREATE TABLE twin PARTITIONED BY (who) AS {COPY}", with_table("twin", copy_of(OLD.events)), CATALOG
    ),
    "replace_table": Scenario(
        f"CREATE OR REPLACE TABLE spare AS {COPY}", with_table("spare", copy_of(OLD.events)), LOG
    ),
    "replace_from_itself": committing(
        "CREATE OR REPLACE TABLE events AS SELECT id, who, ts, amount + 1 AS amount, 'x' AS note FROM events",
        events=[e._replace(amount=e.amount + 1) for e in OLD.events],
        columns=(*OLD.columns, "note"),
    ),
    "add_column": committing("ALTER TABLE events ADD COLUMN note STRING", columns=(*OLD.columns, "note")),
    "rename_column": altering_spare(
        "RENAME COLUMN who TO person", {"id": "INT", "person": "STRING", "amount": "BIGINT"}
    ),
    "drop_column": altering_spare(
        "DROP COLUMN amount", {"id": "INT", "who": "STRING"}, [(id, who) for id, who, _ in SPARE.rows]
    ),
    "widen_column": altering_spare("ALTER COLUMN id TYPE BIGINT", {**SPARE.columns, "id": "BIGINT"}),
    "rename_table": Scenario("ALTER TABLE events RENAME TO renamed", replace(OLD, name="renamed"), CATALOG),
    "restore": committing("RESTORE TABLE events TO VERSION AS OF 1", events=MATERIALIZED),
    "drop_table": Scenario("DROP TABLE spare", DROPPED, CATALOG),
    "purge": Scenario("DROP TABLE spare PURGE", replace(OLD, others={}), CATALOG),
    "undrop": Scenario("UNDROP TABLE spare", OLD, CATALOG, DROPPED, ("DROP TABLE spare",)),
    "create_features": Scenario(
        "CREATE FEATURES (LATEST(id) AS a, LATEST(amount) AS b) FROM events ENTITY (who) TIMESERIES ts",
        replace(OLD, features=OLD.features | {"a", "b"}),
        CATALOG,
    ),
    "materialize": Scenario(
        model.materialize(DAY),
        replace(OLD, run=(1, DAY, OLD.events)),
        CATALOG,
        UNMATERIALIZED,
        ("DROP MATERIALIZATION m",),
    ),
    "refresh": Scenario(model.refresh(DAY + 1), REFRESHED, CATALOG),
    "refresh_full": Scenario(model.refresh(DAY + 1, "FULL"), REFRESHED, CATALOG),
    "drop_materialization": Scenario("DROP MATERIALIZATION m", UNMATERIALIZED, CATALOG),
}


class Stage:
    """Makes copies of the warehouse that a scenario starts from."""

    def __init__(self, folder):
        self.folder, self.traces = folder, {}
        (folder / "start").mkdir()
        with Shell(folder / "start") as sql:
            sql(*SETUP)
        for name, scenario in SCENARIOS.items():
            shutil.copytree(folder / "start", folder / name)
            if scenario.preparation:
                with Shell(folder / name) as sql:
                    sql(*scenario.preparation)

    def copy(self, name, folder):
        return shutil.copytree(self.folder / name, folder)

    def calls(self, name):
        """Those that the statement makes when nothing goes wrong."""
        if name not in self.traces:
            self.traces[name] = calls_of(self.copy(name, self.folder / f"{name}-traced"), SCENARIOS[name].statement)
        return self.traces[name]


def stored_table(sql, name):
    columns = {column: kind for column, kind, *_ in sql(f"DESCRIBE {name}")}
    return Table(columns, sorted(sql(f"SELECT * FROM {name}")))


def undropped_table(sql, name):
    sql(f"UNDROP TABLE {name}")
    return stored_table(sql, name)


def table_folders(warehouse):
    return set((warehouse / "tables").glob("*"))


def assert_one_of(sql, states, is_tidy=True):
    """The warehouse is wholly in one of `states`, and the next refresh is right. Dropped tables are brought back."""
    tables = set(sql.column("name", "SHOW TABLES"))
    [source] = tables & {"events", "renamed"}
    runs = sql.answer("SHOW RUNS FOR m") if sql("SHOW MATERIALIZATIONS") else []
    last = next((run for run in runs if run["status"] == "succeeded"), None)
    found = State(
        events=model.stored_events(sql, source),
        version=sql.column("version", f"DESCRIBE DETAIL {source}")[0],
        others={name: stored_table(sql, name) for name in tables - {source, "m_offline"}},
        features=frozenset(sql.column("name", "SHOW FEATURES")),
        run=last and (last["run"], model.hours(last["as_of"]) / 24),
        name=source,
        columns=tuple(column for column, *_ in sql(f"DESCRIBE {source}")),
        team=dict(sql(f"SHOW TBLPROPERTIES {source}")).get("team"),
        dropped={name: undropped_table(sql, name) for name in sql.column("name", "SHOW TABLES DROPPED")},
    )
    assert ("m_offline" in tables) == bool(last)
    matching = [state for state in states if found == replace(state, run=state.run and state.run[:2])]
    assert matching, found
    if is_tidy:
        assert len(table_folders(sql.warehouse)) == len(tables) + len(found.dropped), "a folder was left behind"
    if last:
        _, day, seen = matching[0].run
        assert model.stored_offline(sql) == model.offline(seen, day)
        assert model.stored_online(sql) == model.online(seen, day)
    sql(model.refresh(DAY + 2) if last else model.materialize(DAY + 2))
    model.assert_current(sql, found.events, DAY + 2)
