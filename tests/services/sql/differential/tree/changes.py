"""Statements that change a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .expressions import Expr
from .node import Context, Node, omitting_one
from .queries import Query, Scan, Source, Statement


@dataclass(frozen=True)
class Change(Statement):
    target: Scan


@dataclass(frozen=True)
class Assignment(Node):
    column: str
    value: Expr

    def sql(self, context: Context) -> str:
        return f"{self.column} = {self.value.sql(context)}"


@dataclass(frozen=True)
class Insert(Change):
    columns: tuple[str, ...]
    query: Query

    def sql(self, context: Context) -> str:
        return f"INSERT INTO {self.target.name} ({', '.join(self.columns)}) {self.query.sql(context)}"

    def simpler(self) -> Iterator[Node]:
        for columns, query in zip(omitting_one(self.columns), self.query.narrower(), strict=False):
            yield self.changed(columns=columns, query=query)


@dataclass(frozen=True)
class Update(Change):
    assignments: tuple[Assignment, ...]
    source: Source | None
    match: str | None
    """A condition under which a row matches at most one row of the source."""
    where: Expr | None

    def sql(self, context: Context) -> str:
        text = f"UPDATE {self.target.sql(context)} SET {context.join(self.assignments)}"
        if self.source:
            return f"{text} FROM {self.source.sql(context)} WHERE {self.match}{context.clause('AND', self.where)}"
        return text + context.clause("WHERE", self.where)

    def simpler(self) -> Iterator[Node]:
        return self.cleared("source", "where", "assignments")


@dataclass(frozen=True)
class Delete(Change):
    source: Source | None
    where: Expr | None

    def sql(self, context: Context) -> str:
        using = context.clause("USING", self.source)
        return f"DELETE FROM {self.target.sql(context)}{using}{context.clause('WHERE', self.where)}"

    def simpler(self) -> Iterator[Node]:
        return self.cleared("source", "where")


@dataclass(frozen=True)
class When(Node):
    state: str
    """MATCHED, NOT MATCHED or NOT MATCHED BY SOURCE."""
    condition: Expr | None
    assignments: tuple[Assignment, ...]
    """None at all means DELETE."""

    def sql(self, context: Context) -> str:
        if self.state == "NOT MATCHED":
            columns = ", ".join(assignment.column for assignment in self.assignments)
            action = f"INSERT ({columns}) VALUES ({context.join(each.value for each in self.assignments)})"
        else:
            action = f"UPDATE SET {context.join(self.assignments)}" if self.assignments else "DELETE"
        return f"WHEN {self.state}{context.clause('AND', self.condition)} THEN {action}"

    def simpler(self) -> Iterator[Node]:
        return self.cleared("condition", "assignments")


@dataclass(frozen=True)
class Merge(Change):
    source: Source
    match: str
    """A condition under which a row matches at most one row of the source."""
    on: Expr | None
    clauses: tuple[When, ...]

    def sql(self, context: Context) -> str:
        head = f"MERGE INTO {self.target.sql(context)} USING {self.source.sql(context)}"
        return f"{head} ON {self.match}{context.clause('AND', self.on)} {context.join(self.clauses, ' ')}"

    def simpler(self) -> Iterator[Node]:
        return self.cleared("clauses", "on")
