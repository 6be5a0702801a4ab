"""Random expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from .. import datatypes as t
from ..datatypes import APPROXIMATE, BIGINT, BOOLEAN, Kind, Type
from ..tree.expressions import Aggregate, Call, Collection, Column, Expr, Guarded, InList, Over, SortKey, Template
from ..tree.queries import Query
from .aggregates import AGGREGATES, FRAME_VALUES, OFFSETS, RANKINGS, WINDOW_AGGREGATES
from .data import Dice, constant
from .functions import COMPARISONS, CONDITIONALS, FUNCTIONS, Function

DIRECTIONS = ["", "", "DESC", "DESC", "ASC NULLS FIRST", "DESC NULLS LAST"]
RANGE_DISTANCES = {
    Kind.INTEGER: ("0", "1", "2"),
    Kind.FLOAT: ("0", "1", "2"),
    Kind.DECIMAL: ("0", "1", "2"),
    Kind.DATE: ("INTERVAL '0 days'", "INTERVAL '1 day'", "INTERVAL '1 month'"),
    Kind.TIMESTAMP: ("INTERVAL '1 second'", "INTERVAL '1 day'", "INTERVAL '1 month'"),
}
RANGE_TYPES = (BIGINT, *t.SMALL_INTEGERS, t.DOUBLE, t.PRICE, t.DATE, t.TIMESTAMP, t.TIMESTAMPTZ)


@dataclass(frozen=True)
class Scope:
    """What an expression may contain."""

    terms: tuple[Expr, ...] = ()
    """The columns of the current query. After grouping, its keys and aggregates."""
    outer: tuple[Expr, ...] = ()
    """Terms of the enclosing queries."""
    subqueries: bool = True
    guards: bool = False
    """Whether the expression is evaluated after a WHERE clause, which can guard it."""

    def plain(self) -> Scope:
        return replace(self, subqueries=False)

    def for_subquery(self) -> tuple[Expr, ...]:
        return tuple(term for term in self.terms if is_visible_in_subquery(term)) + self.outer


def is_visible_in_subquery(term: Expr) -> bool:
    """An aggregate belongs to the outer query only if it names a column of that query."""
    if isinstance(term, Aggregate):
        has_bare_name = any(isinstance(part, Column) and part.table == "" for part in term.walk())
        return not term.over and not has_bare_name and any(map(is_visible_in_subquery, term.arguments))
    return isinstance(term, Column) and term.table != ""


class Subqueries(Protocol):
    def has_room(self) -> bool: ...

    def query(self, types: Sequence[Type], outer: tuple[Expr, ...]) -> Query: ...

    def single_row(self, type: Type, outer: tuple[Expr, ...]) -> Query: ...


class Expressions:
    def __init__(self, dice: Dice, types: Sequence[Type], subqueries: Subqueries) -> None:
        self.dice = dice
        self.types = types
        self.subqueries = subqueries

    def some_type(self, scope: Scope) -> Type:
        if scope.terms and self.dice.chance(0.85):
            return self.dice.choice(scope.terms).type
        return self.dice.choice(self.types if self.dice.chance(0.6) else t.TYPES)

    def comparable_type(self, scope: Scope) -> Type:
        """Maps have no order."""
        type = self.some_type(scope)
        return BIGINT if type.kind is Kind.MAP else type

    def narrower(self, type: Type, probability: float) -> Type:
        """Sometimes a type that is coerced to `type` where the two meet, and else `type` itself."""
        options = [narrow for narrow, wide in t.WIDENINGS if wide == type]
        return self.dice.choice(options) if options and self.dice.chance(probability) else type

    def key(self, scope: Scope) -> Expr:
        """Something to sort, group or partition by."""
        return self.value(self.comparable_type(scope), scope, self.dice.choice([0, 0, 0, 1]))

    def sort_keys(self, scope: Scope, count: int) -> tuple[SortKey, ...]:
        return tuple(SortKey(self.key(scope), self.dice.choice(DIRECTIONS)) for _ in range(count))

    def leaf(self, type: Type, scope: Scope) -> Expr:
        terms = scope.outer if scope.outer and self.dice.chance(0.15) else scope.terms
        matching = [term for term in terms if term.type == type]
        if matching and self.dice.chance(0.93):
            return self.dice.choice(matching)
        # Without a column of the type, a choice between constants still varies from row to row.
        if terms and not matching and self.dice.chance(0.4):
            options = (self.dice.choice(terms), constant(self.dice, type), constant(self.dice, type))
            return Call(type, Template("CASE WHEN {0} IS NULL THEN {1} ELSE {2} END"), options)
        return constant(self.dice, type, 0.07)

    def value(self, type: Type, scope: Scope, depth: int) -> Expr:
        if type == APPROXIMATE:
            return self.call(self.pick(FUNCTIONS, type, scope), scope, depth)
        if depth <= 0 or self.dice.chance(0.2):
            return self.leaf(type, scope)
        if type == BOOLEAN and self.dice.chance(0.8):
            return self.condition(scope, depth - 1)
        if self.wants_subquery(scope, 0.1):
            return Call(type, Template("({0})"), (self.subqueries.single_row(type, scope.for_subquery()),))
        if type.kind in (Kind.ARRAY, Kind.STRUCT) and self.dice.chance(0.3):
            parts = type.parts * 2 if type.kind is Kind.ARRAY else type.parts
            return Collection(type, tuple(self.value(part, scope, depth - 1) for part in parts))
        functions = [function for function in FUNCTIONS if function.result == type]
        if not functions or self.dice.chance(0.25):
            return self.call(self.dice.choice(CONDITIONALS[type]), scope, depth)
        return self.call(self.pick(functions, type, scope), scope, depth)

    def pick(self, functions: Sequence[Function], result: Type | None, scope: Scope) -> Function:
        """Prefers a function whose first argument can be a column. Any exact result will do for `None`."""
        if result is None:
            fitting = [function for function in functions if function.result != APPROXIMATE]
        else:
            fitting = [function for function in functions if function.result == result]
        fitting = [function for function in fitting if scope.guards or not function.guard]
        at_hand = {term.type for term in scope.terms}
        preferred = [function for function in fitting if at_hand.issuperset(function.parameters[:1])]
        return self.dice.choice(preferred if preferred and self.dice.chance(0.85) else fitting)

    def template(self, function: Function) -> Template:
        return function.template(self.dice.choice(function.options.split("|")))

    def call(self, function: Function, scope: Scope, depth: int) -> Expr:
        # A guard repeats the arguments, which therefore must not need guards themselves.
        if function.guard:
            scope = replace(scope, guards=False, subqueries=False)
        # DuckDB allows no subquery in a lambda.
        if "lambda" in function.duckdb:
            scope = scope.plain()
        arguments = tuple(self.value(parameter, scope, depth - 1) for parameter in function.parameters)
        if function.guard:
            return Guarded(function.result, self.template(function), arguments, Template(function.guard))
        return Call(function.result, self.template(function), arguments)

    def wants_subquery(self, scope: Scope, probability: float) -> bool:
        return scope.subqueries and self.subqueries.has_room() and self.dice.chance(probability)

    def condition(self, scope: Scope, depth: int) -> Expr:
        if depth > 0 and self.dice.chance(0.45):
            if self.dice.chance(0.15):
                return predicate("(NOT {0})", self.condition(scope, depth - 1))
            # The operands often test the same columns, which gives the simplifier something to do.
            if len(scope.terms) > 2 and self.dice.chance(0.3):
                scope = replace(scope, terms=tuple(self.dice.sample(scope.terms, self.dice.randint(1, 2))))
            operator = self.dice.choice(["AND", "OR"])
            operands = [self.condition(scope, depth - 1) for _ in range(2)]
            return predicate(f"({{0}} {operator} {{1}})", *operands)
        if scope.terms and self.dice.chance(0.06):
            return self.bounds(scope)
        if self.wants_subquery(scope, 0.2):
            return self.subquery_test(scope)
        if self.dice.chance(0.25):
            return self.call(self.pick(FUNCTIONS, BOOLEAN, scope), scope, depth + 1)
        return self.comparison(scope, depth)

    def comparison(self, scope: Scope, depth: int) -> Expr:
        type = self.comparable_type(scope)
        left = self.value(type, scope, self.dice.randint(0, depth))

        def operand() -> Expr:
            return constant(self.dice, type, 0.05) if self.dice.chance(0.55) else self.value(type, scope, depth)

        negation = self.dice.choice(["", "NOT "])
        match self.dice.choice(["compare"] * 5 + ["null", "null", "distinct", "between", "in"]):
            case "null":
                return predicate(f"({{0}} IS {negation}NULL)", left)
            case "distinct":
                return predicate(f"({{0}} IS {negation}DISTINCT FROM {{1}})", left, operand())
            case "between":
                return predicate(f"({{0}} {negation}BETWEEN {{1}} AND {{2}})", left, operand(), operand())
            case "in":
                items = tuple(operand() for _ in range(self.dice.choice([1, 2, 3, 5])))
                return InList(BOOLEAN, left, f"{negation}IN", items)
            case _:
                return predicate(f"({{0}} {self.operator()} {{1}})", left, operand())

    def bounds(self, scope: Scope) -> Expr:
        """Two comparisons of one term with constants, which may repeat or contradict each other."""
        type = self.comparable_type(scope)
        template = f"(({{0}} {self.operator()} {{1}}) AND ({{0}} {self.operator()} {{2}}))"
        return predicate(template, self.leaf(type, scope), constant(self.dice, type), constant(self.dice, type))

    def operator(self) -> str:
        return self.dice.choice(COMPARISONS.split("|"))

    def subquery_test(self, scope: Scope) -> Expr:
        # DuckDB takes a NULL inside a nested value as unknown in IN, ANY and ALL, but not in `=`.
        type = self.some_type(scope)
        type = BIGINT if type.parts else type
        types = [type, self.narrower(type, 0.3)]
        self.dice.shuffle(types)
        query = self.subqueries.query(types[:1], scope.for_subquery())
        negation = self.dice.choice(["", "NOT "])
        quantified = f"{self.operator()} {self.dice.choice(['ANY', 'ALL'])}"
        operator = self.dice.choice(["EXISTS", "EXISTS", f"{negation}IN", f"{negation}IN", quantified])
        if operator == "EXISTS":
            return Call(BOOLEAN, Template(f"({negation}EXISTS ({{0}}))"), (query,))
        needle = self.value(types[1], scope.plain(), self.dice.choice([0, 0, 1]))
        return Call(BOOLEAN, Template(f"({{0}} {operator} ({{1}}))"), (needle, query))

    def link(self, left: tuple[Expr, ...], right: tuple[Expr, ...]) -> Expr:
        """A condition between two sets of columns, for a join or a correlated subquery."""
        shared = [term.type for term in left if any(term.type == other.type for other in right)]
        type = self.dice.choice([type for type in shared if type.kind is not Kind.MAP] or [BIGINT])
        depths = [0, 0, 0, 0, 1]
        sides = [
            self.value(self.narrower(type, 0.1), Scope(left, subqueries=False), self.dice.choice(depths)),
            self.value(type, Scope(right, subqueries=False), self.dice.choice(depths)),
        ]
        self.dice.shuffle(sides)
        operator = self.dice.choice(["="] * 4 + ["IS NOT DISTINCT FROM", self.operator(), self.operator()])
        return predicate(f"({{0}} {operator} {{1}})", *sides)

    def aggregate(self, result: Type | None, scope: Scope) -> Aggregate:
        return self.aggregate_call(self.pick(AGGREGATES, result, scope), scope, None)

    def aggregate_call(self, function: Function, scope: Scope, over: Over | None) -> Aggregate:
        # An aggregate of outer columns alone would belong to the outer query.
        scope = replace(scope, outer=())
        arguments = tuple(self.value(type, scope, self.dice.choice([0, 0, 1, 2])) for type in function.parameters)
        is_ordered = "{order}" in function.tarn
        # With DISTINCT, a window has no order to list its values in.
        distinct = "{distinct}" in function.tarn and not (over and is_ordered) and self.dice.chance(0.2)
        order = self.sort_keys(scope.plain(), self.dice.randrange(3)) if is_ordered and not (distinct or over) else ()
        can_filter = function in AGGREGATES
        filter = self.condition(scope, 0) if can_filter and self.dice.chance(0.2) else None
        return Aggregate(function.result, self.template(function), arguments, distinct, order, filter, over)

    def window(self, result: Type | None, scope: Scope, may_break_ties: bool) -> Aggregate:
        """A window function. Unless `may_break_ties`, its result does not depend on the order of peers."""
        families = [WINDOW_AGGREGATES] * 3 + [RANKINGS] + ([OFFSETS, OFFSETS, FRAME_VALUES] if may_break_ties else [])
        families = [family for family in families if result is None or any(f.result == result for f in family)]
        family = self.dice.choice(families)
        functions = [function for function in family if may_break_ties or "{order}" not in function.tarn]
        function = self.pick(functions, result, scope)

        scope = replace(scope, outer=())
        partition = tuple(self.key(scope) for _ in range(self.dice.choice([0, 1, 1, 2])))
        order = self.sort_keys(scope.plain(), self.dice.choice([0, 1, 1, 2]))
        total = family is OFFSETS or family is FRAME_VALUES or "{order}" in function.tarn
        frame = None
        if (family is WINDOW_AGGREGATES or family is FRAME_VALUES) and self.dice.chance(0.75):
            unit = self.dice.choice(["ROWS", "ROWS", "GROUPS", "RANGE"] if may_break_ties else ["GROUPS", "RANGE"])
            total = total or unit == "ROWS"
            distances: Sequence[str] = ("0", "1", "2")
            if unit == "RANGE" and total:
                distances = ()
            elif unit == "RANGE":
                type = self.dice.choice([term.type for term in scope.terms if term.type in RANGE_TYPES] or [BIGINT])
                order = (SortKey(self.leaf(type, scope), self.dice.choice(DIRECTIONS)),)
                distances = RANGE_DISTANCES[type.kind]
            order = order or self.sort_keys(scope.plain(), 1)
            frame = self.frame(unit, distances)
        return self.aggregate_call(function, scope, Over(partition, order, frame, total))

    def frame(self, unit: str, distances: Sequence[str]) -> str:
        bounds = ["UNBOUNDED PRECEDING", *(f"{distance} PRECEDING" for distance in reversed(distances))]
        bounds += ["CURRENT ROW", *(f"{distance} FOLLOWING" for distance in distances), "UNBOUNDED FOLLOWING"]
        start = self.dice.choice([0, *range(len(bounds) - 1)])
        end = self.dice.randrange(max(start, 1), len(bounds))
        return f"{unit} BETWEEN {bounds[start]} AND {bounds[end]}"


def predicate(template: str, *arguments: Expr) -> Expr:
    return Call(BOOLEAN, Template(template), arguments)
