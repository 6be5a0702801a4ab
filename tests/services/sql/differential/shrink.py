"""Reduces a failing case to a small one that fails in the same way.

Candidates are made without regard to scope. One that names a column which is gone is refused by DuckDB, and so
does not count as failing.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from .case import Case
from .tree.expressions import Expr
from .tree.node import Node
from .tree.queries import Query, Statement
from .tree.tables import TARN


def shrink(case: Case, still_fails: Callable[[Case], bool], seconds: float) -> Case:
    """The smallest failing case that is found in the time given."""
    end = time.monotonic() + seconds
    tried = {case}
    while True:
        before = case
        for candidates in (without_unused_columns, smaller_statements, without_unused_columns, smaller_tables):
            # After a success, go on from the same position: the earlier candidates would mostly fail again.
            position = 0
            remaining = candidates(case)
            while (candidate := next(remaining, None)) is not None:
                if time.monotonic() > end:
                    return case
                if candidate not in tried and still_fails(candidate):
                    case = candidate
                    remaining = islice(candidates(case), position, None)
                else:
                    position += 1
                tried.add(candidate)
        if case == before:
            return case


def smaller_statements(case: Case) -> Iterator[Case]:
    statement = case.statement
    subqueries = [node for node in statement.walk() if isinstance(node, Query) and node is not statement]
    for candidates in (reversed(subqueries), variants(statement), substitutions(statement)):
        for candidate in candidates:
            assert isinstance(candidate, Statement)
            yield replace(case, statement=candidate)


def variants(node: Node) -> Iterator[Node]:
    """The tree with one node made simpler, for each node from the root down."""
    yield from node.simpler()
    for index, child in enumerate(node.children()):
        for variant in variants(child):
            yield with_child(node, index, variant)


def with_child(node: Node, index: int, replacement: Node) -> Node:
    children = list(node.children())
    children[index] = replacement
    remaining = iter(children)
    return node.map_children(lambda _: next(remaining))


def substitutions(root: Node) -> Iterator[Node]:
    """A grouping key must change everywhere at once."""
    for expr, uses in Counter(node for node in root.walk() if isinstance(node, Expr)).items():
        if uses > 1:
            yield from (substitute(root, expr, simpler) for simpler in variants(expr))


def substitute(node: Node, old: Node, new: Node) -> Node:
    return new if node == old else node.map_children(lambda child: substitute(child, old, new))


def without_unused_columns(case: Case) -> Iterator[Case]:
    names = set(re.findall(r"\w+", case.statement.sql(TARN)))
    yield replace(case, tables=tuple(table.keeping(names) for table in case.tables_used()))


def smaller_tables(case: Case) -> Iterator[Case]:
    tables = case.tables_used()
    for table in tables:
        for simpler in table.simpler():
            yield replace(case, tables=tuple(simpler if other is table else other for other in tables))
