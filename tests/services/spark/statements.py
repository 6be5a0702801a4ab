"""Random statements. Each function changes the model, and returns the step that should do the same to the table.

It returns None, having changed nothing, if the engine has no such statement for the table as it is.
"""

import copy
import itertools
from dataclasses import dataclass

from engines import Spark, Tarn
from model import FEED, RETENTION, Condition, at
from shared_table import tblproperties
from values import SAMPLES, WIDER, random_value, rows_sql, value_sql

MAPPING = "delta.columnMapping.mode"
PROPERTIES = {
    RETENTION: ["0 hours", "interval 0 seconds", "30 days"],
    "delta.logRetentionDuration": ["365 days", "interval 52 weeks"],
    "delta.checkpointInterval": ["2", "5"],
    "team": ["risk", "São Paulo"],
}


@dataclass
class Step:
    sql: str
    # The operations that it adds to the history. Where there are several lists, any one is right.
    commits: list
    feeds: bool = False


def one_commit(sql, *operations, feeds=False):
    return Step(sql, [[operation] for operation in operations], feeds)


class Statements:
    def __init__(self, random, model):
        self.random = random
        self.model = model
        self.numbers = itertools.count(1)
        self.mapped = MAPPING in model.state.properties

    @property
    def state(self):
        return self.model.state

    def new_rows(self, count):
        columns = self.state.given_columns()
        rows = [{name: random_value(self.random, kind) for name, kind in columns.items()} for _ in range(count)]
        return [{**row, "id": next(self.numbers)} for row in rows]

    def new_name(self):
        return f"c{next(self.numbers)}"

    def matching_condition(self):
        """One that some row meets, since the engines differ on whether changing nothing makes a version."""
        while True:
            condition = Condition.near_a_row(self.random, self.state)
            if any(map(condition.holds, self.state.rows)):
                return condition

    def alterable_paths(self):
        fixed = {"id", *self.state.partitions, *self.state.pinned, *self.state.generated}
        return {path: kind for path, kind in self.state.paths().items() if path[0] not in fixed}

    def cannot_swap_columns(self, engine, state):
        """Spark refuses to change mapped columns and rows in one commit if that commit leaves the feed on."""
        return isinstance(engine, Spark) and self.mapped and FEED in state.properties

    def write(self, engine, verb):
        columns, rows = self.state.given_columns(), self.new_rows(self.random.randint(4, 7))
        self.state.rows += rows
        self.state.generate()
        sql = f"INSERT {verb} t ({', '.join(columns)}) {rows_sql(engine, columns, rows)}"
        return one_commit(sql, "WRITE", feeds=True)

    def insert(self, engine):
        return self.write(engine, "INTO")

    def overwrite(self, engine):
        self.state.rows = []
        return self.write(engine, "OVERWRITE")

    def update(self, engine):
        condition, columns = self.matching_condition(), self.state.given_columns()
        names = self.random.sample([name for name in columns if name != "id"], 2)
        changes = {name: random_value(self.random, columns[name]) for name in names}
        for row in filter(condition.holds, self.state.rows):
            row.update(copy.deepcopy(changes))
        self.state.generate()
        assignments = ", ".join(f"{name} = {value_sql(engine, columns[name], changes[name])}" for name in names)
        return one_commit(f"UPDATE t SET {assignments} WHERE {condition.sql(engine)}", "UPDATE", feeds=True)

    def delete(self, engine):
        condition = self.matching_condition()
        self.state.rows = [row for row in self.state.rows if not condition.holds(row)]
        return one_commit(f"DELETE FROM t WHERE {condition.sql(engine)}", "DELETE", feeds=True)

    def merge(self, engine):
        """The first row that matches is deleted, the others are updated, and the rest of the source is inserted."""
        columns, source = self.state.given_columns(), self.new_rows(5)
        matched = self.random.sample(self.state.rows, min(3, len(self.state.rows)))
        changed = self.random.sample([name for name in columns if name != "id"], 2)
        for stored, given in zip(matched, source, strict=False):
            given["id"] = stored["id"]
            stored.update({name: given[name] for name in changed})
        self.state.rows = [row for row in self.state.rows if row is not matched[0]] + source[len(matched) :]
        sql = f"""MERGE INTO t USING ({rows_sql(engine, columns, source)}) AS source ON t.id = source.id
            WHEN MATCHED AND t.id = {matched[0]["id"]} THEN DELETE
            WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = source.{name}" for name in changed)}
            WHEN NOT MATCHED THEN INSERT ({", ".join(columns)}) VALUES (source.{", source.".join(columns)})"""
        self.state.generate()
        return one_commit(sql, "MERGE", feeds=True)

    def truncate(self, engine):
        self.state.rows = []
        # Delta 4.0 has no TRUNCATE for Spark.
        sql = "DELETE FROM t" if isinstance(engine, Spark) else "TRUNCATE TABLE t"
        return one_commit(sql, "DELETE", "TRUNCATE", "WRITE", feeds=True)

    def optimize(self, _):
        return Step("OPTIMIZE t", [["OPTIMIZE"], []])

    def vacuum(self, engine):
        if self.state.properties.get(RETENTION, "30 days") != "30 days":
            self.model.oldest = len(self.model.versions) - 1
        return Step("VACUUM t", [["VACUUM START", "VACUUM END"] if isinstance(engine, Spark) else []])

    def replace(self, engine):
        """The table gains a column and loses its rules."""
        state = self.state
        if self.cannot_swap_columns(engine, state):
            return None
        state.generated, state.pinned = {}, []
        state.partitions = state.partitions[: self.random.randint(0, 2)]
        if isinstance(engine, Tarn):
            state.properties = {"delta.checkpointInterval": "3", FEED: "true"}
        clauses = f"PARTITIONED BY ({', '.join(state.partitions)}) " if state.partitions else ""
        clauses += tblproperties(state.properties)
        name = self.new_name()
        state.columns[name] = "INT"
        state.rows = [{**row, name: row["id"] * 2} for row in state.rows]
        sql = f"CREATE OR REPLACE TABLE t {clauses} AS SELECT *, CAST(id * 2 AS INT) AS {name} FROM t"
        if self.mapped:
            state.properties[MAPPING] = self.model.versions[0].properties[MAPPING]
        return one_commit(sql, "REPLACE TABLE", "CREATE OR REPLACE TABLE AS SELECT")

    def add_column(self, _):
        parent = self.random.choice([(), *(path for path, kind in self.state.paths().items() if type(kind) is dict)])
        # Spark would not raise the table's protocol for a timestamp without a zone.
        name, kind = self.new_name(), self.random.choice([kind for kind in SAMPLES if kind != "TIMESTAMP_NTZ"])
        at(self.state.columns, parent)[name] = kind
        for struct in self.state.structs(parent):
            struct[name] = None
        return one_commit(f"ALTER TABLE t ADD COLUMNS ({'.'.join((*parent, name))} {kind})", "ADD COLUMNS")

    def rename_column(self, engine):
        if isinstance(engine, Spark) and not self.mapped:
            return None
        path = self.random.choice([*self.alterable_paths(), *((name,) for name in self.renameable_partitions())])
        parent, old, new = path[:-1], path[-1], self.new_name()
        for struct in [at(self.state.columns, parent), *self.state.structs(parent)]:
            fields = {new if name == old else name: value for name, value in struct.items()}
            struct.clear()
            struct.update(fields)
        self.state.partitions = [new if (name,) == path else name for name in self.state.partitions]
        return one_commit(f"ALTER TABLE t RENAME COLUMN {'.'.join(path)} TO {new}", "RENAME COLUMN")

    def renameable_partitions(self):
        return [name for name in self.state.partitions if name not in {*self.state.generated, *self.state.pinned}]

    def drop_column(self, engine):
        # A struct keeps a field, and the table enough columns for an UPDATE.
        spare = [path for path in self.alterable_paths() if len(at(self.state.given_columns(), path[:-1])) > 1]
        spare = [path for path in spare if len(path) > 1 or len(self.state.given_columns()) > 4]
        if not spare or (isinstance(engine, Spark) and not self.mapped):
            return None
        path = self.random.choice(spare)
        for struct in [at(self.state.columns, path[:-1]), *self.state.structs(path[:-1])]:
            del struct[path[-1]]
        return one_commit(f"ALTER TABLE t DROP COLUMN {'.'.join(path)}", "DROP COLUMNS")

    def widen(self, engine):
        narrow = [path for path, kind in self.alterable_paths().items() if isinstance(kind, str) and kind in WIDER]
        # Spark widens only by turning a reader feature on.
        if not narrow or isinstance(engine, Spark):
            return None
        path = self.random.choice(narrow)
        fields = at(self.state.columns, path[:-1])
        fields[path[-1]] = WIDER[fields[path[-1]]]
        return one_commit(f"ALTER TABLE t ALTER COLUMN {'.'.join(path)} TYPE {fields[path[-1]]}", "CHANGE COLUMN")

    def restore(self, engine):
        version = self.model.earlier_version(self.random)
        if version is None:
            return None
        earlier = self.model.versions[version]
        same_columns = earlier.columns == self.state.columns
        if not same_columns and self.cannot_swap_columns(engine, earlier):
            return None
        self.model.state = copy.deepcopy(earlier)
        return one_commit(f"RESTORE TABLE t TO VERSION AS OF {version}", "RESTORE", feeds=same_columns)

    def set_property(self, _):
        key = self.random.choice([RETENTION, *PROPERTIES])
        value = self.random.choice(PROPERTIES[key])
        self.state.properties[key] = value
        return one_commit(f"ALTER TABLE t SET {tblproperties({key: value})}", "SET TBLPROPERTIES")
