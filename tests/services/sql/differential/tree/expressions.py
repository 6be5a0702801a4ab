"""Expressions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..datatypes import BIGINT, BOOLEAN, DOUBLE, Kind, Type
from .node import Context, Dialect, Node, omitting_one


@dataclass(frozen=True)
class Expr(Node):
    type: Type

    def simpler(self) -> Iterator[Node]:
        yield from self.constants()
        yield from (node for node in self.walk() if node is not self and is_of_type(node, self.type))

    def constants(self) -> Iterator[Expr]:
        yield from (Literal(self.type, value) for value in self.type.values[:2])
        yield Literal(self.type, None)


def is_of_type(node: Node, type: Type) -> bool:
    return isinstance(node, Expr) and node.type == type


def cast(sql: str, type: Type, context: Context) -> str:
    return f"CAST({sql} AS {context.choose(type.tarn, type.duckdb)})"


@dataclass(frozen=True)
class Literal(Expr):
    """A scalar constant, or a NULL of any type."""

    value: str | None

    def sql(self, context: Context) -> str:
        if self.value is None:
            return cast("NULL", self.type, context)
        quoted = "'" + self.value.replace("'", "''") + "'"
        if self.type.kind is Kind.BINARY:
            return context.choose(f"X{quoted}", f"unhex({quoted})")
        if self.type.kind is Kind.INTERVAL:
            return f"INTERVAL {quoted}"
        if self.type == BOOLEAN:
            return self.value
        # Where Tarn gives a bare literal the right type, it gets one, as it would from a user.
        if context.dialect is Dialect.TARN:
            if self.type.kind is Kind.TEXT:
                return quoted
            if self.type == BIGINT or (self.type == DOUBLE and "." in self.value):
                return f"({self.value})" if self.value.startswith("-") else self.value
        return cast(quoted, self.type, context)

    def simpler(self) -> Iterator[Node]:
        return iter(())


@dataclass(frozen=True)
class Collection(Expr):
    """An array, a struct or a map, made from its parts. A map's parts are its keys and values in turn."""

    parts: tuple[Expr, ...]

    def sql(self, context: Context) -> str:
        parts = [part.sql(context) for part in self.parts]
        if self.type.kind is Kind.STRUCT:
            return context.choose("named_struct('p', {}, 'q', {})", "struct_pack(p := {}, q := {})").format(*parts)
        if self.type.kind is Kind.MAP:
            made = f"map([{', '.join(parts[::2])}], [{', '.join(parts[1::2])}])"
        else:
            made = f"[{', '.join(parts)}]"
        return made if parts else cast(made, self.type, context)

    def simpler(self) -> Iterator[Node]:
        yield Literal(self.type, None)
        if self.type.kind is Kind.ARRAY:
            yield from self.cleared("parts")


@dataclass(frozen=True)
class Column(Expr):
    table: str
    """Empty for a key of USING, and for an output column in ORDER BY."""
    name: str

    def sql(self, context: Context) -> str:
        return f"{self.table}.{self.name}" if self.table else self.name


@dataclass(frozen=True)
class Template:
    """How each engine spells an operation. `{0}`, `{1}` and so on stand for the arguments."""

    tarn: str
    duckdb: str = ""
    """Empty if it is the same."""

    def fill(self, context: Context, arguments: tuple[Node, ...], **named: str) -> str:
        template = context.choose(self.tarn, self.duckdb or self.tarn)
        return template.format(*(argument.sql(context) for argument in arguments), **named)


@dataclass(frozen=True)
class Call(Expr):
    """A scalar function or an operator. An argument may be a query, as for EXISTS."""

    template: Template
    arguments: tuple[Node, ...]

    def sql(self, context: Context) -> str:
        return self.template.fill(context, self.arguments)


@dataclass(frozen=True)
class Guarded(Call):
    """A call that fails on some rows. Its SELECT adds `guard` to the WHERE clause, to keep those rows out."""

    guard: Template


@dataclass(frozen=True)
class InList(Expr):
    needle: Expr
    operator: str
    items: tuple[Expr, ...]

    def sql(self, context: Context) -> str:
        return f"({self.needle.sql(context)} {self.operator} ({context.join(self.items)}))"

    def simpler(self) -> Iterator[Node]:
        yield from super().simpler()
        yield from (self.changed(items=items) for items in omitting_one(self.items) if items)


def as_key(expr: Expr, context: Context) -> str:
    """In GROUP BY and ORDER BY, a bare constant would be a position or an error."""
    return cast(expr.sql(context), expr.type, context) if isinstance(expr, Literal) else expr.sql(context)


@dataclass(frozen=True)
class SortKey(Node):
    expr: Expr
    direction: str = ""

    def sql(self, context: Context) -> str:
        # Unless told otherwise, Tarn sorts NULL as the largest value, and DuckDB puts it last.
        direction = context.choose("DESC", "DESC NULLS FIRST") if self.direction == "DESC" else self.direction
        return f"{as_key(self.expr, context)} {direction}".rstrip()

    def simpler(self) -> Iterator[Node]:
        if self.direction:
            yield self.changed(direction="")


@dataclass(frozen=True)
class Over(Node):
    partition: tuple[Expr, ...]
    order: tuple[SortKey, ...]
    frame: str | None
    total: bool
    """Whether the result depends on the order of peers, so that ties must be broken."""

    def sql(self, context: Context) -> str:
        partition = ", ".join(as_key(key, context) for key in self.partition)
        order = ", ".join([key.sql(context) for key in self.order] + list(context.row_key if self.total else ()))
        clauses = [partition and f"PARTITION BY {partition}", order and f"ORDER BY {order}", self.frame]
        return f"({' '.join(filter(None, clauses))})"

    def simpler(self) -> Iterator[Node]:
        return self.cleared("partition", "frame", "order")


@dataclass(frozen=True)
class Aggregate(Expr):
    """An aggregate or a window function.

    Its template says where `{distinct}` and `{order}` go, and the `{tail}` of FILTER and OVER.
    """

    template: Template
    arguments: tuple[Expr, ...]
    distinct: bool = False
    order: tuple[SortKey, ...] = ()
    filter: Expr | None = None
    over: Over | None = None

    def sql(self, context: Context) -> str:
        # Rows that tie on the argument too are interchangeable.
        keys = self.order + tuple(SortKey(argument) for argument in self.arguments[:1])
        order = "" if self.over else f" ORDER BY {context.join(keys)}"
        tail = f" FILTER (WHERE {self.filter.sql(context)})" if self.filter else ""
        tail += context.clause("OVER", self.over)
        distinct = "DISTINCT " if self.distinct else ""
        return self.template.fill(context, self.arguments, distinct=distinct, order=order, tail=tail)

    def simpler(self) -> Iterator[Node]:
        yield from super().simpler()
        yield from self.cleared("filter", "order")
        if self.distinct:
            yield self.changed(distinct=False)
