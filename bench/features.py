"""How training_set copes with many rows, with one busy key and with many features."""

from argparse import Namespace

import harness
import reference
from event_log import TWELVE, EventLog, Feature
from harness import export, measure, report

SECOND_ARGUMENTS = {"first_n": 5, "last_n": 5, "first_distinct": 5, "last_distinct": 5, "approx_percentile": 0.5}


def scale(options: Namespace) -> None:
    """Twelve features under a memory limit, on all the data and on a tenth of it."""
    logs = [
        EventLog(name, options.events // part, options.labels // part, max(1, options.keys // part), options.skew)
        for name, part in (("tenth", 10), ("whole", 1))
    ]
    for log in logs:
        log.create(TWELVE, options.seed)
    limit = f"{options.memory_mib}M"
    jobs = {log.name: export(log.training_set(TWELVE), f"{log.name}.parquet", "--memory-limit", limit) for log in logs}
    costs = measure(jobs, options.runs)
    for log in logs:
        reference.check(f"{log.name}.parquet", log, TWELVE)
    report(f"12 features, --memory-limit {limit}", costs, {log.name: str(log) for log in logs})
    print(f"ten times the data takes {costs['whole'].seconds / costs['tenth'].seconds:.1f} times as long")


def hot_key(options: Namespace) -> None:
    """Each aggregate alone, when all events and labels have the same key."""
    log = EventLog("hot", options.events, options.labels, keys=1)
    features = {name: Feature(name, options.days, SECOND_ARGUMENTS.get(name)) for name in reference.AGGREGATES}
    log.create(list(features.values()), options.seed)
    jobs = {name: export(log.training_set([feature]), f"{name}.parquet") for name, feature in features.items()}
    costs = measure(jobs, options.runs)
    for name, feature in features.items():
        reference.check(f"{name}.parquet", log, [feature])
    notes = {name: f"{cost.seconds / costs['sum'].seconds:.2f} x sum" for name, cost in costs.items()}
    report(f"one key, {log.events:,} events, {log.labels:,} labels, a window of {options.days} days", costs, notes)


def wide(options: Namespace) -> None:
    """Many features in one call: ten aggregates over windows of 1, 2, 3, ... days."""
    aggregates = ("count", "sum", "avg", "min", "max", "stddev_pop", "stddev_samp", "var_samp", "first", "last")
    features = [Feature(aggregates[place % 10], 1 + place // 10) for place in range(options.features)]
    log = EventLog("wide", options.events, options.labels, options.keys, options.skew)
    log.create(features, options.seed)
    costs = measure({"tarn": export(log.training_set(features), "wide.parquet")}, options.runs)
    reference.check("wide.parquet", log, features)
    report(f"{len(features)} features, {log}", costs)


if __name__ == "__main__":
    harness.main(
        __doc__,
        {
            scale: {"events": 100_000_000, "labels": 10_000_000, "keys": 2_000_000, "skew": 0.8, "memory-mib": 2048},
            hot_key: {"events": 1_000_000, "labels": 100_000, "days": 30},
            wide: {"features": 500, "events": 1_000_000, "labels": 20_000, "keys": 20_000, "skew": 0.8},
        },
    )
