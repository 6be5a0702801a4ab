"""Random queries over small tables that are full of NULLs and repeats."""

import itertools
from random import Random

TABLES = {"a": ["k", "x", "p"], "b": ["k", "x", "q"], "c": ["y", "k", "r"], "nothing": ["k", "x", "s"]}
COMPARISONS = ["=", "=", "=", "<>", "<", ">="]
TOTALS = ["count(*)", "count({})", "sum({})", "max({})", "count(DISTINCT {})", "coalesce(min({}), 7)"]


def tables(random):
    """Statements that make them."""
    for name, columns in TABLES.items():
        values = ["NULL", 0, 1, 1, 2, 2, 3, 4]
        rows = [
            ", ".join(f"CAST({random.choice(values)} AS BIGINT)" for _ in columns) for _ in range(random.randint(4, 8))
        ]
        rows = f"(VALUES ({'), ('.join(rows)})) AS t({', '.join(columns)})"
        yield f"CREATE TABLE {name} AS SELECT * FROM {rows} WHERE {name != 'nothing'}"


class Queries:
    """`inner` lists the columns of the query being made, and `outer` those of the queries around it."""

    def __init__(self, random: Random):
        self.random, self.pick, self.names = random, random.choice, itertools.count()

    def chance(self, share):
        return self.random.random() < share

    def table(self):
        name, alias = self.pick([*"aaabbbccc", "nothing"]), f"t{next(self.names)}"
        return f"{name} AS {alias}", [f"{alias}.{column}" for column in TABLES[name]]

    def value(self, columns):
        column = self.pick(columns)
        return self.pick([column] * 6 + [f"{column} + 1", f"coalesce({column}, 0)", "2"])

    def link(self, inner, outer):
        sides = [self.value(inner), self.value(outer)]
        self.random.shuffle(sides)
        return f" {self.pick(COMPARISONS)} ".join(sides)

    def source(self, outer, depth):
        table, inner = self.table()
        terms = [self.link(inner, outer) for _ in range(self.pick([0, 1, 1, 1, 2]))]
        terms += [self.link(self.pick([inner, outer]), ["1"])] * self.chance(0.25)
        terms += [self.test(inner + outer * self.chance(0.4), depth + 1)] if depth < 1 and self.chance(0.15) else []
        return f"FROM {table}" + (" WHERE " + self.pick([" AND "] * 7 + [" OR "]).join(terms)) * bool(terms), inner

    def one(self, outer, depth):
        """A query with at most one row."""
        source, inner = self.source(outer, depth)
        total, value = self.pick(TOTALS).format(self.value(inner)), self.value(inner)
        return self.pick(
            [
                f"SELECT {total} AS v {source}",
                f"SELECT {total} + {self.value(outer)} AS v {source}",
                f"SELECT {total} AS v {source} HAVING count(*) {self.pick(['= 0', '< 2', '> 1'])}",
                f"SELECT {value} AS v {source} ORDER BY v {self.pick(['ASC', 'DESC'])} NULLS LAST LIMIT 1",
                f"SELECT {inner[0]} AS v {source} ORDER BY {inner[1]} NULLS LAST, v NULLS FIRST LIMIT 1 OFFSET 1",
            ]
        )

    def many(self, outer, depth):
        source, inner = self.source(outer, depth)
        value, (other, others) = self.value(inner), self.source(outer, 1)
        return self.pick(
            [f"SELECT {value} AS v {source}"] * 5
            + [
                self.one(outer, depth),
                f"SELECT DISTINCT {value} AS v {source}",
                f"SELECT {value} + {self.value(outer)} AS v {source}",
                f"SELECT {self.pick(TOTALS).format(value)} AS v {source} GROUP BY {inner[0]}",
                f"SELECT {value} AS v {source} ORDER BY v NULLS LAST LIMIT 2",
                f"SELECT count(*) OVER (PARTITION BY {inner[0]}) AS v {source}",
                f"SELECT {value} AS v {source} UNION ALL SELECT {self.value(others)} {other}",
            ]
        )

    def test(self, outer, depth=0):
        value, rows, no = self.value(outer), self.many(outer, depth), self.pick(["", "NOT "])
        return self.pick(
            [
                f"{no}EXISTS ({rows})",
                f"{value} {no}IN ({rows})",
                f"{value} {no}IN ({rows})",
                f"{value} {self.pick(COMPARISONS)} {self.pick(['ANY', 'ALL'])} ({rows})",
                f"{value} {self.pick(COMPARISONS)} ({self.one(outer, depth)})",
            ]
        )

    def subqueries(self):
        (table, columns), (other, others) = self.table(), self.table()
        test, plain = self.test(columns), self.link(columns, columns)
        return self.pick(
            [
                f"SELECT * FROM {table} WHERE {test}",
                f"SELECT * FROM {table} WHERE {test} AND {self.test(columns)}",
                f"SELECT * FROM {table} WHERE {test} OR {plain}",
                f"SELECT *, {test} AS found FROM {table}",
                f"SELECT *, ({self.one(columns, 0)}) AS found FROM {table}",
                f"SELECT {columns[0]}, sum(CASE WHEN {test} THEN 1 ELSE 0 END) AS n FROM {table} GROUP BY 1",
                f"SELECT * FROM {table} JOIN {other} ON {self.link(columns, others)} AND {self.test(columns + others)}",
            ]
        )

    def lateral(self):
        table, columns = self.table()
        rows = f"LATERAL ({self.many(columns, 0)}) AS l"
        joins = [f", {rows}", f"JOIN {rows} ON l.v >= {columns[0]}", f"LEFT JOIN {rows} ON true"]
        return f"SELECT * FROM {table} {self.pick(joins)}"

    def joins_by_name(self):
        names, aliases = self.random.sample(list(TABLES), 3), self.random.sample("efg", 3)
        joined = f"{names[0]} AS {aliases[0]}"
        for name, alias in list(zip(names, aliases, strict=True))[1 : self.pick([2, 3])]:
            joined += f" {self.pick(['', 'LEFT', 'RIGHT', 'FULL'])} JOIN {name} AS {alias} USING (k)"
        condition = self.pick(["true", "k > 1", "k IS NULL", f"{aliases[1]}.k IS NULL"])
        shapes = ["k, {1}.k, {0}.k {2}", "k + 1, {1}.* {2}", "k, count(*) {2} GROUP BY k", "DISTINCT k {2} ORDER BY k"]
        return "SELECT " + self.pick(shapes).format(*aliases[:2], f"FROM {joined} WHERE {condition}")

    def set_operations(self):
        width, sides = self.pick([1, 1, 2]), [self.table() for _ in range(3)]
        one, two, three = (f"SELECT {', '.join(self.random.sample(own, width))} FROM {table}" for table, own in sides)
        first, second = (self.pick(["EXCEPT ALL", "INTERSECT ALL"] * 2 + ["EXCEPT", "UNION ALL"]) for _ in range(2))
        return self.pick([f"{one} {first} {two}", f"{one} {first} {two} {second} {three}"])

    def lists(self):
        table, columns = self.table()
        items = [*columns[1:], "NULL", *"01234"]
        one, two = (
            f"{columns[0]} {self.pick(['', 'NOT'])} IN ({', '.join(self.random.sample(items, self.pick([1, 2, 5])))})"
            for _ in range(2)
        )
        both = f"{one} {self.pick(['AND', 'OR'])} {two}"
        return self.pick([f"SELECT * FROM {table} WHERE {both}", f"SELECT *, {both} AS found FROM {table}"])

    def condition(self, columns, depth=2):
        if depth and self.chance(0.75):
            one, two = self.condition(columns, depth - 1), self.condition(columns, depth - 1)
            return self.pick(
                [f"{one} AND {two}"] * 3 + [f"({one} OR {two})"] * 2 + [f"NOT ({one})", f"({one}) IS NOT TRUE"]
            )
        column, constant = self.pick(columns), self.pick(["1", "2", "2", "1 + 1"])
        comparison, value, no = self.pick(COMPARISONS), self.value(columns), self.pick(["", "NOT"])
        return self.pick(
            [
                f"{column} {comparison} {constant}",
                f"{constant} {comparison} {column}",
                f"{column} {comparison} {value}",
                f"{value} IS {no} NULL",
                f"({column} IS {no} DISTINCT FROM {value})",
                f"{column} {no} BETWEEN {constant} AND {value}",
                f"{column} {no} IN ({constant}, {self.pick([value, 3, 'NULL'])})",
                f"CASE WHEN {column} {comparison} {constant} THEN {value} END {comparison} 2",
            ]
        )

    def filters(self):
        (one, left), (two, right) = self.table(), self.table()
        columns = self.random.sample(left + right, self.pick([1, 2, 4]))
        on = self.pick([f"{left[0]} = {right[0]} AND ", ""]) + self.condition(columns, 1)
        rows = f"FROM {one} {self.pick(['', 'LEFT', 'RIGHT', 'FULL'])} JOIN {two} ON {on}"
        if self.chance(0.4):
            three, more = self.table()
            rows += (
                f" {self.pick(['', '', 'LEFT', 'RIGHT'])} JOIN {three} ON {self.pick(more)} = {self.pick(left + right)}"
            )
        value, total, test = self.value(columns), self.pick(TOTALS).format(self.value(columns)), self.condition(columns)
        grouped = f"SELECT {value} AS v, {total} AS n {rows} GROUP BY 1"
        return self.pick(
            [
                f"SELECT * {rows} WHERE {test}",
                f"SELECT * {rows} WHERE {test}",
                f"SELECT *, {test} AS found {rows}",
                f"SELECT {columns[0]} {rows} ORDER BY 1 {self.pick(['ASC', 'DESC'])} NULLS LAST LIMIT 3",
                f"SELECT {self.pick(['min', 'max'])}({columns[0]}) {rows} WHERE {test}",
                f"SELECT * FROM ({grouped}) WHERE {self.condition(['v', 'n'])}",
            ]
        )
