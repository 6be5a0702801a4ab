"""A generated event log with labels, and rolling features over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from harness import sql_array, tarn

DAY = 24 * 60 * 60 * 10**6
FIRST_DAY = 19_723  # 2024-01-01
DAYS = 180
FILE_ROWS = 10_000_000


@dataclass(frozen=True)
class Feature:
    """An aggregate of `amount` over the days before a label."""

    aggregate: str
    days: int
    argument: float | None = None

    @property
    def name(self) -> str:
        return f"{self.aggregate}_{self.days}d"

    @property
    def sql(self) -> str:
        arguments = "amount" if self.argument is None else f"amount, {self.argument}"
        return f"{self.aggregate}({arguments}) OVER ROLLING ({self.days} DAYS) AS {self.name}"


TWELVE = [Feature(aggregate, days) for days in (1, 7, 30) for aggregate in ("count", "sum", "avg", "max")]


@dataclass(frozen=True)
class EventLog:
    """Events (user_id, ts, amount) in time order and labels (user_id, ts, label_id) in none, under the folder `name`.

    On both sides the key of rank r has a share proportional to r ** -skew.
    """

    name: str
    events: int
    labels: int
    keys: int
    skew: float = 0.8

    def __str__(self) -> str:
        return f"{self.events:,} events, {self.labels:,} labels, {self.keys:,} keys, skew {self.skew}"

    def files(self, side: str) -> str:
        return f"{self.name}/{side}/*.parquet"

    def write_files(self, seed: int) -> None:
        """Holds one file in memory at a time."""
        random = np.random.default_rng(seed)
        shares = random.permutation(np.arange(1.0, self.keys + 1) ** -self.skew)
        shares /= shares.sum()

        def write(side: str, first: int, times: np.ndarray, column: pl.Series) -> None:
            users = np.repeat(np.arange(self.keys), random.multinomial(len(times), shares))
            random.shuffle(users)
            ts = pl.Series("ts", FIRST_DAY * DAY + times).cast(pl.Datetime("us", "UTC"))
            file = Path(self.name, side, f"{first:012}.parquet")
            file.parent.mkdir(parents=True, exist_ok=True)
            pl.DataFrame([pl.Series("user_id", users), ts, column]).write_parquet(file, compression="snappy")

        for first in range(0, self.events, FILE_ROWS):
            end = min(first + FILE_ROWS, self.events)
            times = random.integers(DAYS * DAY * first // self.events, DAYS * DAY * end // self.events, end - first)
            write("events", first, np.sort(times), pl.Series("amount", random.lognormal(3, 1, len(times)).round(2)))
        for first in range(0, self.labels, FILE_ROWS):
            ids = np.arange(first, min(first + FILE_ROWS, self.labels))
            write("labels", first, random.integers(0, DAYS * DAY, len(ids)), pl.Series("label_id", ids))

    def create(self, features: Sequence[Feature], seed: int) -> None:
        """Writes the files, and defines the features in a schema of the log's name."""
        self.write_files(seed)
        tarn(f"""
            CREATE SCHEMA {self.name};
            CREATE EXTERNAL TABLE {self.name}.events STORED AS PARQUET LOCATION '{Path(self.name).resolve()}/events/';
            CREATE FEATURES IN {self.name} ({", ".join(feature.sql for feature in features)})
            FROM {self.name}.events ENTITY (user_id) TIMESERIES ts""")

    def training_set(self, features: Sequence[Feature]) -> str:
        names = sql_array(f"{self.name}.{feature.name}" for feature in features)
        return f"training_set(TABLE(SELECT * FROM '{self.name}/labels/'), {names})"
