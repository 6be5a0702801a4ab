"""The types of generated expressions, and the values that each can have.

Several types here share one SQL type, and differ in their range of values:

- A small type, such as `TINYINT`, holds values near zero. No function returns a larger one.
- `BIGINT`, `DOUBLE` and `DECIMAL` hold the results of arithmetic. They are multiplied only by small types, so
  they grow slowly. Floats are multiples of a power of two, so their sums are exact in any order.
- An `ANY_` type holds the extremes of its SQL type. It is compared, sorted and converted, but not calculated with.
"""

from dataclasses import dataclass, field
from enum import Enum, auto


class Kind(Enum):
    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    DECIMAL = auto()
    TEXT = auto()
    BINARY = auto()
    DATE = auto()
    TIMESTAMP = auto()
    INTERVAL = auto()
    ARRAY = auto()
    STRUCT = auto()
    MAP = auto()


@dataclass(frozen=True)
class Type:
    label: str
    """Identifies the type, and names table columns that have it."""
    kind: Kind = field(compare=False)
    tarn: str = field(compare=False)
    duckdb: str = field(compare=False)
    values: tuple[str, ...] = field(compare=False, default=())
    """The values of a scalar type, as text that casts to it."""
    parts: tuple["Type", ...] = field(compare=False, default=())
    """An array's element, a struct's fields, or a map's key and value."""


FIELD_NAMES = ("p", "q")


def scalar(label: str, kind: Kind, name: str, values: str, duckdb: str = "") -> Type:
    return Type(label, kind, name, duckdb or name, tuple(values.split("|")))


def array_of(element: Type) -> Type:
    return Type(f"{element.label}_array", Kind.ARRAY, f"ARRAY<{element.tarn}>", f"{element.duckdb}[]", (), (element,))


def struct_of(p: Type, q: Type) -> Type:
    tarn = f"STRUCT<p {p.tarn}, q {q.tarn}>"
    duckdb = f"STRUCT(p {p.duckdb}, q {q.duckdb})"
    return Type(f"{p.label}_{q.label}_struct", Kind.STRUCT, tarn, duckdb, (), (p, q))


def map_of(key: Type, value: Type) -> Type:
    tarn = f"MAP<{key.tarn}, {value.tarn}>"
    duckdb = f"MAP({key.duckdb}, {value.duckdb})"
    return Type(f"{key.label}_{value.label}_map", Kind.MAP, tarn, duckdb, (), (key, value))


def signed_range(bits: int) -> str:
    largest = 2 ** (bits - 1) - 1
    return f"0|1|-1|{largest}|{largest - 1}|{-largest - 1}"


SMALL = "1|0|2|3|-1|-2|5"
FRACTIONS = "1|0|-0.0|0.5|-1.5|2|2.5|NaN|inf|-inf"
INSTANTS = (
    "2024-01-31 00:00:00|2024-01-31 10:30:00|2024-02-29 23:59:59.999999|2024-03-01 00:00:00|2024-03-31 01:30:00"
    "|2023-12-31 23:00:00.5|1970-01-01 00:00:00|1969-12-31 23:59:59.25"
)
WORDS = "a||b|A|ab|abc|a b| a |1|2|-3|é|añb|日本|😀|a%|a_c|it's|a,b|NULL|a text of more than twelve bytes"

BOOLEAN = scalar("flag", Kind.BOOLEAN, "BOOLEAN", "true|false")
TINYINT = scalar("i8", Kind.INTEGER, "TINYINT", SMALL)
SMALLINT = scalar("i16", Kind.INTEGER, "SMALLINT", SMALL)
INT = scalar("i32", Kind.INTEGER, "INT", SMALL)
UNSIGNED = scalar("u32", Kind.INTEGER, "INT UNSIGNED", "1|0|2|3|5", duckdb="UINTEGER")
BIGINT = scalar("n", Kind.INTEGER, "BIGINT", "1|0|1|2|2|3|4|-1|10")
FLOAT = scalar("f32", Kind.FLOAT, "FLOAT", FRACTIONS)
DOUBLE = scalar("f64", Kind.FLOAT, "DOUBLE", FRACTIONS)
PRICE = scalar("price", Kind.DECIMAL, "DECIMAL(5, 2)", "1|0|0.1|0.25|-1.5|2|2.5|-0.05|9.99")
DECIMAL = scalar("amount", Kind.DECIMAL, "DECIMAL(18, 4)", "1|0|0.1|0.0001|-1.5|2|2.5|1.005|-12.3456")
TEXT = scalar("s", Kind.TEXT, "STRING", WORDS)
BINARY = scalar("bytes", Kind.BINARY, "BYTEA", "61||00|6162|ff|00ff|c3a9")
DATE = scalar("d", Kind.DATE, "DATE", "2024-01-31|2024-02-29|2024-03-01|2023-12-31|1970-01-01|1969-12-31|2021-01-03")
TIMESTAMP = scalar("ts", Kind.TIMESTAMP, "TIMESTAMP", INSTANTS)
# Tarn's time zone is always UTC, so there its instants behave as DuckDB's plain timestamps do.
TIMESTAMPTZ = scalar("tz", Kind.TIMESTAMP, "TIMESTAMPTZ", INSTANTS, duckdb="TIMESTAMP")
# No months: 1 month equals 30 days but adds differently, so it would matter which of the two a group keeps.
INTERVAL = scalar("span", Kind.INTERVAL, "INTERVAL", "1 day|24 hours|0 days|90 minutes|-1 day|2 days|36 hours|1 second")

ANY_TINYINT = scalar("any_i8", Kind.INTEGER, "TINYINT", signed_range(8))
ANY_SMALLINT = scalar("any_i16", Kind.INTEGER, "SMALLINT", signed_range(16) + "|128")
ANY_INT = scalar("any_i32", Kind.INTEGER, "INT", signed_range(32) + "|32768|16777217")
ANY_BIGINT = scalar("any_i64", Kind.INTEGER, "BIGINT", signed_range(64) + f"|{2**31}|{2**53}|{2**53 + 1}")
ANY_UNSIGNED = scalar("any_u64", Kind.INTEGER, "BIGINT UNSIGNED", f"0|1|{2**63}|{2**64 - 1}", duckdb="UBIGINT")
ANY_DOUBLE = scalar("any_f64", Kind.FLOAT, "DOUBLE", "0.1|0|-0.0|1|1e300|-1e300|5e-324|1e19|NaN|inf|-inf")
ANY_DECIMAL = scalar("any_dec", Kind.DECIMAL, "DECIMAL(38, 10)", f"1|0|0.1|0.0000000001|{'9' * 27}.5|-{'9' * 27}.5")
ANY_DATE = scalar("any_d", Kind.DATE, "DATE", "2024-01-31|0001-01-01|9999-12-31|1582-10-10|2262-04-12|1970-01-01")
ANY_TIMESTAMP = scalar(
    "any_ts",
    Kind.TIMESTAMP,
    "TIMESTAMP",
    "2024-01-31 00:00:00|0001-01-01 00:00:00|9999-12-31 23:59:59.999999|2262-04-12 00:00:00|1969-12-31 23:59:59.9995",
)

# The engines may round this differently, so it is only ever the last column of a statement's result.
APPROXIMATE = scalar("approximate", Kind.FLOAT, "DOUBLE", "1")

NUMBERS = array_of(BIGINT)
TEXTS = array_of(TEXT)
PAIR = struct_of(BIGINT, TEXT)

SMALL_INTEGERS = (TINYINT, SMALLINT, INT)
ANY_INTEGERS = (ANY_TINYINT, ANY_SMALLINT, ANY_INT, ANY_BIGINT, ANY_UNSIGNED)
SCALARS = (
    *(BOOLEAN, *SMALL_INTEGERS, UNSIGNED, BIGINT, FLOAT, DOUBLE, PRICE, DECIMAL, TEXT, BINARY),
    *(DATE, TIMESTAMP, TIMESTAMPTZ, INTERVAL, *ANY_INTEGERS, ANY_DOUBLE, ANY_DECIMAL, ANY_DATE, ANY_TIMESTAMP),
)
NESTED = (
    *(NUMBERS, TEXTS, array_of(DOUBLE), array_of(PAIR)),
    *(PAIR, struct_of(DOUBLE, NUMBERS), map_of(TEXT, BIGINT), map_of(BIGINT, TEXT)),
)
TYPES = SCALARS + NESTED

# Pairs of a type and another that holds all of its values. Where the two meet, the result has the second.
WIDENINGS = (
    *((narrow, BIGINT) for narrow in (*SMALL_INTEGERS, UNSIGNED)),
    *((narrow, ANY_BIGINT) for narrow in ANY_INTEGERS[:3]),
    *((BIGINT, DOUBLE), (INT, DOUBLE), (FLOAT, DOUBLE), (DOUBLE, ANY_DOUBLE)),
    *((INT, DECIMAL), (PRICE, DECIMAL), (PRICE, ANY_DECIMAL)),
    *((DATE, TIMESTAMP), (TIMESTAMP, TIMESTAMPTZ), (DATE, TIMESTAMPTZ)),
    *((ANY_DATE, ANY_TIMESTAMP), (TIMESTAMP, ANY_TIMESTAMP)),
    (NUMBERS, array_of(DOUBLE)),
)
