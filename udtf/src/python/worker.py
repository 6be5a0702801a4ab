"""Runs one table function's class for Tarn, which embeds this file and starts it with `python -c`.

A frame is a tag byte, a little-endian 64-bit length and that many bytes; rows are an Arrow stream.
Tarn sends a frame and then waits, so neither side ever blocks the other:

    Tarn                                       this process
    A  arguments, with the code as metadata
    S  the result's schema                     K
    R  rows of a partition, any number         O ... and K, or X to skip the partition's rest
    E  the partition's end                     O ... and K

F, with a message, may stand for any answer and is the last.
"""

import collections
import ctypes
import datetime
import decimal
import functools
import gc
import inspect
import linecache
import os
import signal
import struct
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

HEADER = struct.Struct("<cQ")
BATCH_ROWS = 8192

# pyarrow, which `main` imports so that it can report its absence to Tarn.
pa: Any = None


class Fault(Exception):
    """A mistake that a traceback would not explain."""


class Row(tuple[Any, ...]):
    """A tuple whose values also answer to their column's name."""

    __slots__ = ()
    __fields__: tuple[str, ...] = ()

    def asDict(self, recursive: bool = False) -> dict[str, Any]:
        return dict(zip(self.__fields__, map(plain, self) if recursive else self))

    def __repr__(self) -> str:
        return "Row(" + ", ".join(f"{name}={value!r}" for name, value in self.asDict().items()) + ")"


# Turns every Row inside a value into a dict.
def plain(value: Any) -> Any:
    if isinstance(value, Row):
        return value.asDict(recursive=True)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


@functools.cache
def row_class(names: tuple[str, ...]) -> type[Row]:
    """The Row class for these columns. Names match in any letter case, as they do in SQL."""
    exact = {name: index for index, name in enumerate(names)}
    indices = {name.lower(): index for name, index in exact.items()} | exact
    at = tuple.__getitem__
    # Reading an attribute is the quickest way into a tuple whose `__getitem__` has been replaced.
    keys: dict[Any, int] = {**indices, **{index: index for index in range(len(names))}}
    slots = {key: sys.intern(f"__at{index}") for key, index in keys.items()}

    def item(self: Row, key: Any) -> Any:
        try:
            return getattr(self, slots[key])
        except (KeyError, TypeError):
            if isinstance(key, str) and key.lower() not in indices:
                raise
        return at(self, indices[key.lower()] if isinstance(key, str) else key)

    def attribute(self: Row, name: str) -> Any:
        if name.lower() not in indices:
            raise AttributeError(f"the row has no column {name!r}; it has {', '.join(names)}")
        return at(self, indices[name.lower()])

    def contains(self: Row, name: Any) -> bool:
        return isinstance(name, str) and name.lower() in indices

    members: dict[str, Any] = {"__slots__": (), "__fields__": tuple(names)}
    members |= {"__getitem__": item, "__getattr__": attribute, "__contains__": contains}
    # A named tuple's getters work on any tuple, and are far quicker than `__getattr__`. With them, a column
    # called `count` or `index` also comes before the tuple's method of that name.
    getters = vars(collections.namedtuple("getters", [f"at{index}" for index in range(len(names))]))
    members |= {name: getters[f"at{index}"] for name, index in indices.items() if name[:2] != "__" and name != "asDict"}
    members |= {slots[key]: getters[f"at{index}"] for key, index in keys.items()}
    return type("Row", (Row,), members)


def adapter(kind: Any) -> Callable[[Any], Any] | None:
    """What turns pyarrow's form of a value into the handler's: a struct is a Row and a map a dict."""

    def of(kind: Any) -> Callable[[Any], Any]:
        adapt = adapter(kind)
        return lambda value: value if adapt is None or value is None else adapt(value)

    if pa.types.is_struct(kind):
        row, fields = row_class(tuple(field.name for field in kind)), [of(field.type) for field in kind]
        return lambda value: row(adapt(item) for adapt, item in zip(fields, value.values()))
    if pa.types.is_map(kind):
        of_key, of_item = of(kind.key_type), of(kind.item_type)
        return lambda pairs: {of_key(key): of_item(item) for key, item in pairs}
    if pa.types.is_list(kind) and adapter(kind.value_type):
        of_item = of(kind.value_type)
        return lambda items: [of_item(item) for item in items]
    return None


# A column as a list of the values that the handler sees.
def to_values(column: Any) -> list[Any]:
    code: Any = {"int64": "q", "int32": "i", "double": "d", "float": "f"}.get(str(column.type))
    if code and len(column) and not column.null_count:
        # Ten times quicker than going through a scalar for each value.
        data = memoryview(column.buffers()[1]).cast("B")[: len(column) * struct.calcsize(code)]
        numbers: list[Any] = data.cast(code).tolist()
        return numbers
    adapt, values = adapter(column.type), column.to_pylist()
    return list(values) if adapt is None else [None if value is None else adapt(value) for value in values]


def misfit(values: Sequence[Any], kind: Any) -> Any:
    """A value that pyarrow would take by changing it, such as 1.5 for an integer; else None."""
    test = pa.types
    refused: tuple[type, ...] = ()
    # First the values themselves.
    if test.is_integer(kind):
        fractional = (value for value in values if isinstance(value, (float, decimal.Decimal)) and value % 1 != 0)
        return next(fractional, None) if set(map(type, values)) - {int, type(None)} else None
    if test.is_temporal(kind):
        refused = (int, float, datetime.datetime) if test.is_date(kind) else (int, float)
    elif test.is_string(kind):
        refused = (bytes,)
    elif test.is_list(kind):
        refused = (str, bytes, dict)
    if any(issubclass(found, refused) for found in set(map(type, values))):
        return next(value for value in values if isinstance(value, refused))

    # Then what they contain, for a list, a map or a struct.
    present = [value for value in values if value is not None] if test.is_nested(kind) else []
    if test.is_list(kind):
        return misfit([item for value in present for item in value], kind.value_type)
    if test.is_map(kind):
        pairs = [pair for value in present for pair in (value.items() if isinstance(value, dict) else value)]
        return misfit(pairs, pa.struct([kind.key_field, kind.item_field]))
    for index, field in enumerate(kind if test.is_struct(kind) else ()):
        members = [value.get(field.name) if isinstance(value, dict) else value[index] for value in present]
        found = misfit(members, field.type)
        if found is not None:
            return found
    return None


# The handler's values as an array of the field's type; a Fault if one does not fit.
def to_column(values: Sequence[Any], field: Any) -> Any:
    try:
        odd = misfit(values, field.type)
        if odd is None:
            return pa.array(values, field.type)
        why = f"it cannot hold {odd!r:.80}"
    except (pa.ArrowException, TypeError, ValueError, OverflowError, IndexError) as error:
        why = str(error)
    column = f"`{field.name}` {field.metadata[b'sql'].decode()}"
    raise Fault(f"the handler returned a wrong value for column {column}: {why}")


# The protocol's state: the two pipes, the handler, and the result rows that are yet to be sent.
class Worker:
    def __init__(self, source: BinaryIO, sink: BinaryIO) -> None:
        self.source, self.sink = source, sink
        self.results: list[Any] = []

    def send(self, tag: bytes, payload: Any = b"") -> None:
        self.sink.write(HEADER.pack(tag, len(payload)))
        self.sink.write(payload)
        self.sink.flush()

    def receive(self) -> Any:
        """A reader of the next frame's rows; None for the end of a partition."""
        header = self.source.read(HEADER.size)
        if len(header) < HEADER.size:
            os._exit(0)
        tag, length = HEADER.unpack(header)
        return None if tag == b"E" else pa.ipc.open_stream(self.source.read(length))

    # Reads the A and S frames, and runs the function's code to define its class.
    def load(self) -> None:
        arguments = self.receive().read_next_batch()
        self.schema = self.receive().schema
        self.names: list[str] = self.schema.names
        setup = {key.decode(): value.decode() for key, value in arguments.schema.metadata.items()}
        values = [to_values(column)[0] for column in arguments.columns]
        table_at = int(setup.get("table_at", len(values)))
        self.before, self.after, self.has_table = values[:table_at], values[table_at:], "table_at" in setup

        # Registered under its name, so that tracebacks quote the code and classes can be pickled.
        name, code = f"<function {setup['name']}>", setup["code"]
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        module = sys.modules["tarn_function"] = types.ModuleType("tarn_function")
        exec(compile(code, name, "exec"), module.__dict__)
        self.handler: Any = getattr(module, setup["handler"], None)
        if not inspect.isclass(self.handler) or not hasattr(self.handler, "eval"):
            raise Fault(f"the code has no class {setup['handler']} with a method eval")
        # Keep the garbage collector off what is loaded, and run it seldom.
        gc.freeze()
        gc.set_threshold(100_000)
        self.send(b"K")

    # Sends the gathered rows as one batch.
    def flush(self) -> None:
        rows = self.results[:]
        self.results.clear()
        if not rows:
            return
        if set(map(len, rows)) != {len(self.schema)}:
            rows = [self.shaped(row) for row in rows]
        columns = [to_column(values, field) for values, field in zip(zip(*rows), self.schema)]
        self.send_rows(pa.record_batch(columns, schema=self.schema))

    def send_rows(self, batch: Any) -> None:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        self.send(b"O", stream.getvalue())

    # A row that the handler returned, as a tuple with a value for each column.
    def shaped(self, row: Any) -> tuple[Any, ...]:
        names = self.names
        if isinstance(row, (tuple, list)) and len(row) == len(names):
            return tuple(row)
        if isinstance(row, dict) and row.keys() == set(names):
            return tuple(row[name] for name in names)
        wanted = f"a tuple with a value for each column: ({', '.join(names)},)"
        raise Fault(f"the handler returned the row {row!r:.80}, but a row is {wanted}")

    def take(self, outputs: Iterable[Any]) -> None:
        """Gathers the rows of each output. Sending them waits while Tarn's reader is behind."""
        results = self.results
        append = results.append
        for output in outputs:
            if output is not None:
                for row in output:
                    # A list may be changed and yielded again.
                    append(row if row.__class__ is tuple else self.shaped(row))
                    if len(results) >= BATCH_ROWS:
                        self.flush()

    # Calls `method` for each row of the batch, or once if the function has no table.
    def evaluate(self, method: Callable[..., Any], batch: Any) -> Iterator[Any]:
        before, after = self.before, self.after
        if not self.has_table:
            return iter([method(*before)])
        columns = [to_values(column) for column in batch.columns]
        rows = map(row_class(tuple(batch.schema.names)), zip(*columns) if columns else [()] * batch.num_rows)
        # Not `map`, which would take a StopIteration from the handler for the end of the rows.
        return (method(*before, row, *after) for row in rows) if before or after else (method(row) for row in rows)

    # Runs a new instance of the handler on one partition, whose first rows `reader` has.
    def partition(self, reader: Any) -> None:
        instance = self.handler()
        # An MLflow model takes whole batches, and its one partition lasts as long as the process.
        while hasattr(instance, "__batch__"):
            self.send_rows(pa.record_batch([instance.__batch__(*self.before, reader.read_next_batch())], ["result"]))
            self.send(b"K")
            reader = self.receive()
        try:
            while reader is not None:
                answer = b"K"
                try:
                    self.take(self.evaluate(instance.eval, reader.read_next_batch()))
                except Exception as error:
                    if all(kind.__name__ != "SkipRestOfInputTableException" for kind in type(error).__mro__):
                        raise
                    answer = b"X"
                self.flush()
                self.send(answer)
                reader = self.receive()
            self.take([instance.terminate()] if hasattr(instance, "terminate") else [])
            self.flush()
        finally:
            getattr(instance, "cleanup", lambda: None)()
        self.send(b"K")


def end_with_parent() -> None:
    """Ends this process if Tarn is killed while the handler runs and nobody reads from the pipe."""
    parent = os.getppid()
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def explain(error: BaseException) -> str:
    """The traceback, without the frames of this file."""
    if isinstance(error, Fault):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
    return "the Python handler raised an exception\n" + "".join(report.format()).rstrip()


def main() -> None:
    global pa
    # The pipes become private: `print` goes to standard error, and `input` finds nothing.
    worker = Worker(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    end_with_parent()
    try:
        try:
            import pyarrow as pa
        except ImportError as error:
            command = f"{sys.executable} -m pip install pyarrow"
            raise Fault(f"LANGUAGE PYTHON needs pyarrow ({error}); install it with `{command}`") from None
        worker.load()
        while True:
            worker.partition(worker.receive())
    except BaseException as error:
        sys.stderr.flush()
        worker.send(b"F", explain(error).encode(errors="backslashreplace"))
        os._exit(1)


if __name__ == "__main__":
    main()
