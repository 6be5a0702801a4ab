"""One test case: settings, tables and a statement."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from .datatypes import Type
from .generate import data
from .generate.changes import Changes
from .generate.data import Dice
from .generate.queries import Queries
from .tree.changes import Change
from .tree.queries import Query, Scan, Statement
from .tree.tables import TARN, Table

CHANGES = 0.08


@dataclass(frozen=True)
class Settings:
    threads: int
    statements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    settings: Settings
    tables: tuple[Table, ...]
    statement: Statement

    def tables_used(self) -> tuple[Table, ...]:
        names = {node.name for node in self.statement.walk() if isinstance(node, Scan)}
        return tuple(table for table in self.tables if table.name in names)

    def target(self) -> Table | None:
        """The table that the statement changes."""
        if not isinstance(self.statement, Change):
            return None
        return next(table for table in self.tables if table.name == self.statement.target.name)

    def result_types(self) -> list[Type]:
        """The result of a change is its table afterwards."""
        if isinstance(self.statement, Query):
            return [column.type for column in self.statement.columns()]
        target = self.target()
        assert target is not None
        return [column.type for column in target.columns]

    def is_sorted(self) -> bool:
        return isinstance(self.statement, Query) and self.statement.is_sorted()

    def script(self, settings: Settings) -> str:
        """SQL that runs the case in an empty folder."""
        statements = list(settings.statements)
        statements += [statement for table in self.tables_used() for statement in table.create_in_tarn("files")]
        statements.append(self.statement.sql(TARN))
        if target := self.target():
            statements.append(f"SELECT * FROM {target.name}")
        return f"-- tarn --temp --threads {settings.threads}\n" + "".join(f"{each};\n" for each in statements)


def random_settings(dice: Dice) -> Settings:
    statements = [f"SET datafusion.execution.batch_size = {dice.choice([1, 2, 3, 8192, 8192])}"]
    # Tables this small would otherwise never get the plans that large ones do.
    if dice.chance(0.3):
        statements.append("SET datafusion.optimizer.hash_join_single_partition_threshold = 0")
        statements.append("SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0")
    return Settings(dice.choice([1, 2, 3, 4]), tuple(statements))


def cases(seed: int) -> Iterator[Case]:
    """The endless cases of one seed, which share their settings and tables."""
    dice = Dice(seed, "tables")
    settings = random_settings(dice)
    types = data.palette(dice)
    tables = data.tables(dice, types)
    for number in count():
        queries = Queries(Dice(seed, str(number)), types, tables)
        statement = Changes(queries).statement() if queries.dice.chance(CHANGES) else queries.statement()
        yield Case(settings, tables, statement)
