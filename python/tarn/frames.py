"""Tables as Arrow streams, in both directions."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPResponse
from typing import Any, Protocol

import pyarrow as pa

from .errors import ServerError, from_json

ARROW = "application/vnd.apache.arrow.stream"
BATCH_ROWS = 65_536
"""The server spreads an upload over its threads batch by batch."""

ERROR_MARK = b"\ntarn-error:"
"""Precedes the JSON of an error that happens after the server has started to send rows."""


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Frame = ArrowStream | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A pandas, Polars or pyarrow table, a `Result`, a dict of columns or a list of rows."""


def to_table(frame: Any) -> pa.Table:
    # Neither is imported here: a caller who passes one of their frames has imported it already.
    pandas = sys.modules.get("pandas")
    polars = sys.modules.get("polars")
    if isinstance(frame, pa.Table):
        return frame
    if pandas and isinstance(frame, pandas.DataFrame):
        # Named index levels become columns, and the others are dropped.
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        return pa.Table.from_pandas(frame.reset_index(named) if named else frame, preserve_index=False)
    if polars and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        return frame.lazy().collect().to_arrow()
    if hasattr(frame, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(frame).read_all()
    if isinstance(frame, Mapping):
        return pa.table(dict(frame))
    if isinstance(frame, list | tuple) and frame and all(isinstance(row, Mapping) for row in frame):
        # Rows may have different keys. The columns are all of them, in order of first appearance.
        names = dict.fromkeys(name for row in frame for name in row)
        return pa.table({name: [row.get(name) for row in frame] for name in names})
    raise TypeError(
        f"expected a pandas, Polars or Arrow table, a dict of columns or a list of rows, not {type(frame).__name__}"
    )


def encode_table(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=BATCH_ROWS)
    return memoryview(sink.getvalue())


class _Body:
    """A response as a file for Arrow, which reads each part of a message straight into aligned memory."""

    closed = False

    def __init__(self, response: HTTPResponse):
        self.response = response
        # Kept so that `decode_stream` can look for an error in it.
        self.last = memoryview(b"")

    def read(self, size: int) -> memoryview:
        part = memoryview(pa.allocate_buffer(size)).cast("B")
        filled = 0
        while filled < size:
            count = self.response.readinto(part[filled:])
            if not count:
                # Without this, Arrow would mistake a cut between two batches for the end of the result.
                raise ServerError("the server broke off in the middle of a result")
            filled += count
        self.last = part
        return part


def decode_stream(response: HTTPResponse) -> Iterator[Any]:
    """The schema, and then each batch."""
    body = _Body(response)
    try:
        reader = pa.ipc.open_stream(body)
        yield reader.schema
        yield from reader
    except (OSError, pa.ArrowInvalid) as cause:
        # A statement that fails after its first batch ends with a message that Arrow refuses.
        if body.last[: len(ERROR_MARK)] == ERROR_MARK and (error := from_json(bytes(body.last[len(ERROR_MARK) :]))):
            raise error from None
        raise ServerError(f"the result cannot be read: {cause}") from cause
    # Read to the end of the response, so that its socket can be reused.
    response.read()
