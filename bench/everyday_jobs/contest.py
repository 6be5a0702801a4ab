"""What a job is, and what the topics share: sizing the data, running a query and comparing two answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import duckdb
import numpy as np
import polars as pl

from event_log import EventLog
from harness import Job, in_process, require, tarn

TARN_RESULT = "tarn.parquet"
PEER_RESULT = "peer.parquet"


@dataclass(frozen=True)
class Data:
    """Makes a job's input at the scale, and from the seed, that the command line gives."""

    scale: float
    seed: int

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def unwritten_log(self, events: int, keys: int = 200_000) -> EventLog:
        return EventLog("log", self.scaled(events), self.scaled(events // 10), self.scaled(keys))

    def log(self, events: int, keys: int = 200_000) -> EventLog:
        """Writes an event log with a label for every ten events."""
        log = self.unwritten_log(events, keys)
        log.write_files(self.seed)
        return log


@dataclass(frozen=True)
class Contest:
    """A job whose input is in place. Both sides run several times, and `check` runs once, after them."""

    work: str
    """The description in the table."""
    tarn: Job
    peer: Job
    check: Callable[[], None]


Prepare = Callable[[Data], Contest]


@dataclass(frozen=True)
class EverydayJob:
    prepare: Prepare
    peer: str
    target: float
    """The lowest passing ratio of the peer's time to Tarn's."""


JOBS: dict[str, EverydayJob] = {}


def job(peer: str, target: float) -> Callable[[Prepare], Prepare]:
    """Registers a job under its function's name, with hyphens for the underscores."""

    def register(prepare: Prepare) -> Prepare:
        JOBS[prepare.__name__.replace("_", "-")] = EverydayJob(prepare, peer, target)
        return prepare

    return register


def tarn_query(query: str) -> Job:
    # Not `export`, whose enclosing SELECT would be free to drop the query's ORDER BY.
    return partial(tarn, f"COPY ({query}) TO '{TARN_RESULT}'")


def duckdb_query(query: str) -> Job:
    return in_process(lambda: duckdb.execute(f"COPY ({query}) TO '{PEER_RESULT}'"))


def same_query(work: str, query: str, *keys: str) -> Contest:
    """Tarn and DuckDB running the same text. `keys` are the columns that identify a row of the result."""
    return Contest(work, tarn_query(query), duckdb_query(query), partial(compare_results, *keys))


def compare_results(*keys: str) -> None:
    compare(pl.read_parquet(TARN_RESULT), pl.read_parquet(PEER_RESULT), *keys)


def compare(ours: pl.DataFrame, theirs: pl.DataFrame, *keys: str) -> None:
    """Exits unless Tarn has the peer's rows, in any order. Columns that only Tarn returns are ignored."""
    require(len(theirs) > 0, "the peer returns no rows, so there is nothing to compare; use a larger --scale")
    require(len(ours) == len(theirs), f"Tarn returns {len(ours):,} rows, and the peer {len(theirs):,}")
    ours = ours.sort(keys)
    for expected in theirs.sort(keys).iter_columns():
        require(expected.name in ours.columns, f"Tarn returns no column {expected.name}")
        require(same_values(ours[expected.name], expected), f"Tarn and the peer disagree on {expected.name}")


def same_values(found: pl.Series, expected: pl.Series) -> bool:
    if not found.dtype.is_float():
        # The systems choose different types for the same result, such as the sum of integers.
        return bool(found.cast(expected.dtype).equals(expected))
    # They also add in different orders, and so round differently.
    close = np.allclose(found, expected.cast(pl.Float64), rtol=1e-7, atol=1e-6, equal_nan=True)
    return bool(close and found.is_null().equals(expected.is_null()))
