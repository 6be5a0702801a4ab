"""What only a store on a server has: passwords, outages and neighbours."""

import os
import signal

import pytest
import recomputation as model
from stores import PASSWORD
from tarn_shell import Shell

DAY = 5


def materialized(sql, valkey, seed=1, create=None):
    events = model.Events(seed)
    sql(create or valkey.create, f"CREATE TABLE events {model.COLUMNS}", events.insert(40), model.FEATURES)
    sql(model.materialize(DAY, f"OFFLINE {valkey.clause}"))
    return events


def is_anywhere_in(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_password_is_neither_stored_nor_shown(sql, valkey):
    materialized(sql, valkey)
    assert sql("SHOW ONLINE STORES") == [("shared", f"redis://{valkey.address}", None)]
    assert sql.column("store", "SHOW MATERIALIZATIONS") == ["shared"]
    valkey.run("CONFIG", "SET", "requirepass", "changed")
    sql.close()
    for statement in [model.LOOK_UP, model.refresh(DAY)]:
        error = sql.error(statement)
        assert valkey.address in error and PASSWORD not in error
    assert is_anywhere_in(sql.warehouse, "env:STORE_PASSWORD") and not is_anywhere_in(sql.warehouse, PASSWORD)


@pytest.mark.parametrize(
    "clauses",
    [
        "URL 'redis://:written-out@{}'",
        "URL 'redis://default:written-out@{}'",
        "URL 'redis://{}?password=written-out'",
        "URL 'redis://{}' PASSWORD 'written-out'",
    ],
)
def test_a_password_in_the_statement_is_refused(tarn, valkey, clauses):
    error = tarn.error(f"CREATE ONLINE STORE s {clauses.format(valkey.address)}")
    assert "PASSWORD 'env:NAME'" in error and "written-out" not in error
    assert not is_anywhere_in(tarn.folder, "written-out")


def test_a_store_is_created_only_with_the_right_password(sql, valkey):
    create = f"CREATE ONLINE STORE shared URL 'redis://{valkey.address}'"
    assert "auth" in sql.error(create).lower()
    assert "NO_SUCH_VARIABLE is not set" in sql.error(f"{create} PASSWORD 'env:NO_SUCH_VARIABLE'")
    sql.environment["STORE_PASSWORD"] = "mistaken"
    error = sql.error(valkey.create)
    assert "WRONGPASS" in error and "mistaken" not in error
    assert sql("SHOW ONLINE STORES") == []


def test_a_url_from_the_environment_with_a_user_and_a_database(sql, valkey):
    valkey.run("ACL", "SETUSER", "tarn", "on", ">users-own", "~tarn:*", "+@all")
    sql.environment["STORE_URL"] = f"redis://tarn:users-own@{valkey.address}/3"
    events = materialized(sql, valkey, create="CREATE ONLINE STORE shared URL 'env:STORE_URL'")
    model.assert_current(sql, events.rows, DAY)
    assert valkey.run("DBSIZE") == 0 < valkey.run("DBSIZE", database=3)
    assert sql.column("url", "SHOW ONLINE STORES") == ["env:STORE_URL"]
    assert not is_anywhere_in(sql.warehouse, "users-own")


def test_a_stopped_server_is_an_error_and_the_run_before_stays(sql, valkey):
    events = materialized(sql, valkey)
    seen = events.rows
    sql(events.update())
    valkey.run("SAVE")
    valkey.stop()
    for statement in [model.LOOK_UP, model.refresh(DAY + 1), "CHECK MATERIALIZATION m"]:
        assert valkey.address in sql.error(statement)
    assert sql.column("status", "SHOW RUNS FOR m") == ["failed", "succeeded"]
    assert model.stored_offline(sql) == model.offline(seen, DAY)

    valkey.start()
    assert model.stored_online(sql) == model.online(seen, DAY)
    sql(model.refresh(DAY + 1))
    model.assert_current(sql, events.rows, DAY + 1)


def test_a_frozen_server_is_an_error_after_the_timeout(sql, valkey):
    events = materialized(sql, valkey)
    valkey.process.send_signal(signal.SIGSTOP)
    os.waitpid(valkey.process.pid, os.WUNTRACED)
    for _connection in ("open", "new"):
        assert f"{valkey.address}: no answer in 3s" in sql.error(model.LOOK_UP)
    valkey.process.send_signal(signal.SIGCONT)
    model.assert_current(sql, events.rows, DAY)


def test_a_connection_that_the_server_closed_is_made_again(sql, valkey):
    events = materialized(sql, valkey)
    assert valkey.run("CLIENT", "KILL", "TYPE", "normal") > 0
    model.assert_current(sql, events.rows, DAY)


def test_a_server_that_went_back_to_an_older_copy_is_an_error(sql, valkey):
    events = materialized(sql, valkey)
    valkey.run("SAVE")
    sql(events.update(), model.refresh(DAY + 1))
    valkey.stop()
    valkey.start()
    assert "does not hold" in sql.error(model.LOOK_UP)
    sql(model.refresh(DAY + 1))
    model.assert_current(sql, events.rows, DAY + 1)


def test_a_server_without_room_fails_the_refresh_and_still_answers(sql, valkey):
    events = materialized(sql, valkey)
    seen = events.rows
    valkey.run("CONFIG", "SET", "maxmemory", 1)
    sql(events.update())
    assert "memory" in sql.error(model.refresh(DAY + 1))
    assert model.stored_online(sql) == model.online(seen, DAY)
    valkey.run("CONFIG", "SET", "maxmemory", 0)
    sql(model.refresh(DAY + 1))
    model.assert_current(sql, events.rows, DAY + 1)


def test_two_warehouses_and_other_keys_share_a_server(sql, valkey, tmp_path_factory):
    valkey.run("SET", "theirs", "kept")
    with Shell(tmp_path_factory.mktemp("neighbour"), sql.environment) as neighbour:
        events, others = materialized(sql, valkey), materialized(neighbour, valkey, seed=2)
        model.assert_current(sql, events.rows, DAY)
        assert "materialization main.default.m" in sql.error("DROP ONLINE STORE shared")
        sql("DROP ONLINE STORE shared CASCADE")
        model.assert_current(neighbour, others.rows, DAY)
        neighbour("DROP MATERIALIZATION m")
    assert valkey.run("KEYS", "*") == [b"theirs"]
