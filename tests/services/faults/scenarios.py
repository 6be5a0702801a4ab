"""The statements that get interrupted, each with the state that it leads to. All start from one warehouse."""

import copy
import shutil
from dataclasses import dataclass, replace

import recomputation as model
from tarn_shell import Shell
from victim import calls_of

DAY = 5


@dataclass(frozen=True)
class State:
    events: list
    version: int
    """Of `events`. OPTIMIZE changes nothing else."""
    others: dict
    """The rows of the other tables and views, by name."""
    features: frozenset
    run: tuple | None
    """The number and the day of the last run of `m`, and the events that it saw."""


EVENTS = model.Events(seed=6)
SETUP = [f"CREATE TABLE events {model.COLUMNS}", EVENTS.insert(14), model.FEATURES, model.materialize(DAY)]
MATERIALIZED = sorted(EVENTS.rows)
SETUP += ["CREATE TABLE spare AS SELECT * FROM events", EVENTS.insert()]
OLD = State(sorted(EVENTS.rows), 2, {"spare": MATERIALIZED}, frozenset({"n", "total", "most"}), (1, DAY, MATERIALIZED))


@dataclass(frozen=True)
class Scenario:
    statement: str
    new: State
    old: State = OLD
    preparation: str | None = None


def changing_rows(change):
    events = copy.deepcopy(EVENTS)
    statement = change(events)
    return Scenario(statement, replace(OLD, events=sorted(events.rows), version=OLD.version + 1))


def with_table(name):
    return replace(OLD, others={**OLD.others, name: OLD.events})


REFRESHED = replace(OLD, run=(2, DAY + 1, OLD.events))
UNMATERIALIZED = replace(OLD, run=None)
SCENARIOS = {
    "insert": changing_rows(model.Events.insert),
    "overwrite": changing_rows(model.Events.overwrite),
    "update": changing_rows(model.Events.update),
    "delete": changing_rows(model.Events.delete),
    "merge": changing_rows(model.Events.merge),
    "optimize": changing_rows(model.Events.optimize),
    "create_table": Scenario("CREATE TABLE twin PARTITIONED BY (who) AS SELECT * FROM events", with_table("twin")),
    "replace_table": Scenario("CREATE OR REPLACE TABLE spare AS SELECT * FROM events", with_table("spare")),
    "drop_table": Scenario("DROP TABLE spare", replace(OLD, others={})),
    "create_features": Scenario(
        "CREATE FEATURES (LATEST(id) AS a, LATEST(amount) AS b) FROM events ENTITY (who) TIMESERIES ts",
        replace(OLD, features=OLD.features | {"a", "b"}),
    ),
    "materialize": Scenario(
        model.materialize(DAY), replace(OLD, run=(1, DAY, OLD.events)), UNMATERIALIZED, "DROP MATERIALIZATION m"
    ),
    "refresh": Scenario(model.refresh(DAY + 1), REFRESHED),
    "refresh_full": Scenario(model.refresh(DAY + 1, "FULL"), REFRESHED),
    "drop_materialization": Scenario("DROP MATERIALIZATION m", UNMATERIALIZED),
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
                    sql(scenario.preparation)

    def copy(self, name, folder):
        return shutil.copytree(self.folder / name, folder)

    def calls(self, name):
        """Those that the statement makes when nothing goes wrong."""
        if name not in self.traces:
            self.traces[name] = calls_of(self.copy(name, self.folder / f"{name}-traced"), SCENARIOS[name].statement)
        return self.traces[name]


def assert_one_of(sql, states):
    """The warehouse is wholly in one of `states`, and the next refresh is right."""
    tables = set(sql.column("name", "SHOW TABLES"))
    runs = sql.answer("SHOW RUNS FOR m") if sql("SHOW MATERIALIZATIONS") else []
    last = next((run for run in runs if run["status"] == "succeeded"), None)
    found = State(
        events=model.stored_events(sql),
        version=sql.column("version", "DESCRIBE DETAIL events")[0],
        others={name: model.stored_events(sql, name) for name in tables - {"events", "m_offline"}},
        features=frozenset(sql.column("name", "SHOW FEATURES")),
        run=last and (last["run"], model.hours(last["as_of"]) / 24),
    )
    assert ("m_offline" in tables) == bool(last)
    matching = [state for state in states if found == replace(state, run=state.run and state.run[:2])]
    assert matching, found
    if last:
        _, day, seen = matching[0].run
        assert model.stored_offline(sql) == model.offline(seen, day)
        assert model.stored_online(sql) == model.online(seen, day)
    sql(model.refresh(DAY + 2) if last else model.materialize(DAY + 2))
    model.assert_current(sql, found.events, DAY + 2)
