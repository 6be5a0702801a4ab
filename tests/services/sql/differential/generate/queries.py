"""Random queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from ..datatypes import APPROXIMATE, BIGINT, BOOLEAN, Kind, Type
from ..tree.expressions import Aggregate, Call, Column, Expr, SortKey, Template
from ..tree.queries import (
    FILTERING_JOINS,
    CountOfLimit,
    Derived,
    GroupBy,
    Item,
    Join,
    Order,
    Query,
    Recursion,
    Row,
    Scan,
    Select,
    SetOperation,
    Source,
    Unnest,
    Values,
    With,
)
from ..tree.tables import Table
from .aggregates import AGGREGATES
from .data import Dice, constant
from .expressions import DIRECTIONS, Expressions, Scope, predicate

SET_OPERATORS = ["UNION ALL"] * 3 + ["UNION", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"]
JOINS = ["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "CROSS"] * 2 + list(FILTERING_JOINS)


@dataclass(frozen=True)
class Relation:
    """A source, and the columns that it puts in scope."""

    source: Source
    columns: tuple[Expr, ...]
    is_unique: bool = False
    """Whether no two rows have the same row key."""


def qualified(columns: Sequence[Column], alias: str) -> tuple[Expr, ...]:
    return tuple(column.changed(table=alias) for column in columns)


class Queries:
    """Makes the queries of one statement."""

    def __init__(self, dice: Dice, types: Sequence[Type], tables: Sequence[Table]) -> None:
        self.dice = dice
        self.types = types
        self.tables = tables
        self.expressions = Expressions(dice, types, self)
        self.numbers = count(1)
        self.ctes: list[tuple[str, tuple[Column, ...]]] = []
        # Each join, subquery and set operation takes one unit of room. That bounds the size of a statement.
        self.room = dice.choice([0, 1, 1, 2, 2, 3, 3, 4])

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def has_room(self) -> bool:
        return self.room > 0

    def take_room(self, probability: float) -> bool:
        taken = self.has_room() and self.dice.chance(probability)
        self.room -= taken
        return taken

    def statement(self) -> Query:
        if self.dice.chance(0.1):
            return self.filtered_scan()
        if self.dice.chance(0.1):
            return self.top_values()
        if self.dice.chance(0.04):
            return self.top_groups()
        if self.dice.chance(0.04):
            return self.steps()
        if self.dice.chance(0.03):
            limit, offset = self.dice.randrange(6), self.dice.choice([0, 0, 1, 3])
            return CountOfLimit(self.any_query(None, ()), limit, offset)
        return self.any_query(None, (), is_statement=True)

    def filtered_scan(self) -> Query:
        """A filter on few columns, which the scan can use to skip files and row groups."""
        relation = self.scan(self.dice.choice(self.tables[:-1]))
        scope = Scope(tuple(self.dice.sample(relation.columns, self.dice.randint(1, 2))), subqueries=False)
        where = self.expressions.condition(scope, self.dice.choice([0, 0, 1, 2]))
        return Select((Item(relation.columns[0], "id"),), relation.source, where)

    def steps(self) -> Query:
        """Nested subqueries without aliases, which give the same columns new values, often in the same way."""
        query = self.any_query(None, ())
        columns = query.columns()
        scope = Scope(columns, subqueries=False)
        items: tuple[Item, ...] = ()
        for _ in range(self.dice.randint(2, 4)):
            if not items or self.dice.chance(0.5):
                items = tuple(Item(self.expressions.value(column.type, scope, 1), column.name) for column in columns)
            where = self.expressions.condition(scope, 0) if self.dice.chance(0.2) else None
            query = Select(items, Derived(query, "", False), where)
        return query

    def top_values(self) -> Query:
        """A sort on a single key with a limit, which has optimizations that a sort with tie-breakers does not."""
        relation = self.derived(self.any_query(None, ()))
        select = Select((Item(self.expressions.key(Scope(relation.columns, subqueries=False)), "x"),), relation.source)
        return select.changed(order=self.order(select.columns(), None).changed(limit=self.dice.randint(1, 3)))

    def top_groups(self) -> Query:
        """The first few of the groups of one column, by a value that takes that column's name."""
        relation = self.scan(self.dice.choice(self.tables))
        key = self.dice.choice([term for term in relation.columns if term.type.kind is not Kind.MAP])
        select = Select((), relation.source, group=GroupBy((key,), None))
        scope = Scope((key,), subqueries=False)
        if self.dice.chance(0.3):
            select, scope = self.windowed(select, scope, None, is_unique=True)
        name = key.name if isinstance(key, Column) else "x"
        select = select.changed(items=(Item(self.expressions.key(scope), name),))
        return select.changed(order=self.order(select.columns(), None).changed(limit=self.dice.randint(1, 3)))

    def query(self, types: Sequence[Type], outer: tuple[Expr, ...]) -> Query:
        self.room -= 1
        return self.any_query(types, outer if self.dice.chance(0.7) else ())

    def single_row(self, type: Type, outer: tuple[Expr, ...]) -> Query:
        self.room -= 1
        outer = outer if self.dice.chance(0.7) else ()
        if self.dice.chance(0.6):
            relation, where = self.filtered(outer)
            total = self.expressions.aggregate(type, Scope(relation.columns))
            value = self.expressions.value(type, Scope((total,), outer), 1) if self.dice.chance(0.25) else total
            # The query must remain an aggregate, or it could give several rows.
            value = value if total in value.walk() else total
            having = self.expressions.condition(Scope((total,)), 0) if self.dice.chance(0.15) else None
            return Select((Item(value, self.name("c")),), relation.source, where, having=having)
        select = self.select([type], outer)
        return select.changed(order=(select.order or Order(())).changed(limit=1))

    def any_query(self, types: Sequence[Type] | None, outer: tuple[Expr, ...], is_statement: bool = False) -> Query:
        """A query with columns of the given types, or of any."""
        if self.take_room(0.1):
            return self.with_cte(types, outer)
        if self.take_room(0.15):
            return self.set_operation(types, outer)
        if not is_statement and self.dice.chance(0.07):
            types = types or [BIGINT, self.dice.choice(self.types)]
            rows = [
                Row(tuple(constant(self.dice, type, 0.25) for type in types)) for _ in range(self.dice.randint(1, 4))
            ]
            return Values(tuple(self.name("c") for _ in types), tuple(rows))
        return self.select(types, outer, is_statement)

    def set_operation(self, types: Sequence[Type] | None, outer: tuple[Expr, ...]) -> Query:
        operator = self.dice.choice(SET_OPERATORS)
        wide = self.any_query(types, outer)
        narrow = self.any_query([self.expressions.narrower(column.type, 0.4) for column in wide.columns()], outer)
        # In Tarn the other operators keep the types of their first input.
        if operator.startswith("UNION") and self.dice.chance(0.5):
            operation = SetOperation(operator, narrow, wide)
        else:
            operation = SetOperation(operator, wide, narrow)
        return operation.changed(order=self.order(operation.columns(), None) if self.dice.chance(0.25) else None)

    def with_cte(self, types: Sequence[Type] | None, outer: tuple[Expr, ...]) -> Query:
        name = self.name("w")
        definition = self.any_query(None, ())
        columns = definition.columns()
        recursion = None
        if self.dice.chance(0.35):
            columns = (Column(BIGINT, "", "depth"), *columns)
            recursion = self.recursion(name, columns)
        self.ctes.append((name, columns))
        body = self.any_query(types, outer)
        self.ctes.pop()
        return With(name, definition, body, recursion)

    def recursion(self, name: str, columns: tuple[Column, ...]) -> Recursion:
        alias = self.name("t")
        source: Source = Scan(name, alias, ())
        terms = qualified(columns, alias)
        if self.dice.chance(0.5):
            other = self.scan(self.dice.choice(self.tables))
            source = Join("INNER", source, other.source, self.expressions.link(terms, other.columns))
            terms += other.columns
        scope = Scope(terms, subqueries=False)
        cells = tuple(self.expressions.value(column.type, scope, 1) for column in columns[1:])
        where = self.expressions.condition(scope, 0) if self.dice.chance(0.3) else None
        return Recursion(self.dice.choice(["UNION ALL", "UNION"]), alias, cells, source, where)

    def scan(self, table: Table) -> Relation:
        alias = self.name("t")
        return Relation(Scan(table.name, alias, ("id",)), qualified(table.columns, alias), is_unique=True)

    def derived(self, query: Query, lateral: bool = False) -> Relation:
        alias = self.name("t")
        return Relation(Derived(query, alias, lateral), qualified(query.columns(), alias))

    def single_source(self, outer: tuple[Expr, ...]) -> Relation:
        if self.ctes and self.dice.chance(0.65):
            name, columns = self.dice.choice(self.ctes)
            alias = self.name("t")
            return Relation(Scan(name, alias, tuple(column.name for column in columns)), qualified(columns, alias))
        if self.take_room(0.35):
            return self.derived(self.any_query(None, outer if self.dice.chance(0.3) else ()))
        return self.scan(self.dice.choices(self.tables, [6, 6, 6, 6, 1])[0])

    def relation(self, outer: tuple[Expr, ...]) -> Relation:
        relation = self.single_source(outer)
        if isinstance(relation.source, Scan) and relation.is_unique and self.take_room(0.05):
            return self.join_using(relation)
        while self.take_room(0.35):
            relation = self.lateral_join(relation, outer) if self.dice.chance(0.2) else self.join(relation)
        return relation

    def join_using(self, left: Relation) -> Relation:
        right = self.scan(self.dice.choice(self.tables))
        join = Join(self.dice.choice(["INNER", "LEFT", "RIGHT", "FULL"]), left.source, right.source, using="k")
        return Relation(join, left.columns + right.columns + (Column(BIGINT, "", "k"),) * 4, is_unique=True)

    def join(self, left: Relation) -> Relation:
        right = self.single_source(())
        kind = self.dice.choice(JOINS)
        if kind not in FILTERING_JOINS and self.take_room(0.1):
            right = self.join(right)
        columns = left.columns + right.columns
        on = None
        if kind != "CROSS":
            on = self.expressions.link(left.columns, right.columns)
            if self.dice.chance(0.4):
                # Neither engine has every kind of subquery in an outer join's ON.
                extra = self.expressions.condition(Scope(columns, subqueries=kind == "INNER"), 1)
                on = predicate(self.dice.choice(["({0} AND {1})"] * 4 + ["({0} OR {1})", "{1}"]), on, extra)
        if kind in FILTERING_JOINS:
            columns = left.columns if kind.startswith("LEFT") else right.columns
        return Relation(Join(kind, left.source, right.source, on), columns, left.is_unique and right.is_unique)

    def lateral_join(self, left: Relation, outer: tuple[Expr, ...]) -> Relation:
        arrays = [column for column in left.columns if column.type.kind is Kind.ARRAY]
        if arrays and self.dice.chance(0.6):
            array = self.dice.choice(arrays)
            alias = self.name("t")
            element = Column(array.type.parts[0], alias, "element")
            return Relation(Join("CROSS", left.source, Unnest(array, alias)), (*left.columns, element))
        right = self.derived(self.any_query(None, left.columns + outer), lateral=True)
        kind = self.dice.choice(["CROSS", "INNER", "LEFT"])
        # DuckDB takes no other condition than `true` for a LEFT JOIN LATERAL.
        on = {"INNER": self.expressions.link(left.columns, right.columns), "LEFT": predicate("true")}.get(kind)
        return Relation(Join(kind, left.source, right.source, on), left.columns + right.columns)

    def filtered(self, outer: tuple[Expr, ...]) -> tuple[Relation, Expr | None]:
        """A FROM clause and its WHERE clause."""
        relation = self.relation(outer)
        where = None
        if self.dice.chance(0.3 if outer else 0.45):
            where = self.expressions.condition(Scope(relation.columns, outer), self.dice.choice([0, 1, 1, 2]))
        elif isinstance(relation.source, Join) and self.dice.chance(0.4):
            # An equality across a join can become one of its keys.
            middle = self.dice.randrange(len(relation.columns))
            where = self.expressions.link(relation.columns[:middle], relation.columns[middle:])
        if outer and self.dice.chance(0.8):
            link = self.expressions.link(relation.columns, outer)
            where = (
                predicate(self.dice.choice(["({0} AND {1})"] * 5 + ["({0} OR {1})"]), link, where) if where else link
            )
        return relation, where

    def select(self, types: Sequence[Type] | None, outer: tuple[Expr, ...], is_statement: bool = False) -> Select:
        if self.dice.chance(0.03):
            return Select(self.items(types, Scope((), outer)))

        # Each clause decides what the later ones can refer to.
        relation, where = self.filtered(outer)
        select = Select((), relation.source, where)
        rows = Scope(relation.columns, outer, guards=True)
        scope = rows
        is_grouped = self.dice.chance(0.3)
        if is_grouped:
            select, scope = self.grouped(select, rows, types)
        is_windowed = (select.group is not None or not is_grouped) and self.dice.chance(0.2)
        ungrouped = scope
        if is_windowed:
            select, scope = self.windowed(select, scope, types, relation.is_unique or is_grouped)
        select = select.changed(items=self.items(types, scope))
        if is_grouped and not select.group and not any(term in scope.terms for term in select.walk()):
            select = select.changed(having=None)

        if self.dice.chance(0.1):
            select = select.changed(distinct=True)
        elif not is_grouped and not is_windowed and self.dice.chance(0.06):
            select = select.changed(distinct_on=(self.expressions.key(Scope(relation.columns, subqueries=False)),))
        elif is_statement and self.dice.chance(0.15):
            if is_grouped:
                last: Expr = self.expressions.aggregate(APPROXIMATE, rows)
            elif is_windowed:
                last = self.expressions.window(APPROXIMATE, ungrouped, may_break_ties=False)
            else:
                last = self.expressions.value(APPROXIMATE, scope, 2)
            select = select.changed(items=(*select.items, Item(last, self.name("c"))))

        if self.dice.chance(0.3):
            can_sort_by_input = not select.distinct and (select.group is not None or not is_grouped)
            hidden = Scope(scope.terms, subqueries=False) if can_sort_by_input else None
            select = select.changed(order=self.order(select.columns(), hidden))
        return select

    def items(self, types: Sequence[Type] | None, scope: Scope) -> tuple[Item, ...]:
        types = types or [self.expressions.some_type(scope) for _ in range(self.dice.randint(1, 4))]
        depths = [0, 0, 0, 1, 1, 2, 3]
        values = [self.expressions.value(type, scope, self.dice.choice(depths)) for type in types]
        # Names repeat from one query to the next, and some are those of other columns of the tables.
        names = self.dice.sample(["id", "n", "x", "y", "z"], len(values))
        return tuple(map(Item, values, names))

    def grouped(self, select: Select, rows: Scope, types: Sequence[Type] | None) -> tuple[Select, Scope]:
        key_scope = Scope(rows.terms, subqueries=False)
        keys = tuple(
            dict.fromkeys(self.expressions.key(key_scope) for _ in range(self.dice.choice([0, 1, 1, 1, 2, 3])))
        )
        wanted: Sequence[Type | None] = types or [None] * self.dice.randint(1, 3)
        terms = keys + tuple(self.expressions.aggregate(type, rows) for type in wanted)
        if keys:
            form = self.dice.choice(["ROLLUP", "CUBE", "GROUPING SETS"]) if self.dice.chance(0.25) else None
            select = select.changed(group=GroupBy(keys, form))
            if form and isinstance(keys[0], Column):
                terms += (Call(BIGINT, Template("grouping({0})"), keys[:1]),)
        scope = Scope(terms, rows.outer)
        if self.dice.chance(0.3):
            select = select.changed(having=self.expressions.condition(scope, 1))
        return select, scope

    def windowed(
        self, select: Select, scope: Scope, types: Sequence[Type] | None, is_unique: bool
    ) -> tuple[Select, Scope]:
        # Identical rows can be numbered in any order. That is harmless once, but two numberings could pair up in
        # several ways. With grouping sets, even rows with the same key differ.
        may_break_ties = not (select.group and select.group.form)
        windows: list[Aggregate] = []
        for _ in range(self.dice.choice([1, 1, 2, 3])):
            type = self.dice.choice(types) if types else None
            if not may_break_ties and not any(f.result == type and "{order}" not in f.tarn for f in AGGREGATES):
                type = None
            window = self.expressions.window(type, scope, may_break_ties)
            windows.append(window)
            may_break_ties = may_break_ties and (is_unique or not (window.over and window.over.total))
        if self.dice.chance(0.15):
            tested = Call(BOOLEAN, Template("({0} IS NOT NULL)"), (windows[0],))
            condition = self.expressions.comparison(Scope((windows[0],), subqueries=False), 0)
            select = select.changed(qualify=condition if windows[0] in condition.walk() else tested)
        weight = max(1, len(scope.terms) // len(windows))
        return select, replace(scope, terms=scope.terms + tuple(windows) * weight, guards=False)

    def order(self, columns: Sequence[Column], hidden: Scope | None) -> Order:
        """Sorts by output columns, and perhaps by expressions over `hidden`."""
        sortable = [column for column in columns if column.type != APPROXIMATE and column.type.kind is not Kind.MAP]
        chosen = self.dice.sample(sortable, min(len(sortable), self.dice.randint(1, 2)))
        keys = tuple(SortKey(column, self.dice.choice(DIRECTIONS)) for column in chosen)
        if hidden and self.dice.chance(0.4):
            keys = self.expressions.sort_keys(hidden, 1) + keys
        limit = self.dice.choice([None] * 6 + [1, 2, 3] * 3 + [0, 5, 5, 100])
        return Order(keys, limit, self.dice.choice([None, None, None, None, 0, 1, 1, 2, 4]))
