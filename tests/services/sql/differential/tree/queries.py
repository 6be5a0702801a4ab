"""Queries, and the sources in their FROM clauses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..datatypes import BIGINT, WIDENINGS
from .expressions import Column, Expr, Guarded, SortKey, as_key, cast
from .node import Context, Node, omitting_one


@dataclass(frozen=True)
class Statement(Node):
    pass


@dataclass(frozen=True)
class Query(Statement):
    def columns(self) -> tuple[Column, ...]:
        raise NotImplementedError

    def without_column(self, index: int) -> Query:
        raise NotImplementedError

    def is_sorted(self) -> bool:
        return False

    def narrower(self) -> Iterator[Query]:
        width = len(self.columns())
        return (self.without_column(index) for index in range(width) if width > 1)


@dataclass(frozen=True)
class Source(Node):
    def row_key(self) -> tuple[str, ...]:
        """Columns such that rows which agree on them agree on all."""
        raise NotImplementedError


@dataclass(frozen=True)
class Scan(Source):
    """A table or a CTE."""

    name: str
    alias: str
    key: tuple[str, ...]

    def sql(self, context: Context) -> str:
        return f"{self.name} AS {self.alias}"

    def row_key(self) -> tuple[str, ...]:
        return tuple(f"{self.alias}.{name}" for name in self.key)


@dataclass(frozen=True)
class Derived(Source):
    query: Query
    alias: str
    """Empty if it has none."""
    lateral: bool = False

    def sql(self, context: Context) -> str:
        alias = f" AS {self.alias}" if self.alias else ""
        return f"{'LATERAL ' if self.lateral else ''}({self.query.sql(context)}){alias}"

    def row_key(self) -> tuple[str, ...]:
        qualifier = f"{self.alias}." if self.alias else ""
        return tuple(qualifier + column.name for column in self.query.columns())

    def simpler(self) -> Iterator[Node]:
        if self.lateral:
            yield self.changed(lateral=False)


@dataclass(frozen=True)
class Unnest(Source):
    array: Expr
    alias: str

    def sql(self, context: Context) -> str:
        return f"unnest({self.array.sql(context)}) AS {self.alias}(element)"

    def row_key(self) -> tuple[str, ...]:
        return (f"{self.alias}.element",)


FILTERING_JOINS = ("LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI")


@dataclass(frozen=True)
class Join(Source):
    kind: str
    left: Source
    right: Source
    on: Expr | None = None
    using: str | None = None

    def sql(self, context: Context) -> str:
        left = self.left.sql(context)
        right = self.right.sql(context)
        kind = self.kind
        if kind in FILTERING_JOINS:
            # DuckDB has only the left forms, and does not name the side.
            side, bare_kind = kind.split()
            kind = context.choose(kind, bare_kind)
            if side == "RIGHT" and kind == bare_kind:
                left, right = right, f"({left})" if isinstance(self.left, Join) else left
        if isinstance(self.right, Join) and self.right.sql(context) == right:
            right = f"({right})"
        condition = f" USING ({self.using})" if self.using else context.clause("ON", self.on)
        return f"{left} {kind} JOIN {right}{condition}"

    def row_key(self) -> tuple[str, ...]:
        if self.kind in FILTERING_JOINS:
            return (self.left if self.kind.startswith("LEFT") else self.right).row_key()
        return self.left.row_key() + self.right.row_key()

    def simpler(self) -> Iterator[Node]:
        yield self.left
        yield self.right
        if self.kind not in ("INNER", "CROSS"):
            yield self.changed(kind="INNER")


@dataclass(frozen=True)
class Item(Node):
    expr: Expr
    name: str

    def sql(self, context: Context) -> str:
        return f"{self.expr.sql(context)} AS {self.name}"


@dataclass(frozen=True)
class Order(Node):
    """ORDER BY, LIMIT and OFFSET. The output columns follow the keys, so the order is total."""

    keys: tuple[SortKey, ...]
    limit: int | None = None
    offset: int | None = None

    def render(self, context: Context, columns: tuple[Column, ...], first: tuple[Expr, ...] = ()) -> str:
        keys = [SortKey(expr) for expr in first] + list(self.keys)
        keys += [SortKey(column) for column in columns if all(key.expr != column for key in keys)]
        limit = "" if self.limit is None else f" LIMIT {self.limit}"
        offset = "" if self.offset is None else f" OFFSET {self.offset}"
        return f" ORDER BY {context.join(keys)}{limit}{offset}"

    def simpler(self) -> Iterator[Node]:
        return self.cleared("keys", "limit", "offset")


@dataclass(frozen=True)
class GroupBy(Node):
    keys: tuple[Expr, ...]
    form: str | None = None
    """ROLLUP, CUBE or GROUPING SETS."""

    def sql(self, context: Context) -> str:
        keys = [as_key(key, context) for key in self.keys]
        if self.form == "GROUPING SETS":
            keys = [f"({', '.join(keys)})", *(f"({key})" for key in keys), "()"]
        return f"{self.form} ({', '.join(keys)})" if self.form else ", ".join(keys)

    def simpler(self) -> Iterator[Node]:
        yield from self.cleared("form")
        yield from (self.changed(keys=keys) for keys in omitting_one(self.keys) if keys)


def guarded_calls(node: Node) -> Iterator[Guarded]:
    """Those of one SELECT. A subquery guards its own."""
    if isinstance(node, Guarded):
        yield node
    for child in node.children():
        if not isinstance(child, Query):
            yield from guarded_calls(child)


@dataclass(frozen=True)
class Select(Query):
    items: tuple[Item, ...]
    source: Source | None = None
    where: Expr | None = None
    group: GroupBy | None = None
    having: Expr | None = None
    qualify: Expr | None = None
    distinct: bool = False
    distinct_on: tuple[Expr, ...] = ()
    order: Order | None = None

    def sql(self, context: Context) -> str:
        context = Context(context.dialect, self.row_key(context))
        text = "SELECT DISTINCT " if self.distinct else "SELECT "
        if self.distinct_on:
            text += f"DISTINCT ON ({', '.join(as_key(key, context) for key in self.distinct_on)}) "
        text += context.join(self.items) + context.clause("FROM", self.source)

        conditions = [self.where.sql(context)] if self.where else []
        conditions += [call.guard.fill(context, call.arguments) for call in guarded_calls(self)]
        if conditions:
            text += f" WHERE {' AND '.join(conditions)}"

        text += context.clause("GROUP BY", self.group)
        text += context.clause("HAVING", self.having)
        text += context.clause("QUALIFY", self.qualify)
        if self.is_sorted():
            text += (self.order or Order(())).render(context, self.columns(), self.distinct_on)
        return text

    def row_key(self, context: Context) -> tuple[str, ...]:
        if self.group:
            return tuple(as_key(key, context) for key in self.group.keys)
        return self.source.row_key() if self.source else ()

    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(item.expr.type, "", item.name) for item in self.items)

    def without_column(self, index: int) -> Query:
        return self.changed(items=self.items[:index] + self.items[index + 1 :])

    def is_sorted(self) -> bool:
        return bool(self.order or self.distinct_on)

    def simpler(self) -> Iterator[Node]:
        yield from self.cleared("source", "where", "having", "qualify", "order", "group", "distinct_on")
        yield from self.narrower()
        if self.distinct:
            yield self.changed(distinct=False)


@dataclass(frozen=True)
class Row(Node):
    cells: tuple[Expr, ...]

    def sql(self, context: Context) -> str:
        return f"({context.join(self.cells)})"

    def without_cell(self, index: int) -> Row:
        return Row(self.cells[:index] + self.cells[index + 1 :])


@dataclass(frozen=True)
class Values(Query):
    names: tuple[str, ...]
    rows: tuple[Row, ...]

    def sql(self, context: Context) -> str:
        return f"SELECT * FROM (VALUES {context.join(self.rows)}) AS v({', '.join(self.names)})"

    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(cell.type, "", name) for cell, name in zip(self.rows[0].cells, self.names, strict=True))

    def without_column(self, index: int) -> Query:
        return Values(self.names[:index] + self.names[index + 1 :], tuple(row.without_cell(index) for row in self.rows))

    def simpler(self) -> Iterator[Node]:
        yield from (self.changed(rows=rows) for rows in omitting_one(self.rows) if rows)
        yield from self.narrower()


@dataclass(frozen=True)
class SetOperation(Query):
    operator: str
    left: Query
    right: Query
    order: Order | None = None

    def sql(self, context: Context) -> str:
        order = self.order.render(context, self.columns()) if self.order else ""
        return f"({self.left.sql(context)}) {self.operator} ({self.right.sql(context)}){order}"

    def columns(self) -> tuple[Column, ...]:
        pairs = zip(self.left.columns(), self.right.columns(), strict=False)
        return tuple(
            left.changed(type=right.type) if (left.type, right.type) in WIDENINGS else left for left, right in pairs
        )

    def without_column(self, index: int) -> Query:
        return self.changed(left=self.left.without_column(index), right=self.right.without_column(index))

    def is_sorted(self) -> bool:
        return self.order is not None

    def simpler(self) -> Iterator[Node]:
        yield self.left
        yield self.right
        yield from self.cleared("order")
        yield from self.narrower()
        if self.operator != "UNION ALL":
            yield self.changed(operator="UNION ALL")


@dataclass(frozen=True)
class CountOfLimit(Query):
    """A LIMIT without an order. Which rows it keeps is open, but their number is not."""

    query: Query
    limit: int
    offset: int

    def sql(self, context: Context) -> str:
        kept = f"SELECT * FROM ({self.query.sql(context)}) AS whole LIMIT {self.limit} OFFSET {self.offset}"
        return f"SELECT count(*) AS n FROM ({kept}) AS kept"

    def columns(self) -> tuple[Column, ...]:
        return (Column(BIGINT, "", "n"),)


@dataclass(frozen=True)
class Recursion(Node):
    """The recursive branch of a CTE. It counts its rounds in the column `depth`, and stops after two."""

    operator: str
    alias: str
    cells: tuple[Expr, ...]
    source: Source
    where: Expr | None

    def sql(self, context: Context) -> str:
        cells = ", ".join(cast(cell.sql(context), cell.type, context) for cell in self.cells)
        where = f"{self.alias}.depth < 2{context.clause('AND', self.where)}"
        return f"{self.operator} SELECT {self.alias}.depth + 1, {cells} FROM {self.source.sql(context)} WHERE {where}"

    def simpler(self) -> Iterator[Node]:
        return self.cleared("where")


@dataclass(frozen=True)
class With(Query):
    name: str
    definition: Query
    body: Query
    recursion: Recursion | None = None

    def sql(self, context: Context) -> str:
        definition = self.definition.sql(context)
        if self.recursion:
            # The first branch decides the types, so they are spelled out.
            columns = [f"{cast(each.name, each.type, context)} AS {each.name}" for each in self.definition.columns()]
            first = f"SELECT 0 AS depth, {', '.join(columns)} FROM ({definition}) AS anchor"
            definition = f"{first} {self.recursion.sql(context)}"
        body = self.body.sql(context)
        if isinstance(self.body, With):
            body = f"SELECT * FROM ({body}) AS body"
        return f"WITH {'RECURSIVE ' if self.recursion else ''}{self.name} AS ({definition}) {body}"

    def columns(self) -> tuple[Column, ...]:
        return self.body.columns()

    def without_column(self, index: int) -> Query:
        return self.changed(body=self.body.without_column(index))

    def is_sorted(self) -> bool:
        return self.body.is_sorted() and not isinstance(self.body, With)

    def simpler(self) -> Iterator[Node]:
        yield self.body
        yield from self.cleared("recursion")
