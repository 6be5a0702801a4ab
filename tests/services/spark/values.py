"""Column types, random values of them, and their SQL.

A type is a name, an `Array`, a `Map` from text, or a dictionary of a struct's fields. A value is as `Engine.rows`
gives it.
"""

from dataclasses import dataclass

TEXTS = ["São Paulo", "a b", " edge ", "100%", "%20", "a+b", "a/b", "10:30", "k=v", "it's", "日本 🦀", "a#b?c", "null"]
# Longer than the 32 characters that Spark keeps in a file's statistics.
TEXTS.append("z" * 40 + "é")
TIMES = ["1969-12-31 23:59:59.999999", "2024-01-01 00:00:00.000000", "2024-02-29 10:20:30.000999"]

SAMPLES = {
    "BOOLEAN": [False, True],
    "SMALLINT": [-32768, 0, 7, 32767],
    "INT": [-(2**31), -1, 0, 3, 2**31 - 1],
    "BIGINT": [-(2**53) - 1, 0, 5, 2**53 + 1],
    "FLOAT": [-0.25, 0.0, 1.5],
    "DOUBLE": [-1e300, 0.0, 0.1, 2.5],
    "DECIMAL(6, 2)": [-9999.99, 0.0, 0.1, 12.34],
    "DECIMAL(14, 4)": [-1234567890.1234, 0.0001, 12.34],
    "STRING": TEXTS,
    "DATE": ["1969-12-31", "2024-02-29", "2024-03-01"],
    "TIMESTAMP_LTZ": TIMES,
    "TIMESTAMP_NTZ": TIMES,
}
WIDER = {"SMALLINT": "INT", "INT": "BIGINT", "FLOAT": "DOUBLE", "DECIMAL(6, 2)": "DECIMAL(14, 4)"}


@dataclass
class Array:
    element: object


@dataclass
class Map:
    value: object


def random_value(random, kind):
    if random.random() < 0.15:
        return None
    match kind:
        case dict():
            return {name: random_value(random, field) for name, field in kind.items()}
        case Array(element):
            return [random_value(random, element) for _ in range(random.randint(1, 3))]
        case Map(value):
            return {key: random_value(random, value) for key in random.sample(TEXTS, 2)}
    return random.choice(SAMPLES[kind])


def columns_sql(columns):
    return ", ".join(f"{name} {type_sql(kind)}" for name, kind in columns.items())


def type_sql(kind):
    match kind:
        case dict():
            return f"STRUCT<{columns_sql(kind)}>"
        case Array(element):
            return f"ARRAY<{type_sql(element)}>"
        case Map(value):
            return f"MAP<STRING, {type_sql(value)}>"
    return kind


def value_sql(engine, kind, value):
    if value is None:
        return f"CAST(NULL AS {type_sql(kind)})"
    match kind:
        case dict():
            fields = (f"'{name}', {value_sql(engine, field, value[name])}" for name, field in kind.items())
            return f"named_struct({', '.join(fields)})"
        case Array(element):
            return f"array({', '.join(value_sql(engine, element, item) for item in value)})"
        case Map(item):
            keys = value_sql(engine, Array("STRING"), list(value))
            return engine.map(keys, value_sql(engine, Array(item), list(value.values())))
        case "STRING":
            return engine.text(value)
    return f"CAST('{value}' AS {kind})"


def rows_sql(engine, columns, rows):
    """A query that gives these columns of the rows."""
    tuples = (", ".join(value_sql(engine, kind, row[name]) for name, kind in columns.items()) for row in rows)
    return f"SELECT * FROM VALUES {', '.join(f'({each})' for each in tuples)} AS given({', '.join(columns)})"
