"""Random statements, each given to Spark or to Tarn. After every one, both read what the model holds."""

import os
from random import Random

import pytest
from model import FEED, RETENTION, Condition, Generated, Model, State
from shared_table import tblproperties
from statements import MAPPING, Statements
from values import Array, Map, columns_sql

SEED = os.environ.get("SEED", "1")
STEPS = int(os.environ.get("STEPS", "12"))

CHECKPOINTS = {"delta.checkpointInterval": "3"}
NO_RETENTION = {RETENTION: "interval 0 hours"}
VECTORS = {"delta.enableDeletionVectors": "true"}

FLAT = {"id": "INT", "city": "STRING", "day": "DATE", "ts": "TIMESTAMP_LTZ", "n": "SMALLINT", "price": "DECIMAL(6, 2)"}
WALL_CLOCK = {**FLAT, "wall": "TIMESTAMP_NTZ", "ratio": "FLOAT", "paid": "BOOLEAN"}
NESTED = {
    "id": "INT",
    "city": "STRING",
    "address": {"street": "STRING", "floor": "SMALLINT", "visit": {"ts": "TIMESTAMP_LTZ", "n": "INT"}},
    "items": Array({"sku": "STRING", "n": "INT"}),
    "tags": Map("INT"),
}
GENERATED = {
    "day": Generated("CAST(ts AS DATE)", lambda row: row["ts"] and row["ts"][:10]),
    "twice": Generated("n * 2", lambda row: row["n"] and row["n"] * 2),
}

# The engine that creates each table, and its first version.
TABLES = {
    "tarn_partitioned": ("tarn", State(WALL_CLOCK, ["city", "wall"], {**CHECKPOINTS, FEED: "true"})),
    "tarn_nested": ("tarn", State(NESTED, [], {**CHECKPOINTS, **NO_RETENTION, FEED: "true"})),
    "partitioned": ("spark", State(FLAT, ["city", "ts", "day"], {**CHECKPOINTS, **NO_RETENTION})),
    "mapped_by_name": ("spark", State(NESTED, ["city"], {**CHECKPOINTS, MAPPING: "name", FEED: "true"})),
    "mapped_by_id": ("spark", State({**FLAT, **NESTED}, [], {**CHECKPOINTS, **VECTORS, MAPPING: "id"})),
    "deletion_vectors": ("spark", State(WALL_CLOCK, [], {**CHECKPOINTS, **VECTORS, **NO_RETENTION, FEED: "true"})),
    "generated": ("spark", State({**FLAT, "twice": "INT"}, ["day"], CHECKPOINTS, GENERATED, pinned=["ts", "n"])),
}

DECK = ["insert", "update", "delete", "merge"] * 2
DECK += ["overwrite", "truncate", "optimize", "vacuum", "restore", "set_property", "replace"]
DECK += ["add_column", "rename_column", "drop_column", "widen"]


def create(table, creator, model):
    state = model.state
    if state.generated:
        expressions = {name: column.sql for name, column in state.generated.items()}
        table.create_with_generated(state.columns, expressions, state.partitions, state.properties)
        model.commit("CREATE TABLE")
        table.spark("ALTER TABLE t ADD CONSTRAINT known CHECK (id > 0 AND (n IS NULL OR n <> 1))")
        model.commit("ADD CONSTRAINT")
        return
    partitions = f"PARTITIONED BY ({', '.join(state.partitions)})" if state.partitions else ""
    definition = f"({columns_sql(state.columns)}) {partitions} {tblproperties(state.properties)}"
    (table.create_in_tarn if creator == "tarn" else table.create_in_spark)(definition)
    model.commit("CREATE TABLE")


def deal(random):
    """Kinds of statement without end, from a deck, so that a short sequence holds many kinds."""
    while True:
        yield from random.sample(DECK, len(DECK))


def next_step(statements, kinds, engine, number):
    if not statements.state.rows:
        return statements.insert(engine)
    for kind in kinds:
        # A replacement takes away much of what sets a table apart, so it comes late.
        if kind == "replace" and number < STEPS // 2:
            continue
        if step := getattr(statements, kind)(engine):
            return step


@pytest.mark.parametrize("name", TABLES)
def test_both_engines_follow_the_model(table, spark, tarn, name):
    random = Random(f"{SEED} {name}")
    creator, state = TABLES[name]
    model = Model(state)
    create(table, creator, model)
    statements, kinds = Statements(random, model), deal(random)

    for number in range(STEPS):
        # The first rows come from the table's creator, so that the other engine meets its files.
        writer = getattr(table, creator) if number == 0 else random.choices([tarn, spark], [3, 2])[0]
        step = next_step(statements, kinds, writer, number)
        print(f"{writer}, after version {len(model.versions) - 1}: {step.sql}")
        writer(step.sql)

        committed = [operation for _, operation in tarn.history()[len(model.versions) :]]
        assert committed in step.commits
        for operation in committed:
            model.commit(operation)

        for engine in table.engines:
            model.check_rows(engine)
            model.check_history(engine)

        # Each further query costs Spark a good part of a second, so it gets fewer of them.
        for engine in [spark, tarn, tarn, tarn]:
            model.check_filter(engine, Condition.near_a_row(random, model.state))
        if (version := model.earlier_version(random)) is not None:
            for engine in table.engines if number % 3 == 2 else [tarn]:
                model.check_version(engine, version)
        if writer is tarn and step.feeds and model.state.properties.get(FEED):
            model.check_feed(spark)
