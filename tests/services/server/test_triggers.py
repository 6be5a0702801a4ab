"""Materializations that run by themselves, on the real clock."""

import datetime
import itertools

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from served import PATIENCE, eventually

TABLE = (
    "CREATE TABLE tx (user_id STRING, ts TIMESTAMP, amount STRING)",
    "INSERT INTO tx VALUES ('a', TIMESTAMP '2024-01-01 00:00:00', '1')",
)
EVERY_SECOND = "CRON '* * * * * ?'"


def materialized(trigger, source="tx", suffix=""):
    """The sum of the amounts, in the materialization `m` and the endpoint `e`."""
    return (
        f"""CREATE FEATURE total{suffix} AS sum(CAST(amount AS INT)) OVER ROLLING (UNBOUNDED)
            FROM {source} ENTITY (user_id) TIMESERIES ts""",
        f"MATERIALIZE FEATURES (total{suffix}) INTO m{suffix} ONLINE TRIGGER {trigger}",
        f"CREATE ENDPOINT e{suffix} FOR FEATURES (total{suffix})",
    )


def insert(amount):
    return f"INSERT INTO tx VALUES ('a', TIMESTAMP '2024-01-02 00:00:00', '{amount}')"


def serves(server, total, endpoint="e"):
    return eventually(lambda: server.features(endpoint, {"user_id": "a"}) == [(total,)])


def runs(server, count=0, name="m"):
    """Oldest first, once there are at least `count`."""
    return eventually(lambda: len(rows := server.rows(f"SHOW RUNS FOR {name}")) >= count and rows[::-1])


def started(run):
    return datetime.datetime.fromisoformat(run["started"])


def gated(warehouse):
    """A materialization that runs every second, each time through `gate`."""
    view = """CREATE VIEW slow AS SELECT 'a' AS user_id, TIMESTAMP '2024-01-01 00:00:00' AS ts, n AS amount
        FROM gate(TABLE(SELECT 1))"""
    return (warehouse.gate(), view, *materialized(EVERY_SECOND, "slow"))


def held_run(warehouse):
    """Waits until a run is held in `gate`, and returns its server's process id."""
    warehouse.hold.touch()
    return eventually(warehouse.held)[0]


def test_cron_runs_once_for_each_time_that_it_names(warehouse):
    server = warehouse.serve(*TABLE, *materialized("CRON '0/2 * * * * ?' TIME ZONE 'Asia/Kathmandu'"))
    warehouse.run(insert(2))
    serves(server, 3)
    _, *triggered = runs(server, 4)
    assert {(run["cause"], run["status"]) for run in triggered} == {("CRON", "succeeded")}
    slots = [started(run).timestamp() // 2 for run in triggered]
    assert slots == sorted(set(slots))


def test_cron_waits_for_its_time_in_its_zone(warehouse):
    server = warehouse.serve(*TABLE, *materialized("CRON '0 30 2 1 1 ? 2099' TIME ZONE 'Asia/Tokyo'"))
    assert server.rows("SHOW MATERIALIZATIONS")[0]["next_run"] == "2098-12-31T17:30:00Z"
    server.rows(*materialized("ON TABLE UPDATE", suffix="2"), insert(2))
    serves(server, 3, "e2")
    assert len(runs(server)) == 1


def test_table_updates_by_any_writer(warehouse):
    server = warehouse.serve(*TABLE, *materialized("ON TABLE UPDATE"))
    server.call("POST", "/tables/tx/rows", {"user_id": "a", "ts": "2024-01-02T00:00:00Z", "amount": "2"}).ok()
    serves(server, 3)
    warehouse.run("UPDATE tx SET amount = '10' WHERE amount = '1'")
    serves(server, 12)
    table = DeltaTable(server.rows("DESCRIBE DETAIL tx")[0]["location"])
    row = {"user_id": ["a"], "ts": [datetime.datetime(2024, 1, 3)], "amount": ["100"]}
    write_deltalake(table, pa.table(row, schema=pa.schema(table.schema().to_arrow())), mode="append")
    serves(server, 112)
    table.delete("amount = '2'")
    serves(server, 110)
    assert [(run["cause"], run["mode"]) for run in runs(server)[1:]] == [("ON TABLE UPDATE", "incremental")] * 4


def test_an_external_table_without_a_change_feed(warehouse):
    folder = warehouse.folder / "theirs"
    rows = pa.table({"user_id": ["a"], "ts": [datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)], "amount": [4]})
    write_deltalake(folder, rows)
    server = warehouse.serve("CREATE EXTERNAL TABLE tx STORED AS DELTA LOCATION 'theirs'")
    server.rows(*materialized("ON TABLE UPDATE"))
    write_deltalake(folder, rows, mode="append")
    serves(server, 8)
    write_deltalake(folder, rows, mode="overwrite")
    serves(server, 4)


def test_a_streaming_feature_follows_appends(warehouse):
    server = warehouse.serve(*TABLE, *materialized("STREAMING"))
    assert server.features("e", {"user_id": "a"}) == [(1,)]
    warehouse.run(insert(2))
    serves(server, 3)


def test_a_quiet_tables_windows_move_on(warehouse):
    first = warehouse.run(
        *TABLE,
        "CREATE FEATURE n AS count(*) OVER TUMBLING (1 DAY) FROM tx ENTITY (user_id) TIMESERIES ts",
        "MATERIALIZE FEATURES (n) INTO m ONLINE TRIGGER ON TABLE UPDATE AS OF DATE '2024-01-02'",
        "SELECT n FROM online_features(TABLE(SELECT 'a' AS user_id), array('n'))",
    )
    assert first == [{"n": 1}]
    serves(warehouse.serve("CREATE ENDPOINT e FOR FEATURES (n)"), 0)


def test_pause_and_resume(warehouse):
    server = warehouse.serve(*TABLE, *materialized("ON TABLE UPDATE"), *materialized(EVERY_SECOND, suffix="2"))
    warehouse.run("ALTER MATERIALIZATION m PAUSE", insert(2), insert(4))
    serves(server, 7, "e2")
    runs(server, len(runs(server, name="m2")) + 2, "m2")
    assert server.features("e", {"user_id": "a"}) == [(1,)]
    assert [row["paused"] for row in server.rows("SHOW MATERIALIZATIONS")] == [True, False]
    warehouse.run("ALTER MATERIALIZATION m RESUME")
    serves(server, 7)
    assert len(runs(server)) == 2


def test_failures_are_shown_and_retried_ever_later(warehouse):
    server = warehouse.serve(*TABLE, *materialized("ON TABLE UPDATE"))
    server.rows(insert("oops"))
    _, *failures = runs(server, 4)
    assert all((run["status"], run["run"]) == ("failed", None) and "oops" in run["error"] for run in failures)
    waits = [(started(later) - started(earlier)).total_seconds() for earlier, later in itertools.pairwise(failures)]
    assert all(wait >= 2**place for place, wait in enumerate(waits)), waits
    assert b'tarn_materialization_failing{materialization="main.default.m"} 1' in server.call("GET", "/metrics").body
    assert server.features("e", {"user_id": "a"}) == [(1,)]
    server.rows("UPDATE tx SET amount = '5' WHERE amount = 'oops'")
    serves(server, 6)
    assert [runs(server)[-1][column] for column in ("run", "status", "error")] == [2, "succeeded", None]


def test_a_trigger_has_its_owners_present_rights(warehouse):
    server = warehouse.serve(*TABLE)
    server.user("ana", "CREATE FEATURE ON SCHEMA default", "SELECT ON TABLE tx").rows(*materialized(EVERY_SECOND))
    server.rows("REVOKE SELECT ON TABLE tx FROM ana")
    assert "ana lacks SELECT" in eventually(lambda: runs(server)[-1]["error"])
    server.rows(insert(2), "GRANT SELECT ON TABLE tx TO ana")
    serves(server, 3)


def test_two_servers_run_each_update_once(warehouse):
    servers = [warehouse.serve(*TABLE, *materialized("ON TABLE UPDATE")), warehouse.serve()]
    for total in range(2, 6):
        servers[total % 2].rows(insert(1))
        for server in servers:
            serves(server, total)
    assert [run["run"] for run in runs(servers[0])] == [1, 2, 3, 4, 5]


def test_one_server_has_the_turn_until_it_is_killed(warehouse):
    servers = [warehouse.serve(*gated(warehouse), *TABLE, *materialized(EVERY_SECOND, suffix="2")), warehouse.serve()]
    holder = held_run(warehouse)
    [victim], [heir] = ([server for server in servers if (server.process.pid == holder) == it] for it in (True, False))
    before = runs(heir)
    # The other materialization shows that the held one has been due several times over.
    runs(heir, len(runs(heir, name="m2")) + 3, "m2")
    assert (warehouse.held(), runs(heir)) == ([holder], before)

    victim.process.kill()
    assert eventually(lambda: warehouse.held()[1:]) == [heir.process.pid]
    warehouse.hold.unlink()
    after = runs(heir, len(before) + 1)
    assert [run["run"] for run in after] == list(range(1, len(after) + 1))
    serves(heir, 1)


def test_sigterm_lets_a_run_finish(warehouse):
    server = warehouse.serve(*gated(warehouse))
    held_run(warehouse)
    before = len(runs(server))
    server.process.terminate()
    eventually(server.is_closed)
    warehouse.hold.unlink()
    assert server.process.wait(PATIENCE) == 0
    assert [run["status"] for run in warehouse.run("SHOW RUNS FOR m")] == ["succeeded"] * (before + 1)
