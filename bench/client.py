"""What the Python client adds to the engine's time."""

import os
import sys
from argparse import Namespace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import harness
import reference
from event_log import TWELVE, EventLog
from harness import export, in_process, measure, report


def training_set(options: Namespace) -> None:
    """Twelve features, from a Parquet file of labels to one of results: by the command line and by the client."""
    # This checkout's package and binary, whatever is installed.
    sys.path.insert(0, str(harness.LAUNCHER.parents[1] / "python"))
    os.environ["TARN_BINARY"] = str(harness.BINARY)
    import tarn
    from tarn.feature_engineering import FeatureEngineeringClient

    log = EventLog("log", options.events, options.labels, options.keys, options.skew)
    log.create(TWELVE, options.seed)
    names = [f"{log.name}.{feature.name}" for feature in TWELVE]

    def load() -> pa.Table:
        """From the server's start to its end, with the labels sent from Python and the rows sent back."""
        with tarn.connect("warehouse") as connection:
            labels = pq.read_table(Path(log.name, "labels"))
            return FeatureEngineeringClient(connection).create_training_set(labels, names).load_df().to_arrow()

    jobs = {
        "command line, to Parquet": export(log.training_set(TWELVE), "command.parquet"),
        "client, to Arrow": in_process(load),
        "client, to Parquet by pyarrow": in_process(lambda: pq.write_table(load(), "client.parquet")),
    }
    costs = measure(jobs, options.runs)
    for file in ("command.parquet", "client.parquet"):
        reference.check(file, log, TWELVE)
    first = next(iter(costs.values())).seconds
    report(f"12 features, {log}", costs, {name: f"{cost.seconds / first:.2f} x" for name, cost in costs.items()})


if __name__ == "__main__":
    harness.main(__doc__, {training_set: {"events": 10_000_000, "labels": 1_000_000, "keys": 200_000, "skew": 0.8}})
