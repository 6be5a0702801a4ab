"""Sessions of Tarn and of DuckDB that run cases. Each keeps its tables from one case to the next."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import count

import duckdb

from .case import Case, Settings
from .results import Rows, normalize_rows
from .tree.tables import DUCKDB, TARN, Table

TARN_PATIENCE = 120
DUCKDB_PATIENCE = 5


class Failed(Exception):
    """A statement gave an error, or an answer that cannot be read."""


@contextmanager
def deadline(seconds: float, stop: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(seconds, stop)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Tarn:
    """A process that reads a script from a pipe. An error ends it, and the next statement starts another."""

    def __init__(self, binary: str, settings: Settings) -> None:
        self.binary = os.path.abspath(binary)
        self.settings = settings
        self.folder = tempfile.mkdtemp(prefix="tarn-sql-")
        self.process: subprocess.Popen[str] | None = None
        self.created: dict[str, Table] = {}
        self.intact: set[str] = set()
        self.loads = count()

    def run(self, case: Case) -> Rows:
        for table in case.tables_used():
            self.load(table)
        target = case.target()
        if target:
            self.intact.discard(target.name)
        line = self.execute(case.statement.sql(TARN))
        if target:
            line = self.execute(f"SELECT {TARN.join(target.columns)} FROM {target.name}")
        try:
            rows = [list(row.values()) for row in json.loads(line, parse_float=Decimal)]
            return normalize_rows(rows, case.result_types())
        except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
            raise Failed(f"a result of the wrong type\n{line}") from error

    def load(self, table: Table) -> None:
        if table.name in self.intact and self.created[table.name] == table:
            return
        self.intact.discard(table.name)
        if table.name in self.created:
            self.execute(self.created[table.name].drop_in_tarn())
        self.created[table.name] = table
        for statement in table.create_in_tarn(f"files/{next(self.loads)}"):
            self.execute(statement)
        self.intact.add(table.name)

    def execute(self, statement: str) -> str:
        """The line that Tarn prints: rows as JSON, or a status."""
        process = self.process or self.start()
        assert process.stdin and process.stdout
        with deadline(TARN_PATIENCE, process.kill):
            with suppress(BrokenPipeError):
                print(statement + ";", file=process.stdin, flush=True)
            line: str = process.stdout.readline()
            is_rows = line.startswith("[") and line.endswith("}]\n") and "error: " not in line
            if is_rows or line == "[]\n" or (line[:1].isalpha() and not line.startswith(("error: ", "thread "))):
                return line
            with suppress(BrokenPipeError):
                process.stdin.close()
            report = line + process.stdout.read()
            status = process.wait()
        self.stop()
        # The rows that came before an error are of no interest.
        message = report[max(0, report.find("error: ")) :].strip()
        if "panicked" in report:
            message = report[report.find("panicked") :].strip()
        raise Failed(message if status in (1, 101) else f"ended with status {status}\n{report}")

    def start(self) -> subprocess.Popen[str]:
        self.process = process = subprocess.Popen(
            [self.binary, "--warehouse", "warehouse", "--format", "json", "--threads", str(self.settings.threads)],
            cwd=self.folder,
            encoding="utf-8",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for statement in self.settings.statements:
            self.execute(statement)
        return process

    def stop(self) -> None:
        if self.process:
            with suppress(BrokenPipeError), self.process:
                self.process.kill()
        self.process = None

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.folder)


class DuckDB:
    def __init__(self) -> None:
        self.connect()

    def connect(self) -> None:
        settings = {"threads": 1, "memory_limit": "1GB", "autoinstall_known_extensions": False}
        self.connection = duckdb.connect(config=settings)
        self.loaded: dict[str, Table] = {}

    def run(self, case: Case, optimize: bool = True) -> Rows:
        try:
            with deadline(DUCKDB_PATIENCE, self.connection.interrupt):
                return normalize_rows(self.answer(case, optimize), case.result_types())
        except (duckdb.InternalException, duckdb.FatalException) as error:
            # Such an error leaves the database unusable.
            self.connect()
            raise Failed(str(error)) from error
        except duckdb.Error as error:
            raise Failed(str(error)) from error

    def answer(self, case: Case, optimize: bool) -> Sequence[Sequence[object]]:
        for table in case.tables_used():
            if self.loaded.get(table.name) != table:
                self.loaded.pop(table.name, None)
                self.connection.execute(f"DROP TABLE IF EXISTS {table.name}")
                self.connection.execute(table.create_in_duckdb())
                self.loaded[table.name] = table
        self.connection.execute(f"PRAGMA {'enable' if optimize else 'disable'}_optimizer")
        target = case.target()
        if target:
            del self.loaded[target.name]
        self.connection.execute(case.statement.sql(DUCKDB))
        if target:
            self.connection.execute(f"SELECT * FROM {target.name}")
        rows: list[tuple[object, ...]] = self.connection.fetchall()
        return rows

    def close(self) -> None:
        self.connection.close()
