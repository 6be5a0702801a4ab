"""What all nodes share: rendering, traversal and rewriting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Dialect(Enum):
    TARN = "Tarn"
    DUCKDB = "DuckDB"


@dataclass(frozen=True)
class Context:
    """What a node needs to know to render itself."""

    dialect: Dialect
    row_key: tuple[str, ...] = ()
    """Expressions that tell the rows of the current SELECT apart. Windows break ties with them."""

    def choose(self, tarn: str, duckdb: str) -> str:
        return tarn if self.dialect is Dialect.TARN else duckdb

    def join(self, nodes: Iterable[Node], separator: str = ", ") -> str:
        return separator.join(node.sql(self) for node in nodes)

    def clause(self, keyword: str, node: Node | None) -> str:
        return "" if node is None else f" {keyword} {node.sql(self)}"


@dataclass(frozen=True)
class Node:
    """A node's children are those of its fields that hold a node, or a tuple of nodes."""

    def sql(self, context: Context) -> str:
        raise NotImplementedError

    def simpler(self) -> Iterator[Node]:
        """Smaller nodes that could take this one's place, smallest first. They need not be valid there."""
        return iter(())

    def changed(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def cleared(self, *names: str) -> Iterator[Self]:
        """This node without each of the named optional parts in turn."""
        for name in names:
            value = getattr(self, name)
            if isinstance(value, tuple):
                yield from (self.changed(**{name: rest}) for rest in omitting_one(value))
            elif value is not None:
                yield self.changed(**{name: None})

    def children(self) -> Iterator[Node]:
        for field in fields(self):
            value = getattr(self, field.name)
            yield from (part for part in (value if isinstance(value, tuple) else (value,)) if isinstance(part, Node))

    def walk(self) -> Iterator[Node]:
        """This node and its descendants, parents first."""
        yield self
        for child in self.children():
            yield from child.walk()

    def map_children(self, rewrite: Callable[[Node], Node]) -> Self:
        def visit(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(visit(part) for part in value)
            return rewrite(value) if isinstance(value, Node) else value

        return self.changed(**{field.name: visit(getattr(self, field.name)) for field in fields(self)})


def omitting_one(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    for index in range(len(items)):
        yield items[:index] + items[index + 1 :]
