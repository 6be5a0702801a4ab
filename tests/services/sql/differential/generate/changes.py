"""Random INSERT, UPDATE, DELETE and MERGE statements."""

from ..datatypes import BIGINT, TEXT
from ..tree.changes import Assignment, Change, Delete, Insert, Merge, Update, When
from ..tree.expressions import Call, Column, Expr, Template
from ..tree.queries import Scan
from ..tree.tables import Storage
from .expressions import Scope
from .queries import Queries, Relation, qualified


class Changes:
    """Makes one statement that changes a Delta table."""

    def __init__(self, queries: Queries) -> None:
        self.queries = queries
        self.dice = queries.dice
        self.expressions = queries.expressions
        self.table = self.dice.choice([table for table in queries.tables if table.storage is Storage.DELTA])
        self.target = Scan(self.table.name, "t0", ("id",))
        self.columns = qualified(self.table.columns, "t0")

    def statement(self) -> Change:
        return self.dice.choice([self.insert, self.update, self.delete, self.merge, self.merge])()

    def some_columns(self) -> list[Column]:
        return self.dice.sample(self.table.columns, self.dice.randint(1, 3))

    def refuses_empty_text(self, column: Column) -> bool:
        return column.name == self.table.partition and column.type == TEXT

    def assignments(self, terms: tuple[Expr, ...]) -> tuple[Assignment, ...]:
        assignments = []
        for column in self.some_columns():
            value = self.expressions.value(column.type, Scope(terms), self.dice.randrange(3))
            if self.refuses_empty_text(column):
                value = Call(TEXT, Template("nullif({0}, '')"), (value,))
            assignments.append(Assignment(column.name, value))
        return tuple(assignments)

    def condition(self, terms: tuple[Expr, ...], probability: float) -> Expr | None:
        return (
            self.expressions.condition(Scope(terms), self.dice.randrange(3)) if self.dice.chance(probability) else None
        )

    def unique_match(self) -> tuple[Relation, str]:
        """A source, and a condition that pairs each row of the target with at most one of its rows."""
        source = self.queries.scan(self.dice.choice(self.queries.tables))
        (key,) = source.source.row_key()
        column = self.dice.choice([column.name for column in self.table.columns if column.type == BIGINT])
        return source, f"t0.{column} {self.dice.choice(['=', '=', '+ 1 =', 'IS NOT DISTINCT FROM'])} ({key})"

    def insert(self) -> Change:
        columns = [column for column in self.some_columns() if not self.refuses_empty_text(column)]
        columns = columns or [self.table.columns[0]]
        query = self.queries.select([column.type for column in columns], ())
        return Insert(self.target, tuple(column.name for column in columns), query)

    def update(self) -> Change:
        if self.dice.chance(0.7):
            return Update(self.target, self.assignments(self.columns), None, None, self.condition(self.columns, 0.85))
        source, match = self.unique_match()
        terms = self.columns + source.columns
        return Update(self.target, self.assignments(terms), source.source, f"({match})", self.condition(terms, 0.5))

    def delete(self) -> Change:
        if self.dice.chance(0.7):
            return Delete(self.target, None, self.condition(self.columns, 0.95))
        source = self.queries.single_source(())
        return Delete(self.target, source.source, self.expressions.link(self.columns, source.columns))

    def merge(self) -> Change:
        source, match = self.unique_match()
        both = self.columns + source.columns
        visible = {"MATCHED": both, "NOT MATCHED": source.columns, "NOT MATCHED BY SOURCE": self.columns}
        counts = [self.dice.choice([0, 1, 1, 2]) for _ in visible]
        counts[0] = counts[0] or int(not any(counts))
        clauses = []
        for (state, terms), count in zip(visible.items(), counts, strict=True):
            for number in range(count):
                # Only the last clause of a kind may lack a condition.
                condition = self.condition(terms, 0.4 if number == count - 1 else 1)
                deletes = state != "NOT MATCHED" and self.dice.chance(0.3)
                clauses.append(When(state, condition, () if deletes else self.assignments(terms)))
        return Merge(self.target, source.source, f"({match})", self.condition(both, 0.3), tuple(clauses))
