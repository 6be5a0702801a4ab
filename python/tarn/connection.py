"""A session on a server."""

import contextlib
import json
import os
import uuid
import weakref
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote

import pyarrow as pa

from .errors import Error, MissingError, ServerError, SessionError
from .frames import ARROW, Frame, decode_stream, encode_table, to_table
from .names import checked_type, quote_identifier, quote_name, quote_text
from .parameters import Parameters, encode_cell, encode_parameters
from .result import Result
from .server import LocalServer
from .transport import CONNECT_SECONDS, Transport

Place = str | os.PathLike[str]

JSON = {"Content-Type": "application/json"}
CLOSE_SECONDS = 5


def locate(warehouse_or_url: Place | None) -> tuple[str, bool]:
    """Returns the server's URL or the warehouse's absolute path, and whether it is a URL."""
    if warehouse_or_url is None:
        warehouse_or_url = os.environ.get("TARN_WAREHOUSE") or "tarn-warehouse"
    if isinstance(warehouse_or_url, str) and "://" in warehouse_or_url:
        if not warehouse_or_url.lower().startswith(("http://", "https://")):
            raise ValueError("a warehouse is a folder, and a server's URL starts with http:// or https://")
        return warehouse_or_url, True
    if not os.fspath(warehouse_or_url):
        raise ValueError("the warehouse's path is empty")
    return os.path.abspath(os.path.expanduser(warehouse_or_url)), False


def connect(
    warehouse_or_url: Place | None = None,
    *,
    token: str | None = None,
    ca_file: Place | None = None,
    user: str | None = None,
    threads: int | None = None,
    memory_limit: str | None = None,
) -> "Connection":
    """Opens a warehouse's folder (default: `$TARN_WAREHOUSE`, else `./tarn-warehouse`) or a server's URL.

    A URL takes a `token` (default: `$TARN_TOKEN`), and for a private certificate a `ca_file`. A folder gets a
    server of its own, which takes the other options as the command line does, and ends with the connection.
    """
    place, is_url = locate(warehouse_or_url)
    local = {"user": user, "threads": threads, "memory-limit": memory_limit}
    options = [f"--{name}={value}" for name, value in local.items() if value is not None]
    if is_url:
        if options:
            raise ValueError("user, threads and memory_limit are for a local warehouse, not for a URL")
        if not (token := (token or os.environ.get("TARN_TOKEN", "")).strip()):
            raise ValueError("a URL needs token= or TARN_TOKEN; CREATE TOKEN FOR user makes one")
        return Connection(Transport(place, token, ca_file))

    if token is not None or ca_file is not None:
        raise ValueError("token and ca_file are for a URL, which starts with http:// or https://")
    server = LocalServer([f"--warehouse={place}", *options])
    try:
        return Connection(Transport(server.url, server.token), server)
    except BaseException:
        server.stop()
        raise


class _Resources:
    """A connection's session, sockets and server. A separate object, so that a finalizer can close them."""

    def __init__(self, transport: Transport, server: LocalServer | None):
        self.transport = transport
        self.server = server
        self.process = os.getpid()
        self.open_session()

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self.transport.request(method, path, **options) as response:
            body = response.read()
        try:
            return json.loads(body)
        except ValueError:
            raise ServerError(f"{self.transport.url} does not answer as Tarn does") from None

    def open_session(self) -> None:
        match self.json("POST", "/sessions", timeout=CONNECT_SECONDS):
            case {"id": str(session), "user": str(user)}:
                self.session = session
                self.user = user
            case _:
                raise ServerError(f"{self.transport.url} does not answer as Tarn does")

    def close(self) -> None:
        # A forked child leaves the session and the server to its parent.
        is_owner = self.process == os.getpid()
        # A private server is stopped below, which ends its sessions.
        if is_owner and not self.server:
            with contextlib.suppress(Error):
                self.json("DELETE", f"/sessions/{self.session}", timeout=CLOSE_SECONDS)
        self.transport.close()
        if is_owner and self.server:
            self.server.stop()


class Connection:
    """One SQL session, so `USE`, `SET` and `TEMP` objects last from call to call. Threads may share it."""

    def __init__(self, transport: Transport, server: LocalServer | None = None):
        self._resources = _Resources(transport, server)
        self._close = weakref.finalize(self, self._resources.close)

    @property
    def url(self) -> str:
        return self._resources.transport.url

    @property
    def user(self) -> str:
        return self._resources.user

    @property
    def closed(self) -> bool:
        """Whether it was closed, or its own server has ended."""
        # A forked child cannot poll its parent's server.
        server = self._resources.server if self._resources.process == os.getpid() else None
        return not self._close.alive or (server is not None and not server.is_running)

    def close(self) -> None:
        """Ends the session, and a local warehouse's server."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tarn.Connection of {self.user} to {self.url}{', closed' if self.closed else ''}>"

    @contextlib.contextmanager
    def _session(self) -> Iterator[str]:
        """Yields the session's id. If the server has ended that session, opens another and raises SessionError."""
        if not self._close.alive:
            raise SessionError("the connection is closed")
        session = self._resources.session
        try:
            yield session
        except MissingError as error:
            if not error.message.startswith("there is no such session"):
                raise
            # The statement is not retried: without the old session's USE, it might refer to other tables.
            # Another thread may have opened a new session already.
            if self._resources.session == session:
                self._resources.open_session()
            raise SessionError(
                "the server has ended the session, and with it USE, SET and TEMP objects",
                "the connection has a new session, so run the statement again",
            ) from None

    def _run(self, statement: str, parameters: Parameters | None) -> Iterator[Any]:
        """Yields the result's schema, and then each batch. Closing the generator cancels the statement."""
        with self._session() as session:
            request: dict[str, object] = {"sql": statement, "session": session}
            if parameters is not None:
                request["parameters"] = encode_parameters(parameters)
            body = json.dumps(request, ensure_ascii=False).encode()
            with self._resources.transport.request("POST", "/sql", body, {**JSON, "Accept": ARROW}) as response:
                yield from decode_stream(response)

    def sql(self, statement: str, parameters: Parameters | None = None) -> Result:
        """Runs one statement to its end. A list of `parameters` fills `?` and `$1`, and a dict fills `:name`."""
        parts: Any = self._run(statement, parameters)
        # Close it explicitly: after Ctrl-C the traceback would keep the generator, and so the statement, alive.
        with contextlib.closing(parts):
            schema, *batches = parts
        return Result(pa.Table.from_batches(batches, schema))

    @contextlib.contextmanager
    def stream(self, statement: str, parameters: Parameters | None = None) -> Iterator[pa.RecordBatchReader]:
        """Like `sql`, batch by batch, for results that are larger than memory. The end of the block cancels it.

        A shared server cuts off a reader that pauses for 30 seconds, and a later batch then raises `ServerError`.
        """
        parts: Any = self._run(statement, parameters)
        with contextlib.closing(parts):
            yield pa.RecordBatchReader.from_batches(next(parts), parts)

    def table(self, name: str) -> Result:
        """All rows of a table or a view."""
        return self.sql(f"SELECT * FROM {quote_name(name)}")

    def upload(self, name: str, frame: Frame) -> None:
        """Makes `frame` a `TEMP` table, replacing any other of that name."""
        body = encode_table(to_table(frame))
        with self._session() as session:
            path = f"/sessions/{session}/tables/{quote(quote_name(name), safe='')}"
            self._resources.json("PUT", path, body=body, headers={"Content-Type": ARROW})

    @contextlib.contextmanager
    def temporary(self, frame: Frame) -> Iterator[str]:
        """The name of a `TEMP` table that holds `frame` until the block ends."""
        name = f"frame_{uuid.uuid4().hex}"
        try:
            self.upload(name, frame)
            yield name
        finally:
            with contextlib.suppress(Error):
                self.sql(f"DROP TABLE IF EXISTS {name}")

    def create_table(self, name: str, frame: Frame, *, replace: bool = False) -> Result:
        """Stores `frame` as a Delta table. With `replace` it is the next version of a table that exists."""
        with self.temporary(frame) as rows:
            return self.sql(
                f"CREATE {'OR REPLACE ' if replace else ''}TABLE {quote_name(name)} AS SELECT * FROM {rows}"
            )

    def append(self, name: str, frame: Frame) -> Result:
        """Adds `frame` to a table in one commit. Columns match by name, and those left out take their defaults."""
        table = to_table(frame)
        columns = ", ".join(map(quote_identifier, table.column_names))
        with self.temporary(table) as rows:
            return self.sql(f"INSERT INTO {quote_name(name)} ({columns}) SELECT * FROM {rows}")

    def add_column(self, table: str, column: str, data_type: str, *, comment: str | None = None) -> Result:
        """Adds a column of a SQL type, NULL in the rows so far. Dots in `column` lead into a struct."""
        clause = "" if comment is None else f" COMMENT {quote_text(comment)}"
        return self._alter(table, f"ADD COLUMN {quote_name(column)} {checked_type(data_type)}{clause}")

    def rename_column(self, table: str, column: str, new_name: str) -> Result:
        """`new_name` is taken as it is, dots included: a struct's field stays in its struct."""
        return self._alter(table, f"RENAME COLUMN {quote_name(column)} TO {quote_identifier(new_name)}")

    def drop_column(self, table: str, column: str) -> Result:
        """Refused while a view or a feature uses the column."""
        return self._alter(table, f"DROP COLUMN {quote_name(column)}")

    def widen_column(self, table: str, column: str, data_type: str) -> Result:
        """Changes a column to a wider SQL type, which holds every value of the current type."""
        return self._alter(table, f"ALTER COLUMN {quote_name(column)} TYPE {checked_type(data_type)}")

    def rename_table(self, name: str, new_name: str) -> Result:
        """Views and features follow the table. A `new_name` of one part keeps it in its schema."""
        return self._alter(name, f"RENAME TO {quote_name(new_name)}")

    def _alter(self, table: str, change: str) -> Result:
        return self.sql(f"ALTER TABLE {quote_name(table)} {change}")

    def restore_table(self, name: str, *, version: int | None = None, timestamp: datetime | None = None) -> Result:
        """Commits the rows, columns and properties of an earlier version, or of the last one by `timestamp`."""
        if (version is None) == (timestamp is None):
            raise ValueError("give either a version or a timestamp")
        if version is not None:
            return self.sql(f"RESTORE TABLE {quote_name(name)} TO VERSION AS OF ?", [version])
        return self.sql(f"RESTORE TABLE {quote_name(name)} TO TIMESTAMP AS OF ?", [timestamp])

    def drop_table(self, name: str, *, if_exists: bool = False, cascade: bool = False, purge: bool = False) -> Result:
        """Its files stay for seven days, unless `purge` deletes them. `cascade` drops what depends on it too."""
        target = f"{'IF EXISTS ' if if_exists else ''}{quote_name(name)}"
        return self.sql(f"DROP TABLE {target}{' CASCADE' if cascade else ''}{' PURGE' if purge else ''}")

    def undrop_table(self, name: str | None = None, *, id: int | None = None) -> Result:
        """Brings back the table last dropped under `name`, or the one with an `id` in `list_dropped_tables`."""
        if name is not None and id is None:
            return self.sql(f"UNDROP TABLE {quote_name(name)}")
        if id is not None and name is None:
            return self.sql(f"UNDROP TABLE WITH ID {id:d}")
        raise ValueError("give either a name or an id")

    def list_dropped_tables(self, schema: str | None = None) -> Result:
        """A row for each table that can be brought back to a schema, by default the session's."""
        return self.sql("SHOW TABLES DROPPED" + ("" if schema is None else f" IN {quote_name(schema)}"))

    def invoke(self, endpoint: str, records: Frame) -> list[Any]:
        """Calls an endpoint, and returns a prediction or a dict of features for each record."""
        # A list of rows is sent as it is, and anything else is converted through Arrow.
        is_rows = isinstance(records, list | tuple) and all(isinstance(row, Mapping) for row in records)
        body = json.dumps({"dataframe_records": encode_cell(records if is_rows else to_table(records).to_pylist())})
        with self._session():
            path = f"/serving-endpoints/{quote(quote_name(endpoint), safe='')}/invocations"
            answer = self._resources.json("POST", path, body=body.encode(), headers=JSON)
        return list(answer["predictions"] if "predictions" in answer else answer["outputs"])
