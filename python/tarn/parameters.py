"""Python values as the JSON that the server takes."""

import datetime
import decimal
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

Parameters = Sequence[Any] | Mapping[str, Any]


def encode_parameters(parameters: Parameters) -> object:
    if isinstance(parameters, Mapping):
        return {name: _parameter(value) for name, value in parameters.items()}
    if isinstance(parameters, str | bytes):
        raise TypeError("parameters are a list or a dict; write [value] for one")
    return [_parameter(value) for value in parameters]


def _plain(value: Any) -> Any:
    """The value of a NumPy, pandas or Arrow scalar or array, in Python's own types."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value.to_pylist()
    # pandas' missing values, recognized without importing pandas.
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if hasattr(value, "to_list"):
        return value.to_list()
    if hasattr(value, "tolist"):
        # NumPy would give nanoseconds as an integer.
        has_nanoseconds = str(getattr(value, "dtype", "")) == "datetime64[ns]"
        return (value.astype("datetime64[us]") if has_nanoseconds else value).tolist()
    return value


def _utc_text(value: datetime.datetime) -> str:
    """A time without a zone counts as UTC, as it does in SQL."""
    if value.utcoffset() is not None:
        value = value.astimezone(datetime.UTC)
    return value.replace(tzinfo=None).isoformat(" ", "microseconds")


def _parameter(value: Any) -> object:
    """A value that JSON cannot carry exactly is sent as text, with its SQL type."""
    match value := _plain(value):
        case None | bool() | str():
            return value
        case numbers.Integral():
            return int(value)
        case float():
            return {"type": "DOUBLE", "value": repr(value)}
        case decimal.Decimal() if value.is_finite():
            return {"type": "DECIMAL", "value": f"{value:f}"}
        case datetime.datetime():
            return {"type": "TIMESTAMP", "value": _utc_text(value)}
        case datetime.date():
            return {"type": "DATE", "value": value.isoformat()}
        case bytes() | bytearray():
            return {"type": "BINARY", "value": value.hex()}
        case list() | tuple():
            return [_parameter(item) for item in value]
    raise TypeError(f"{value!r:.60} cannot be a parameter")


def encode_cell(value: Any) -> object:
    """A value in a record for an endpoint, which knows the type of each column."""
    match value := _plain(value):
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case decimal.Decimal():
            return f"{value:f}"
        case datetime.datetime():
            return _utc_text(value)
        case datetime.date():
            return value.isoformat()
        case bytes() | bytearray():
            return value.hex()
        case list() | tuple():
            return [encode_cell(item) for item in value]
        case Mapping():
            return {name: encode_cell(item) for name, item in value.items()}
    return value
