"""Storing and serving features."""

import os
import socket
import subprocess
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

import tarn
from client_fixtures import SHOP, by_customer, day, of_orders, wait_until
from tarn.feature_engineering import FeatureEngineeringClient
from tarn.feature_engineering import entities as e

pytest_plugins = ["client_fixtures"]
DAILY = of_orders(e.AggregationFunction(e.Sum("amount"), e.TumblingWindow(timedelta(days=1))), "daily")
STATE = of_orders(e.ColumnSelection("state"), "last_state")
OFFLINE = e.OfflineStoreConfig(**SHOP, table_name_prefix="history")
ONLINE = e.OnlineStoreConfig(**SHOP, table_name_prefix="serving", online_store_name="never_created")
KEYS = {"customer": ["ann", "bob"]}


def test_offline_and_online_then_refreshed(client):
    daily = client.register_feature(DAILY, **SHOP)
    stored = client.materialize_features([daily], offline_config=OFFLINE, online_config=ONLINE, as_of=day(3))
    assert (stored.full_name, stored.offline_tables) == ("main.shop.history", ("main.shop.history_offline",))
    assert (stored.is_online, stored.online_store_name, stored.as_of) == (True, None, day(3).replace(tzinfo=UTC))
    assert sorted(row["daily"] for row in client.connection.table(stored.offline_tables[0])) == [5, 10, 20]
    assert by_customer(client.online_features(KEYS, [daily]), "daily") == {"ann": 20, "bob": 5}
    client.refresh_materialization(stored.full_name, full=True, as_of=day(4))
    assert by_customer(client.online_features(KEYS, [daily]), "daily") == {"ann": 60, "bob": None}


def test_calls_share_a_prefix_and_may_be_repeated(client):
    daily, state = (client.register_feature(feature, **SHOP) for feature in (DAILY, STATE))
    schedule = e.CronSchedule(quartz_cron_expression="0 0 3 1 1 ?", timezone_id="Europe/Lisbon")
    for features in ([daily], [state], [daily], ["shop.last_state"]):
        client.materialize_features(features=features, online_config=ONLINE, trigger=schedule)
    listed = client.list_materializations(**SHOP)
    assert [(each.full_name, each.features) for each in listed] == [
        ("main.shop.serving", ("daily",)),
        ("main.shop.serving_2", ("last_state",)),
    ]
    assert listed[0].trigger == "CRON '0 0 3 1 1 ?' TIME ZONE 'Europe/Lisbon'"
    assert len(client.connection.sql("SHOW RUNS FOR shop.serving_2")) == 2
    assert client.list_materializations(feature_name="shop.daily") == listed[:1]
    with pytest.raises(tarn.InvalidError, match="already online"):
        client.materialize_features(features=[daily], online_config=ONLINE, trigger=e.TableTrigger())
    client.delete_materialization("shop.serving")
    assert client.list_materializations(**SHOP) == listed[1:]


@pytest.mark.parametrize("trigger", [e.TableTrigger(), e.StreamingMode()], ids=["table", "streaming"])
def test_triggers_run_in_the_private_server(client, trigger):
    state = client.register_feature(STATE, **SHOP)
    for _ in range(2):
        client.materialize_features([state], online_config=ONLINE, trigger=trigger)
    client.create_endpoint("states", features=[state])
    client.connection.append("shop.orders", [{"customer": "bob", "at": datetime(2024, 2, 1), "state": "sent"}])
    wait_until(lambda: by_customer(client.online_features(KEYS, [state]), "last_state")["bob"] == "sent")
    assert [row["last_state"] for row in client.connection.invoke("states", pd.DataFrame(KEYS))] == ["paid", "sent"]
    assert client.connection.invoke("states", []) == []
    assert [row["name"] for row in client.list_endpoints()] == ["states"]
    client.delete_endpoint("states")
    with pytest.raises(tarn.MissingError):
        client.connection.invoke("states", KEYS)


def test_what_cannot_be_stored_is_refused(client):
    with pytest.raises(ValueError, match="register_feature first"):
        client.materialize_features([STATE], online_config=ONLINE)
    client.register_feature(STATE, **SHOP)
    with pytest.raises(ValueError, match="offline_config"):
        client.materialize_features([STATE])
    with pytest.raises(tarn.InvalidError, match="ONLINE only"):
        client.materialize_features([STATE], offline_config=OFFLINE)
    with pytest.raises(tarn.InvalidError, match="zone"):
        client.materialize_features([STATE], online_config=ONLINE, trigger=e.CronSchedule("0 0 * * * ?", "' --"))
    assert client.list_materializations(**SHOP) == []


@pytest.fixture
def redis(home):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["VALKEY"], "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_store_that_was_created_is_never_swapped_for_the_embedded_one(redis, client):
    connection, config = client.connection, e.OnlineStoreConfig(**SHOP, table_name_prefix="m", online_store_name="Far")
    state = client.register_feature(STATE, **SHOP)
    connection.sql(f"CREATE ONLINE STORE far URL '{redis}'")
    connection.sql("CREATE USER ann")
    connection.sql("GRANT ALL PRIVILEGES, MANAGE ON SCHEMA shop TO ann")
    with tarn.connect("warehouse", user="ann") as limited, pytest.raises(tarn.DeniedError, match="USAGE"):
        FeatureEngineeringClient(limited).materialize_features([state], online_config=config)
    with pytest.raises(tarn.InvalidError, match="embedded store"):
        client.materialize_features([state], online_config=config, trigger=e.StreamingMode())
    assert client.materialize_features([state], online_config=config).online_store_name == "far"
    assert by_customer(client.online_features(KEYS, [state]), "last_state") == {"ann": "paid", "bob": "paid"}


@pytest.mark.parametrize("name", ["fat", "nothing like it"])
def test_an_unknown_store_is_an_error_once_the_warehouse_has_any(redis, client, name):
    state = client.register_feature(STATE, **SHOP)
    client.connection.sql(f"CREATE ONLINE STORE far URL '{redis}'")
    mistyped = e.OnlineStoreConfig(**SHOP, table_name_prefix="m", online_store_name=name)
    with pytest.raises(tarn.MissingError, match=name) as caught:
        client.materialize_features([state], online_config=mistyped)
    assert "leave out online_store_name" in caught.value.help
    assert client.list_materializations(**SHOP) == []

    unnamed = e.OnlineStoreConfig(**SHOP, table_name_prefix="m")
    assert client.materialize_features([state], online_config=unnamed).online_store_name is None


def test_so_it_is_for_a_user_who_may_see_no_store(redis, client):
    state = client.register_feature(STATE, **SHOP)
    client.connection.sql(f"CREATE ONLINE STORE hidden URL '{redis}'")
    client.connection.sql("CREATE USER ann")
    client.connection.sql("GRANT ALL PRIVILEGES, MANAGE ON SCHEMA shop TO ann")
    mistyped = e.OnlineStoreConfig(**SHOP, table_name_prefix="m", online_store_name="hiden")
    with tarn.connect("warehouse", user="ann") as limited, pytest.raises(tarn.MissingError, match="hiden") as caught:
        FeatureEngineeringClient(limited).materialize_features([state], online_config=mistyped)
    assert "hidden" not in str(caught.value)
    assert client.list_materializations(**SHOP) == []


def test_a_feature_name_with_a_comma_stays_one_name(client):
    feature = client.register_feature(of_orders(STATE.function, "state, at last"), **SHOP)
    for _ in range(2):
        stored = client.materialize_features([feature], online_config=ONLINE)
        assert (stored.full_name, stored.features) == ("main.shop.serving", ("state, at last",))


def test_a_user_lists_only_the_materializations_that_they_may_see(client):
    daily = client.register_feature(DAILY, **SHOP)
    shown = client.materialize_features([daily], offline_config=OFFLINE)
    client.materialize_features([daily], online_config=ONLINE)
    client.connection.sql("CREATE USER ann")
    client.connection.sql("GRANT USE SCHEMA ON SCHEMA shop TO ann")
    client.connection.sql("GRANT READ FEATURE ON FEATURE shop.daily TO ann")
    client.connection.sql("GRANT MANAGE ON MATERIALIZATION shop.history TO ann")
    with tarn.connect("warehouse", user="ann") as connection:
        limited = FeatureEngineeringClient(connection)
        assert limited.list_materializations(feature_name="shop.daily") == [shown]
        assert limited.list_materializations(**SHOP) == [shown]
        assert limited.get_feature("shop.daily") == daily
