"""Offsets that are gone, or no longer mean what they did, are never passed over in silence."""

import pytest
from clients import TOTALS, event, eventually, has_exactly

GAPS = "SELECT kafka_partition, reason FROM events_rejects"


@pytest.fixture
def server(topic, serve):
    """It has read events 0 to 4, all of partition 0."""
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    topic.send(map(event, range(5)), partition=0)
    has_exactly(server, range(5))
    return server


def test_a_new_stream_starts_at_the_earliest_offset_that_is_left(topic, serve):
    topic.send(map(event, range(10)), partition=0)
    topic.delete_before(0, 4)
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    has_exactly(server, range(4, 10))
    assert server.status("lost") == (0,)


def test_deleted_offsets_are_reported_once(topic, serve, server):
    server.stop()
    topic.send(map(event, range(5, 20)), partition=0)
    topic.delete_before(0, 12)
    server = serve()
    has_exactly(server, [*range(5), *range(12, 20)])

    # Those that were read may go.
    server.kill()
    topic.delete_before(0, 20)
    topic.send([event(20)], partition=0)
    server = serve()
    has_exactly(server, [*range(5), *range(12, 21)])
    assert server.rows(GAPS) == [(0, "the broker deleted offsets 5 to 11 before they were read")]
    assert server.status("lost", "rejects") == (7, 0)
    assert server.gauges()["lost"] == 7


def test_offsets_deleted_under_a_running_stream(topic, server):
    # An open transaction keeps the stream from reading on until the offsets are gone.
    producer = topic.producer({"transactional.id": topic.name, "transaction.timeout.ms": 600_000})
    producer.init_transactions()
    producer.begin_transaction()
    topic.send(map(event, range(5, 20)), partition=0, producer=producer)
    topic.delete_before(0, 12)
    producer.commit_transaction()
    has_exactly(server, [*range(5), *range(12, 20)])
    assert server.rows(GAPS) == [(0, "the broker deleted offsets 5 to 11 before they were read")]


def test_deleted_offsets_of_a_partition_that_was_never_read(topic, serve, server):
    server.stop()
    topic.grow_to(4)
    topic.send(map(event, range(5, 15)), partition=3)
    topic.delete_before(3, 4)
    server = serve()
    has_exactly(server, [*range(5), *range(9, 15)])
    assert server.rows(GAPS) == [(3, "the broker deleted offsets 0 to 3 before they were read")]


def test_a_topic_made_anew_under_a_running_stream(topic, server):
    topic.delete()
    server.failure("Unknown topic")
    topic.create()
    topic.send([event(100)], partition=0)
    server.failure("made anew")
    assert server.ids() == list(range(5))

    server.rows(topic.stream(name="successor"))
    eventually(lambda: server.rows("SELECT value.id FROM successor"), [(100,)])


def test_a_topic_made_anew_is_refused_however_long_it_grows(topic, serve, server):
    server.stop()
    topic.delete()
    topic.create()
    topic.send(map(event, range(100, 120)), partition=0)
    server = serve()
    eventually(lambda: server.status("state") == ("failing",) or server.status("messages") > (5,))
    assert server.ids() == list(range(5))
    server.failure("made anew")
