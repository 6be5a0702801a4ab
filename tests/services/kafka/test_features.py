"""TRIGGER STREAMING over a stream."""

import datetime

from clients import TOTALS, ago, event, eventually, has_exactly, online

SOURCE = "FROM events ENTITY (value.name) TIMESERIES value.ts"


def streaming(**features):
    definitions = ", ".join(f"{definition} AS {name}" for name, definition in features.items())
    return (
        f"CREATE FEATURES ({definitions}) {SOURCE}",
        f"MATERIALIZE FEATURES ({', '.join(features)}) INTO live ONLINE TRIGGER STREAMING",
        f"CREATE ENDPOINT lookup FOR FEATURES ({', '.join(features)})",
    )


def test_history_counts_from_the_first_read(topic, serve):
    topic.send([*map(event, range(1000)), event(1000, ts=ago(2 * 86400))])
    server = serve()
    server.rows(topic.stream())
    eventually(lambda: server.status("messages"), (1001,))
    server.rows(*TOTALS, "CREATE ENDPOINT lookup FOR FEATURES (n, total)")
    assert server.rows(online("n", "total")) == [(1000, sum(range(1000)))]
    server.kill()

    [output] = serve().invoke("lookup", {"name": "ann"})
    assert (output["n"], output["total"]) == (1000, sum(range(1000)))


def test_sql_an_endpoint_and_other_processes_read_the_same(topic, tarn, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS, "CREATE FEATURE mean AS total / n")
    server.rows("CREATE ENDPOINT lookup FOR FEATURES (n, mean)")
    topic.send([event(1), event(2), event(10, name="bob")])
    eventually(lambda: server.status("messages"), (3,))

    assert tarn.rows(online("n", "mean")) == [(2, 1.5)]
    for reader in [server, serve()]:
        assert reader.rows(online("n", "mean")) == [(2, 1.5)]
        outputs = reader.invoke("lookup", {"name": "bob"}, {"name": "nobody"}, {"name": "ann"})
        assert [(output["n"], output["mean"]) for output in outputs] == [(1, 10), (0, None), (2, 1.5)]


def test_values_do_not_wait_for_a_commit(topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS, "CREATE ENDPOINT lookup FOR FEATURES (n)")

    def is_ahead():
        # In this order, values that came from the table could never be ahead of it.
        seen = server.invoke("lookup", {"name": "ann"})[0]["n"]
        return seen > server.status("messages")[0]

    with topic.flowing():
        eventually(is_ahead)


def test_late_and_null_events(topic, serve):
    server = serve()
    features = {"total": "sum(value.amount) OVER ROLLING (1 HOUR)", "newest": "LATEST(value.amount)"}
    server.rows(topic.stream(), *streaming(n="count(*) OVER ROLLING (UNBOUNDED)", **features))
    tie = ago(10)
    steps = [
        ([event(1, ts=ago(100))], (1, 1, 1)),
        ([event(2, ts=ago(200))], (2, 3, 1)),
        ([event(4, ts=ago(7200))], (3, 3, 1)),
        ([event(8, ts=ago(300), amount=None)], (4, 3, 1)),
        ([event(16, ts=ago(50), amount=None)], (5, 3, None)),
        ([event(32, ts=None), event(64, name=None), event(128, ts=ago(70))], (6, 131, None)),
        ([event(512, ts=tie), event(256, ts=tie)], (8, 899, 256)),
    ]
    for events, expected in steps:
        topic.send(events, partition=0)
        eventually(lambda: server.rows(online("n", "total", "newest")), [expected])


def test_an_event_counts_from_its_time_until_its_window_has_passed(topic, serve):
    server = serve()
    server.rows(topic.stream(), *streaming(n="count(*) OVER ROLLING (2 SECONDS)", newest="LATEST(value.amount)"))
    topic.send([event(1)])
    eventually(lambda: server.rows(online("newest")), [(1,)])

    stamp = ago(-3)
    topic.send([event(2, ts=stamp), event(3, ts=ago(-3600))], partition=0)
    eventually(lambda: server.status("messages"), (3,))

    def has_left():
        [output] = server.invoke("lookup", {"name": "ann"})
        age = datetime.datetime.fromisoformat(output["_as_of"]) - datetime.datetime.fromisoformat(stamp)
        seconds = age.total_seconds()
        assert (output["n"], output["newest"]) == (int(0 < seconds <= 2), 2 if seconds > 0 else 1)
        return seconds > 2

    eventually(has_left)


def test_a_failing_expression_stops_the_values_but_not_the_stream(topic, serve):
    server = serve()
    server.rows(topic.stream(), *streaming(small="sum(CAST(value.amount AS TINYINT)) OVER ROLLING (1 HOUR)"))
    topic.send([event(1)])
    eventually(lambda: server.rows(online("small")), [(1,)])

    topic.send([event(1000), event(2)], partition=0)
    eventually(lambda: server.status("state", "messages"), ("running", 3))
    eventually(lambda: server.records("SHOW RUNS FOR live")[0]["status"], "failed")
    assert "1000" in server.records("SHOW RUNS FOR live")[0]["error"]
    assert "not available" in server.request("/sql", {"sql": online("small")}, status=503)


def test_a_pause_holds_the_values_while_the_stream_goes_on(topic, tarn, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    topic.send(map(event, range(3)))
    has_exactly(server, range(3))

    server.rows("ALTER MATERIALIZATION live PAUSE")
    topic.send(map(event, range(3, 10)))
    eventually(server.ids, list(range(10)))
    assert server.rows(online("n")) == tarn.rows(online("n")) == [(3,)]
    server.kill()
    server = serve()
    assert server.rows(online("n")) == [(3,)]

    tarn.run("ALTER MATERIALIZATION live RESUME")
    topic.send(map(event, range(10, 15)))
    has_exactly(server, range(15))


def test_materializing_and_pausing_mid_stream_counts_nothing_twice(topic, serve):
    server = serve()
    server.rows(topic.stream())
    with topic.flowing() as numbers:
        eventually(lambda: server.status("messages") > (0,))
        server.rows(*TOTALS)
        for statement in ["ALTER MATERIALIZATION live PAUSE", "ALTER MATERIALIZATION live RESUME"] * 2:
            server.rows(statement)
            before = server.status("messages")
            eventually(lambda before=before: server.status("messages") > before)
        server.rows("REFRESH MATERIALIZATION live")
    has_exactly(server, numbers)
