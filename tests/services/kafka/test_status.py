"""What SHOW STREAMS and /metrics tell. Rejects and lost offsets are tested with their causes."""

import time
from pathlib import Path

from clients import TOTALS, Topic, event, eventually, has_exactly


def test_a_stream_runs_only_in_a_server(topic, tarn, serve):
    status = "SELECT name, topic, state, messages, `lag` FROM information_schema.streams"
    topic.send(map(event, range(4)))
    assert tarn.rows(topic.stream(), status) == [("events", topic.name, "stopped", 0, None)]
    server = serve()
    eventually(lambda: tarn.rows(status), [("events", topic.name, "running", 4, 0)])
    server.stop()
    assert tarn.rows(status) == [("events", topic.name, "stopped", 4, None)]

    server = serve()
    eventually(lambda: tarn.rows(status), [("events", topic.name, "running", 4, 0)])
    server.kill()
    assert tarn.rows(status) == [("events", topic.name, "stopped", 4, None)]


def test_lag_is_what_is_still_to_read(topic, serve):
    # A reader that waits for a megabyte gets none of a few messages.
    patient = {"fetch.min.bytes": 1_000_000, "fetch.wait.max.ms": 200_000, "socket.timeout.ms": 300_000}
    server = serve()
    server.rows(topic.stream(options=patient))
    eventually(lambda: server.status("state", "lag"), ("running", 0))
    topic.send(map(event, range(25)))
    eventually(lambda: server.status("state", "messages", "lag"), ("running", 0, 25))
    assert server.gauges() == {"running": 1, "messages": 0, "rejects": 0, "lost": 0, "lag": 25}


def test_a_topic_that_does_not_exist_yet(broker, topic, serve):
    server, name = serve(), f"{topic.name}-later"
    server.rows(topic.stream(options={"topic": name}), *TOTALS)
    assert name in server.failure("Unknown topic")
    Topic(broker, name).send(map(event, range(3)))
    has_exactly(server, range(3))


def test_a_table_that_cannot_be_written(topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    topic.send(map(event, range(3)))
    has_exactly(server, range(3))

    # A folder under the name of the next commit fails it, for root too.
    log = Path(server.location()) / "_delta_log"
    obstacle = log / f"{max(int(entry.stem) for entry in log.glob('*.json')) + 1:020}.json"
    obstacle.mkdir()
    topic.send(map(event, range(3, 6)))
    server.failure("")
    # Through the next attempt.
    for _ in range(20):
        assert server.status("state") == ("failing",)
        time.sleep(0.2)
    obstacle.rmdir()
    has_exactly(server, range(6))
