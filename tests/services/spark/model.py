"""What a table should hold at each version, and the checks that an engine agrees."""

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

from engines import bag
from values import SAMPLES, value_sql

FEED = "delta.enableChangeDataFeed"
RETENTION = "delta.deletedFileRetentionDuration"
COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass
class Generated:
    sql: str
    compute: Callable


@dataclass
class State:
    """One version. Every table has a column `id`, which is unique and never altered."""

    columns: dict
    partitions: list = field(default_factory=list)
    properties: dict = field(default_factory=dict)
    generated: dict = field(default_factory=dict)
    # The columns that a constraint or a generated column uses.
    pinned: list = field(default_factory=list)
    rows: list = field(default_factory=list)

    def given_columns(self):
        return {name: kind for name, kind in self.columns.items() if name not in self.generated}

    def generate(self):
        """Computes the generated columns, and puts each row's fields in the table's order."""
        for row in self.rows:
            row.update({name: column.compute(row) for name, column in self.generated.items()})
        self.rows = [{name: row[name] for name in self.columns} for row in self.rows]

    def paths(self):
        """The type of each column and struct field, by its path."""

        def walk(prefix, fields):
            for name, kind in fields.items():
                yield (*prefix, name), kind
                if isinstance(kind, dict):
                    yield from walk((*prefix, name), kind)

        return dict(walk((), self.columns))

    def structs(self, path):
        """The values of the struct at `path` that are not NULL. The empty path gives the rows."""
        return [value for row in self.rows if (value := at(row, path)) is not None]


def at(value, path):
    for name in path:
        value = None if value is None else value[name]
    return value


@dataclass
class Condition:
    path: tuple
    kind: str
    comparison: str
    value: object

    @classmethod
    def near_a_row(cls, random, state):
        """It compares with a stored value, since a file's statistics go wrong at their bounds."""
        scalars = [(path, kind) for path, kind in state.paths().items() if isinstance(kind, str)]
        path, kind = random.choice(scalars + [each for each in scalars if each[0][0] in state.partitions] * 2)
        value = at(random.choice(state.rows), path) if state.rows else random.choice(SAMPLES[kind])
        return cls(path, kind, random.choice(["=", *COMPARISONS]), value)

    def sql(self, engine):
        test = "IS NULL" if self.value is None else f"{self.comparison} {value_sql(engine, self.kind, self.value)}"
        return f"{'.'.join(self.path)} {test}"

    def holds(self, row):
        stored = at(row, self.path)
        if self.value is None or stored is None:
            return stored is self.value
        return COMPARISONS[self.comparison](stored, self.value)


class Model:
    def __init__(self, state):
        self.versions = []
        self.operations = []
        # The earliest version whose files no VACUUM may have deleted.
        self.oldest = 0
        self.state = copy.deepcopy(state)

    def commit(self, operation):
        self.versions.append(copy.deepcopy(self.state))
        self.operations.append(operation)

    def earlier_version(self, random):
        """One that can still be read, if there is any."""
        readable = range(self.oldest, len(self.versions) - 1)
        return random.choice(readable) if readable else None

    def check_rows(self, engine):
        assert bag(engine.rows("SELECT * FROM t")) == bag(self.state.rows), f"{engine} reads other rows"

    def check_history(self, engine):
        assert engine.history() == list(enumerate(self.operations)), f"{engine} reads another history"

    def check_filter(self, engine, condition):
        query = f"SELECT id FROM t WHERE {condition.sql(engine)}"
        expected = [(row["id"],) for row in self.state.rows if condition.holds(row)]
        assert sorted(engine(query)) == sorted(expected), f"{engine} reads {query}"

    def check_version(self, engine, version):
        query = f"SELECT * FROM t VERSION AS OF {version}"
        assert bag(engine.rows(query)) == bag(self.versions[version].rows), f"{engine} reads {query}"

    def check_feed(self, spark):
        """The changes recorded for the last version lead to it from the one before."""
        version = len(self.versions) - 1
        removed, added = [], []
        for change in spark.rows(f"SELECT * FROM table_changes('t', {version}, {version})"):
            side = removed if change["_change_type"] in ("delete", "update_preimage") else added
            side.append({name: change[name] for name in self.state.columns})
        before = bag(self.versions[-2].rows)
        assert bag(removed) <= before, "the feed removes rows that were not there"
        assert before - bag(removed) + bag(added) == bag(self.state.rows), "the feed leads to other rows"
