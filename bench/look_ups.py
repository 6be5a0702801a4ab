"""Online look-ups over HTTP, as a share of what the server can answer at all, under load from wrk."""

import json
import math
import random
import shutil
import statistics
from argparse import Namespace
from dataclasses import replace

import harness
from harness import require
from http_load import load, tarn_server
from shoppers import FEATURES, KEY, Shoppers


def rates(options: Namespace) -> None:
    """Requests of one key against /health, and keys a second in larger requests."""
    require(shutil.which("wrk"), "wrk is not installed")
    random.seed(options.seed)
    purchases, features = Shoppers(options.entities, options.seed).tables()
    with tarn_server(purchases) as single:
        many = replace(single, body=json.dumps({"dataframe_records": [{"user_id": KEY}] * options.keys}))
        numbers = random.choices(range(options.entities), k=options.keys)
        answers = many.ask(many.body % tuple(numbers))["outputs"]
        for found, expected in zip(answers, features.take(numbers).to_pylist(), strict=True):
            require(all(math.isclose(found[name], expected[name]) for name in FEATURES), f"{found} for {expected}")

        targets = [replace(single, path="/health", body=""), single, many]
        rounds = [[load(target, options).rate for target in targets] for _ in range(options.runs)]
    health, one_key, many_keys = map(statistics.median, zip(*rounds, strict=True))
    print(f"/health: {health:,.0f} requests a second")
    print(f"one key: {one_key:,.0f} requests a second, {one_key / health:.2f} times as many")
    print(f"{options.keys} keys: {many_keys * options.keys:,.0f} keys a second")


if __name__ == "__main__":
    harness.main(__doc__, {rates: {"entities": 1_000_000, "keys": 150, "connections": 16, "seconds": 4}})
