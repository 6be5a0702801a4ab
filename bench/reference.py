"""The slow, obvious value of each aggregate, to check training sets that are too large for a peer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from event_log import DAY, EventLog, Feature
from harness import require

CHECKED_LABELS = 50


def distinct(values: np.ndarray) -> np.ndarray:
    """Each value at its first occurrence."""
    return values[np.sort(np.unique(values, return_index=True)[1])]


# Each takes a window's values, oldest first, and the aggregate's second argument.
AGGREGATES: dict[str, Callable[[np.ndarray, Any], Any]] = {
    "count": lambda x, _: len(x),
    "sum": lambda x, _: x.sum() if len(x) else None,
    "avg": lambda x, _: x.mean() if len(x) else None,
    "min": lambda x, _: x.min() if len(x) else None,
    "max": lambda x, _: x.max() if len(x) else None,
    "stddev_pop": lambda x, _: x.std() if len(x) else None,
    "stddev_samp": lambda x, _: x.std(ddof=1) if len(x) > 1 else None,
    "var_pop": lambda x, _: x.var() if len(x) else None,
    "var_samp": lambda x, _: x.var(ddof=1) if len(x) > 1 else None,
    "first": lambda x, _: x[0] if len(x) else None,
    "last": lambda x, _: x[-1] if len(x) else None,
    "first_n": lambda x, n: x[:n],
    "last_n": lambda x, n: x[-n:],
    "first_distinct": lambda x, n: distinct(x)[:n],
    "last_distinct": lambda x, n: distinct(x[::-1])[:n][::-1],
    "approx_count_distinct": lambda x, _: len(np.unique(x)),
    "approx_percentile": lambda x, p: np.quantile(x, p, method="inverted_cdf") if len(x) else None,
}


def agree(found: Any, expected: Any, tolerance: float) -> bool:
    if found is None or expected is None:
        return found is expected
    return bool(np.shape(found) == np.shape(expected) and np.allclose(found, expected, rtol=tolerance, atol=1e-9))


def check(file: str, log: EventLog, features: Sequence[Feature]) -> None:
    """Exits unless `file` has each label once, and the right values for a sample of them."""
    result, micros = pl.scan_parquet(file), pl.col("ts").dt.epoch("us")
    ids = result.select("label_id").collect()["label_id"].sort().to_numpy()
    require(np.array_equal(ids, np.arange(log.labels)), f"{file} does not have one row for each label")

    sampled = pl.col("label_id") % max(1, log.labels // CHECKED_LABELS) == 0
    labels = pl.scan_parquet(log.files("labels")).filter(sampled).with_columns(micros).collect()
    found = {row["label_id"]: row for row in result.filter(sampled).collect(engine="streaming").to_dicts()}
    events = pl.scan_parquet(log.files("events")).filter(pl.col("user_id").is_in(labels["user_id"].to_list()))
    events = events.with_columns(micros).sort("ts", "amount").collect(engine="streaming")
    for user, now, label in labels.iter_rows():
        history = events.filter(user_id=user)
        times, amounts = history["ts"].to_numpy(), history["amount"].to_numpy()
        for feature in features:
            window = amounts[(now - feature.days * DAY <= times) & (times < now)]
            value, expected = found[label][feature.name], AGGREGATES[feature.aggregate](window, feature.argument)
            tolerance = 0.06 if feature.aggregate.startswith("approx") else 1e-9
            require(agree(value, expected, tolerance), f"{feature.name} of label {label} is {value}, not {expected}")
