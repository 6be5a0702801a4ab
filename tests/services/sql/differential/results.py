"""Turns each engine's values into one form, and compares results."""

import math
import re
import struct
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from .datatypes import APPROXIMATE, FIELD_NAMES, Kind, Type

Rows = list[tuple[object, ...]]

SECONDS = {"years": 360 * 86400, "mons": 30 * 86400, "days": 86400, "hours": 3600, "mins": 60, "secs": 1}


def normalize_rows(rows: Sequence[Sequence[object]], types: Sequence[Type]) -> Rows:
    return [tuple(normalize(value, type) for value, type in zip(row, types, strict=True)) for row in rows]


def normalize(value: Any, type: Type) -> object:
    """Takes a value from Tarn's JSON or from DuckDB. Values that SQL holds equal get the same `repr`."""
    if value is None:
        return None
    match type.kind:
        case Kind.INTEGER | Kind.DECIMAL:
            text = format(Decimal(value) if value else Decimal(0), "f")
            return Number(text.rstrip("0").rstrip(".") if "." in text else text)
        case Kind.FLOAT:
            return Number("NaN") if math.isnan(float(value)) else to_float(value, type)
        case Kind.BINARY:
            return value.hex() if isinstance(value, bytes) else value
        case Kind.DATE:
            return value.isoformat() if isinstance(value, date) else value
        case Kind.TIMESTAMP:
            return str(value if isinstance(value, date) else datetime.fromisoformat(value.removesuffix("Z")))
        case Kind.INTERVAL:
            return str(value if isinstance(value, timedelta) else parse_interval(value))
        case Kind.ARRAY:
            return [normalize(element, type.parts[0]) for element in value]
        case Kind.STRUCT:
            return {name: normalize(value[name], part) for name, part in zip(FIELD_NAMES, type.parts, strict=True)}
        case Kind.MAP:
            return {str(key): normalize(item, type.parts[1]) for key, item in value.items()}
        case _:
            return value


class Number(str):
    """An exact number, in its shortest digits."""

    def __repr__(self) -> str:
        return str(self)


def to_float(value: Any, type: Type) -> float:
    # Adding zero turns -0 into 0. They are equal, so a group or a sort may keep either.
    number = float(value) + 0.0
    return float(struct.unpack("f", struct.pack("f", number))[0]) if type.tarn == "FLOAT" else number


def parse_interval(text: str) -> timedelta:
    parts = re.findall(r"(-?[\d.]+) (\w+)", text)
    if not parts:
        raise ValueError(f"not an interval: {text}")
    return timedelta(microseconds=int(sum(Decimal(count) * SECONDS[unit] for count, unit in parts) * 1_000_000))


def agree(left: Rows, right: Rows, types: Sequence[Type], is_sorted: bool) -> bool:
    exact = len(types) - (types[-1] == APPROXIMATE)

    def position(row: tuple[object, ...]) -> tuple[str, str, float]:
        last = row[-1]
        return (repr(row[:exact]), "", last) if isinstance(last, float) else (repr(row[:exact]), repr(last), 0)

    def same(one: tuple[object, ...], other: tuple[object, ...]) -> bool:
        return repr(one[:exact]) == repr(other[:exact]) and all(map(is_close, one[exact:], other[exact:]))

    if not is_sorted:
        left = sorted(left, key=position)
        right = sorted(right, key=position)
    return len(left) == len(right) and all(map(same, left, right))


def is_close(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-9)
    return one == other
