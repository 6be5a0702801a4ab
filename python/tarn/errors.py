"""Errors, with a class for each way in which a caller might respond."""

import json


class Error(Exception):
    """The base of Tarn's errors. `line` and `column` count from 1, in the statement that failed."""

    def __init__(self, message: str, help: str | None = None, line: int | None = None, column: int | None = None):
        super().__init__(message, help, line, column)
        self.message = message
        self.help = help
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return self.message + (f"\nhelp: {self.help}" if self.help else "")


class InvalidError(Error):
    """The statement or its data is at fault; change it."""


class MissingError(Error):
    """The named object does not exist."""


class DeniedError(Error):
    """The token is not valid or has expired, or its user lacks a privilege."""


class ConflictError(Error):
    """A concurrent change conflicted with the statement; run the statement again."""


class ResourcesError(Error):
    """The statement exceeded a limit of the server, such as its memory."""


class StorageError(Error):
    """A file or a store could not be read or written."""


class InternalError(Error):
    """A fault in Tarn or in a table function."""


class ServerError(Error):
    """The server did not start, cannot be reached, or broke off. A statement may or may not have run."""


class SessionError(Error):
    """The connection is closed, or the server has ended its session. The statement did not run."""


KINDS = {
    "invalid": InvalidError,
    "missing": MissingError,
    "denied": DeniedError,
    "conflict": ConflictError,
    "resources": ResourcesError,
    "storage": StorageError,
}


def from_json(body: bytes) -> Error | None:
    """The error that a server sent, unless the body is something else, such as a proxy's page."""
    try:
        fields = json.loads(body)
        kind = KINDS.get(fields["kind"], InternalError)
        return kind(fields["message"], fields.get("help"), fields.get("line"), fields.get("column"))
    except (ValueError, KeyError, TypeError):
        return None
