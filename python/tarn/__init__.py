"""Tarn from Python.

    with tarn.connect("warehouse") as connection:
        frame = connection.sql("SELECT * FROM flights WHERE dest = ?", ["ATL"]).to_pandas()

A `Connection` is a session on a Tarn server: one of its own for a local warehouse, or any other by URL.
Rows travel as Arrow in both directions. `tarn.feature_engineering` writes the SQL for features and models.
"""

from .connection import Connection, connect
from .errors import (
    ConflictError,
    DeniedError,
    Error,
    InternalError,
    InvalidError,
    MissingError,
    ResourcesError,
    ServerError,
    SessionError,
    StorageError,
)
from .names import quote_identifier, quote_name, quote_text
from .result import Result

__all__ = [
    "ConflictError",
    "Connection",
    "DeniedError",
    "Error",
    "InternalError",
    "InvalidError",
    "MissingError",
    "ResourcesError",
    "Result",
    "ServerError",
    "SessionError",
    "StorageError",
    "connect",
    "quote_identifier",
    "quote_name",
    "quote_text",
]
