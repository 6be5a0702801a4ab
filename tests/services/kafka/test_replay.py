"""Shuffled events give the same values online as training_set gives for the same instant."""

import datetime
import random

import pytest
from clients import eventually

COLUMNS = "value STRUCT<name STRING, x DOUBLE, i BIGINT, d DECIMAL(9, 2), word STRING, ts TIMESTAMP>"
NUMERIC = ["sum", "avg", "min", "max", "stddev_pop", "stddev_samp", "var_pop", "var_samp"]
AGGREGATES = [
    "count(*)",
    "count(value.x)",
    *(f"{aggregate}(value.x)" for aggregate in NUMERIC),
    "sum(value.i)",
    "avg(value.d)",
    "first(value.word)",
    "last(value.i)",
    "last(value.word) IGNORE NULLS",
    *(f"{aggregate}(value.word, 3)" for aggregate in ["first_n", "last_n", "first_distinct", "last_distinct"]),
    "approx_count_distinct(value.i)",
    "approx_percentile(value.x, 0.9)",
]
WINDOWS = ["ROLLING (2 MINUTES)", "ROLLING (5 MINUTES) DELAY 90 SECONDS", "ROLLING (UNBOUNDED)"]
FEATURES = [f"{aggregate} OVER {window}" for window in WINDOWS for aggregate in AGGREGATES] + ["LATEST(value.x)"]
NAMES = [f"f{index}" for index in range(len(FEATURES))]
ARRAY = "array(" + ", ".join(f"'{name}'" for name in NAMES) + ")"
PEOPLE = ["ann", "bob", "cy", "dee"]


def events(dice, count):
    """From ten minutes ago to two minutes ahead, five seconds apart, so that many tie."""
    now = datetime.datetime.now(datetime.UTC)
    for _ in range(count):
        members = {
            "name": dice.choices(PEOPLE, [60, 30, 9, 1])[0],
            "x": dice.gauss(1e6, 10),
            "i": dice.randrange(-50, 50),
            "d": dice.randrange(100_000) / 100,
            "word": dice.choice("abcdef"),
            "ts": (now + datetime.timedelta(seconds=5 * dice.randrange(-120, 24))).isoformat(),
        }
        yield {name: value for name, value in members.items() if dice.random() > 0.1}


def compare(server, keys, outputs):
    [as_of] = {output["_as_of"] for output in outputs}
    labels = f"SELECT name, TIMESTAMP '{as_of}' AS ts FROM ({keys})"
    offline = server.records(f"SELECT * FROM training_set(TABLE({labels}), {ARRAY}) ORDER BY name")
    assert offline[0]["f0"] > 0
    for output, expected in zip(outputs, offline, strict=True):
        for name, feature in zip(NAMES, FEATURES, strict=True):
            value = expected[name]
            close = pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
            assert output[name] == close, f"{feature} for {expected['name']} at {as_of}"


def test_every_aggregate(topic, serve):
    dice, server, everyone = random.Random(8), serve(), [*PEOPLE, "nobody"]
    definitions = ", ".join(f"{feature} AS {name}" for feature, name in zip(FEATURES, NAMES, strict=True))
    server.rows(
        topic.stream(COLUMNS),
        f"""CREATE FEATURES ({definitions}) FROM events WHERE kafka_offset % 11 <> 0
            ENTITY (value.name) TIMESERIES value.ts""",
        f"MATERIALIZE FEATURES ({', '.join(NAMES)}) INTO live ONLINE TRIGGER STREAMING",
        f"CREATE ENDPOINT lookup FOR FEATURES ({', '.join(NAMES)})",
    )
    keys = "SELECT * FROM VALUES " + ", ".join(f"('{name}')" for name in everyone) + " AS k(name)"
    records, shuffled = [{"name": name} for name in everyone], list(events(dice, 3000))
    server.invoke("lookup", *records)

    for sent in [1000, 2000, 3000]:
        topic.send(shuffled[sent - 1000 : sent])
        eventually(lambda server=server: server.status("messages", "rejects"), (sent, 0))
        compare(server, keys, server.invoke("lookup", *records))
        if sent == 2000:
            # The last round adds live events to values that were loaded as history.
            server.kill()
            server = serve()
            server.invoke("lookup", *records)
    compare(server, keys, server.records(f"SELECT * FROM online_features(TABLE({keys}), {ARRAY}) ORDER BY name"))
