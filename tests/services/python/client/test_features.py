"""Defining and reading features."""

import dataclasses
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest

import tarn
from client_fixtures import ORDERS, SHOP, by_customer, day, of_orders
from tarn.feature_engineering import FeatureEngineeringClient
from tarn.feature_engineering import entities as e

pytest_plugins = ["client_fixtures"]
DAY, HOUR = timedelta(days=1), timedelta(hours=1)
WEEK = e.RollingWindow(7 * DAY)
TOTAL = e.AggregationFunction(e.Sum("amount"), WEEK)
TIP = e.Feature(
    source=e.RequestSource([e.FieldDefinition("tip", e.ScalarDataType.DOUBLE)]), function=e.ColumnSelection("tip")
)

# What each gives for Ann on 5 January. Her amounts are 10, 20, 60 and NULL, at noon on the days before.
AGGREGATES = {
    e.Count(): 4,
    e.Count("amount"): 3,
    e.Sum("amount"): 90,
    e.Avg("amount"): 30,
    e.Min("amount"): 10,
    e.Max("amount"): 60,
    e.VarPop("amount"): 1400 / 3,
    e.VarSamp("amount"): 700,
    e.StddevPop("amount"): (1400 / 3) ** 0.5,
    e.StddevSamp("amount"): 700**0.5,
    e.First("amount"): 10,
    e.Last("state"): "paid",
    e.Last("amount", ignore_nulls=True): 60,
    e.FirstN("amount", 2): [10, 20],
    e.LastN("amount", n=2): [20, 60],
    e.FirstDistinct("state", 3): ["paid", "void"],
    e.LastDistinct("state", 3): ["void", "paid"],
    e.ApproxCountDistinct("state"): 2,
    e.ApproxPercentile("amount", percentile=0.5): 20,
}
SUMS = {
    e.RollingWindow(None): 90,
    e.RollingWindow(DAY, delay=36 * HOUR): 20,
    e.RollingWindow(timedelta(hours=36, milliseconds=1)): 60,
    e.TumblingWindow(DAY, delay=DAY): 60,
    e.TumblingWindow(DAY, delay=2 * DAY, offset=11 * HOUR): 10,
    e.SlidingWindow(3 * DAY, DAY): 80,
    e.SlidingWindow(2 * DAY, 90 * timedelta(minutes=1), delay=DAY, offset=HOUR): 80,
}
FUNCTIONS = {
    **{e.AggregationFunction(aggregate, WEEK): value for aggregate, value in AGGREGATES.items()},
    **{e.AggregationFunction(e.Sum("amount"), window): value for window, value in SUMS.items()},
    e.ColumnSelection("amount"): None,
}


def for_ann(client, features, **columns):
    labels = [{"customer": "ann", "at": day(5), **columns}]
    (row,) = client.create_training_set(labels, features).load_df()
    return list(row.values())[2:]


def test_every_function_and_window(client):
    found = for_ann(client, [of_orders(function) for function in FUNCTIONS])
    assert found == [pytest.approx(value) for value in FUNCTIONS.values()]


def test_generated_names_are_the_engines_and_features_come_back_whole(client):
    definitions = ", ".join(function.to_sql() for function in FUNCTIONS)
    client.connection.sql(f"CREATE FEATURES IN shop ({definitions}) FROM shop.orders ENTITY (customer) TIMESERIES at")
    assert set(client.list_features(**SHOP)) == {of_orders(function, **SHOP) for function in FUNCTIONS}


def test_every_source(client):
    paid, doubled = "state = 'paid' -- not void", "customer, at, amount * 2 AS amount -- twice"
    sources = {
        dataclasses.replace(ORDERS, filter_condition=paid): 70,
        dataclasses.replace(ORDERS, transformation_sql=doubled): 180,
        dataclasses.replace(ORDERS, filter_condition="amount > 10", transformation_sql=doubled): 160,
        dataclasses.replace(ORDERS, filter_condition=paid, transformation_sql="select * from shop.orders"): 70,
        e.QuerySource("SELECT * FROM main.shop.orders WHERE amount < 60", filter_condition=paid): 10,
    }
    features = [of_orders(TOTAL, f"f{place}", source) for place, source in enumerate(sources)]
    assert for_ann(client, features) == list(sources.values())
    stored = [client.register_feature(feature, **SHOP) for feature in features]
    fetched = [client.get_feature(full_name=feature.full_name) for feature in stored]
    assert fetched[1:3] == stored[1:3]
    copies = [dataclasses.replace(feature, catalog_name=None, schema_name=None) for feature in fetched]
    assert for_ann(client, copies) == list(sources.values())


def test_requests_expressions_and_ties(client):
    cents = of_orders(e.AggregationFunction(e.Sum(e.Expression("amount * 100")), WEEK), "cents", then_by="state")
    share = e.Feature(name="share", function=e.Expression("tip * 100 / cents"))
    assert for_ann(client, [cents, TIP, share], tip=9) == [9000, 9, pytest.approx(0.1)]
    assert [client.get_feature(client.register_feature(each, **SHOP).full_name) for each in (cents, TIP)] == [
        dataclasses.replace(each, **SHOP) for each in (cents, TIP)
    ]
    client.create_feature(**SHOP, name="share", function=e.Expression("shop.tip * 100 / shop.cents"))
    assert for_ann(client, [client.get_feature("shop.share")], tip=9) == [9, pytest.approx(0.1)]


def test_every_type_of_request(client):
    source = e.RequestSource([e.FieldDefinition(kind.name, kind) for kind in e.ScalarDataType])
    features = [e.Feature(source=source, function=e.ColumnSelection(kind.name)) for kind in e.ScalarDataType]
    rows = client.create_training_set({kind.name: [None] for kind in e.ScalarDataType}, features)
    assert (
        " ".join(map(str, rows.schema.types)) == "int32 float bool string double int64 timestamp[us] date32[day] int16"
    )


@pytest.fixture
def silent_broker():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_nested_columns_of_a_stream(silent_broker, client):
    client.connection.sql(f"""CREATE STREAM shop.clicks (value STRUCT<who STRUCT<id STRING>, n INT, at TIMESTAMP>)
        FROM KAFKA OPTIONS ('topic' 'clicks', 'bootstrap.servers' '{silent_broker}') FORMAT JSON""")
    feature = client.create_feature(
        **SHOP,
        source=e.StreamSource(full_name="main.shop.clicks", filter_condition="value.n > 0"),
        entity=["value.who.id"],
        timeseries_column="value.at",
        function=e.AggregationFunction(operator=e.Count(input="value.n"), time_window=WEEK),
    )
    assert client.get_feature("main.shop.n_count_rolling_7d") == feature
    rows = client.create_training_set([{"id": "a", "at": day(1)}], [feature]).load_df()
    assert rows.to_pylist() == [{"id": "a", "at": day(1), "n_count_rolling_7d": 0}]


def test_names_and_descriptions_stay_text(connection):
    odd, client = "a.b`c'); -- d, e", FeatureEngineeringClient(connection)
    quoted = tarn.quote_identifier(odd)
    connection.sql(f"CREATE SCHEMA {quoted}")
    connection.create_table(f"{quoted}.{quoted}", {"select": [1], "a time": [day(1)], odd: [5]})
    feature = client.create_feature(
        catalog_name="main",
        schema_name=odd,
        source=e.DeltaTableSource("main", odd, odd),
        entity=["SELECT"],
        timeseries_column="a time",
        function=e.ColumnSelection(quoted),
        description="it's \\'; DROP --\n",
    )
    assert client.get_feature(feature.full_name) == feature
    assert client.compute_features([feature], as_of=day(2)).to_pylist()[0][f"{odd}_latest"] == 5
    stored = client.materialize_features([feature], online_config=e.OnlineStoreConfig("main", odd, odd, odd))
    assert client.list_materializations(feature_name=feature.full_name) == [stored]
    client.create_endpoint(f"{quoted}.{quoted}", features=[feature])
    assert connection.invoke(f"{quoted}.{quoted}", [{"select": 1}])[0][f"{odd}_latest"] == 5
    client.delete_feature(feature.full_name, cascade=True)
    assert client.list_features(catalog_name="main", schema_name=odd) == []


def test_local_features_leave_nothing_and_may_share_a_name(client):
    features = [of_orders(e.AggregationFunction(kind("amount"), WEEK), "x") for kind in (e.Min, e.Max)]
    sets = [client.create_training_set([{"customer": "ann", "at": day(5)}], [feature]) for feature in features]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda rows: rows.load_df().to_pylist()[0]["x"], sets * 2)) == [10, 60, 10, 60]
    with pytest.raises(tarn.InvalidError, match="x already exists"):
        client.compute_features(features)
    assert len(client.connection.sql("SHOW FEATURES")) == len(client.connection.sql("SHOW TABLES")) == 0


def test_registering_listing_and_deleting(client):
    total = client.register_feature(feature=of_orders(TOTAL, "total"), **SHOP)
    assert total.full_name == "main.shop.total"
    assert client.register_feature(feature=total, **SHOP) == total
    with pytest.raises(tarn.InvalidError, match="already exists"):
        client.register_feature(of_orders(e.ColumnSelection("amount"), "total"), **SHOP)
    assert client.list_features(**SHOP) == [total] and client.list_features() == []
    assert by_customer(client.compute_features(["shop.*"], as_of=day(3)), "total") == {"ann": 30, "bob": 5}
    assert len(client.compute_features(features=[total])) == 5
    client.delete_feature(full_name="main.shop.total")
    with pytest.raises(tarn.MissingError):
        client.get_feature("main.shop.total")


def test_training_sets(client):
    labels = {"customer": ["ann", "ann", None, "eve"], "when": [day(3), day(3), day(3), day(3)], "y": [1, 2, 3, 4]}
    client.connection.upload("labels", labels)
    options = {"label": "y", "exclude_columns": ["customer", "when"], "timeseries_column": "when"}
    for df in (pd.DataFrame(labels), pl.DataFrame(labels), client.connection.table("labels"), "labels"):
        rows = client.create_training_set(df=df, features=[of_orders(TOTAL, "total")], **options).load_df()
        assert rows.to_polars().sort("y").rows() == [(1, 30), (2, 30), (3, None), (4, None)]
    with pytest.raises(tarn.InvalidError, match="`at`"):
        client.create_training_set(df=labels, features=[of_orders(TOTAL)], label="y")
    with pytest.raises(TypeError, match="is a list"):
        client.create_training_set(df=labels, features="shop.total")


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: of_orders(e.Sum("amount")), "function is an AggregationFunction"),
        (lambda: of_orders(e.AggregationFunction(e.Sum("a"), e.RollingWindow(7))), "timedelta"),
        (lambda: of_orders(e.AggregationFunction(e.Sum("a"), e.RollingWindow(DAY, -DAY))), "not negative"),
        (lambda: of_orders(e.AggregationFunction(e.Sum("a"), e.RollingWindow(timedelta(0, 0, 1)))), "milliseconds"),
        (lambda: of_orders(e.AggregationFunction(e.LastN("a", "1) --"), WEEK)), "integer"),
        (lambda: of_orders(e.ColumnSelection(e.Expression("a + 1"))), "needs a name"),
        (lambda: of_orders(TOTAL, source=TIP.source), "no history"),
        (lambda: of_orders(e.ColumnSelection("other"), source=TIP.source), "no field 'other'"),
        (lambda: e.Feature(source=ORDERS, function=TOTAL), "needs a source, an entity"),
        (lambda: e.FieldDefinition("a", "INT) --").to_sql(), "not a scalar type"),
    ],
)
def test_mistakes_are_refused_where_they_are_made(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()


@pytest.mark.parametrize("has_run", [False, True])
def test_an_interrupted_call_drops_its_own_features_only(client, monkeypatch, has_run):
    stored = client.register_feature(of_orders(TOTAL, "x"), catalog_name="main", schema_name="default")
    run = client.connection.sql

    def interrupted(statement):
        if not statement.startswith("CREATE"):
            return run(statement)
        if has_run:
            run(statement)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client.connection, "sql", interrupted)
        client.compute_features([of_orders(e.ColumnSelection("amount"), "x")])
    assert client.get_feature("x") == stored


def test_an_input_that_looks_like_a_clause_comes_back_whole(client):
    text = e.Expression("concat(state, ', 3) OVER TUMBLING (1 DAY) THEN BY x')")
    functions = [
        e.AggregationFunction(e.LastN(text, 2), WEEK),
        e.AggregationFunction(e.Count(e.Expression("1")), WEEK),
        e.AggregationFunction(e.ApproxPercentile("amount", 0), WEEK),
        e.AggregationFunction(e.Last("amount", ignore_nulls=True), e.RollingWindow(None)),
        e.AggregationFunction(e.Last("amount"), e.RollingWindow(None, delay=HOUR)),
        e.ColumnSelection(text),
    ]
    stored = [client.register_feature(of_orders(each, f"f{place}"), **SHOP) for place, each in enumerate(functions)]
    assert client.list_features(**SHOP) == stored


def test_a_temp_feature_can_be_fetched_but_is_not_listed(client):
    local = of_orders(TOTAL, "extended")
    client.connection.sql(f"CREATE TEMP FEATURE extended AS {local.to_sql()}")
    assert client.get_feature("extended") == local
    assert client.list_features() == []
