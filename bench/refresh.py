"""What an incremental REFRESH saves over REFRESH FULL, when a day's events are added to a long history."""

import json
import subprocess
from argparse import Namespace
from datetime import date, timedelta

import numpy as np
import polars as pl

import harness
from event_log import DAY, FIRST_DAY
from harness import BINARY, Cost, export, measure, report, require, sql_array, tarn

FEATURES = {f"{aggregate}_{days}d": (aggregate, days) for days in (7, 30) for aggregate in ("count", "sum", "max")}
SIZES = {"events": 10_000_000, "days": 180, "keys": 100_000}


class History:
    """The table `events`, written a day at a time, and each day's totals by key to check the features against."""

    def __init__(self, options: Namespace) -> None:
        self.keys, self.daily_events = options.keys, options.events // options.days
        self.random = np.random.default_rng(options.seed)
        self.totals: dict[str, list[np.ndarray]] = {"count": [], "sum": [], "max": []}
        windows = (
            f"{aggregate}(amount) OVER SLIDING ({days} DAYS EVERY 1 DAY) AS {name}"
            for name, (aggregate, days) in FEATURES.items()
        )
        tarn(f"""
            CREATE TABLE events (user_id BIGINT, ts TIMESTAMPTZ, amount DOUBLE);
            CREATE FEATURES ({", ".join(windows)}) FROM events ENTITY (user_id) TIMESERIES ts""")
        tarn(";".join(self.next_day() for _ in range(options.days)))

    @property
    def days(self) -> int:
        return len(self.totals["count"])

    @property
    def as_of(self) -> str:
        return f"AS OF DATE '{date(1970, 1, 1) + timedelta(FIRST_DAY + self.days)}'"

    def next_day(self) -> str:
        """Writes a day's file, and returns the statement that loads it."""
        file, random, count = f"day-{self.days}.parquet", self.random, self.daily_events
        users, amounts = random.integers(0, self.keys, count), random.lognormal(3, 1, count).round(2)
        times = pl.Series((FIRST_DAY + self.days) * DAY + np.sort(random.integers(0, DAY, count)))
        rows = {"user_id": users, "ts": times.cast(pl.Datetime("us", "UTC")), "amount": amounts}
        pl.DataFrame(rows).write_parquet(file)
        greatest = np.zeros(self.keys)
        np.maximum.at(greatest, users, amounts)
        self.totals["count"].append(np.bincount(users, minlength=self.keys))
        self.totals["sum"].append(np.bincount(users, amounts, self.keys))
        self.totals["max"].append(greatest)
        return f"INSERT INTO events SELECT * FROM '{file}'"

    def window(self, aggregate: str, days: int, end: int) -> np.ndarray:
        """Its value for each key. NaN stands for NULL."""
        part = slice(max(0, end - days), end)
        counts, combine = np.sum(self.totals["count"][part], axis=0), np.max if aggregate == "max" else np.sum
        if aggregate == "count":
            return counts
        return np.where(counts > 0, combine(self.totals[aggregate][part], axis=0), np.nan)

    def check_values(self, source: str, keys: np.ndarray, end: int) -> None:
        export(source, "found.parquet")()
        found = pl.read_parquet("found.parquet").sort("user_id")
        require(np.array_equal(found["user_id"].to_numpy(), keys), f"{source} has the wrong keys")
        for name, (aggregate, days) in FEATURES.items():
            expected = self.window(aggregate, days, end)[keys]
            require(np.allclose(found[name].to_numpy(), expected, 1e-9, 0, True), f"{name} is wrong in {source}")

    def check(self, stores: str) -> None:
        """Every online value; offline, every value of the last two days and of one long before."""
        if "ONLINE" in stores:
            keys = f"TABLE(SELECT value AS user_id FROM range({self.keys}))"
            self.check_values(f"online_features({keys}, {sql_array(FEATURES)})", np.arange(self.keys), self.days)
        longest = max(days for _, days in FEATURES.values())
        for end in (self.days, self.days - 1, self.days // 2) if "OFFLINE" in stores else ():
            source = f"m_offline WHERE window_end = to_timestamp_micros({(FIRST_DAY + end) * DAY})"
            self.check_values(source, np.flatnonzero(self.window("count", longest, end)), end)


def last_mode() -> str:
    command = [str(BINARY), "--warehouse", "warehouse", "--format", "json", "-c", "SHOW RUNS FOR m"]
    return str(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]["mode"])


def compare(options: Namespace, stores: str) -> None:
    history = History(options)
    first = tarn(f"MATERIALIZE FEATURES ({', '.join(FEATURES)}) INTO m {stores} {history.as_of}")

    def refresh(how: str, mode: str) -> Cost:
        cost = tarn(f"REFRESH MATERIALIZATION m {how} {history.as_of}")
        require(last_mode() == mode, f"the refresh was not {mode}")
        history.check(stores)
        return cost

    def after_a_day() -> Cost:
        tarn(history.next_day())
        return refresh("", "incremental")

    costs = measure({"REFRESH": after_a_day, "REFRESH FULL": lambda: refresh("FULL", "full")}, options.runs)
    sizes = f"{options.events:,} events over {options.days} days, {options.keys:,} keys"
    report(f"{len(FEATURES)} sliding features {stores}, {sizes}, one day added", {"MATERIALIZE": first, **costs})
    print(f"REFRESH is {costs['REFRESH FULL'].seconds / costs['REFRESH'].seconds:.1f} times as fast as REFRESH FULL")


def both(options: Namespace) -> None:
    """A materialization that is OFFLINE and ONLINE."""
    compare(options, "OFFLINE ONLINE")


def offline(options: Namespace) -> None:
    """One that is only OFFLINE."""
    compare(options, "OFFLINE")


def online(options: Namespace) -> None:
    """One that is only ONLINE."""
    compare(options, "ONLINE")


if __name__ == "__main__":
    harness.main(__doc__, {both: SIZES, offline: SIZES, online: SIZES})
