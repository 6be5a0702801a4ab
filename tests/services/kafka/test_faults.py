"""Every message exactly once, whatever happens to Tarn, the broker or the producers."""

import random
import time
from pathlib import Path

from clients import PATIENCE, TOTALS, event, eventually, has_exactly, online


def await_new_file(folder, pattern):
    """Looks often, to return within the commit that writes it."""
    known, deadline = set(folder.glob(pattern)), time.monotonic() + PATIENCE
    while set(folder.glob(pattern)) <= known:
        assert time.monotonic() < deadline, f"no new {pattern}"
        time.sleep(0.005)


def test_fifty_kills(topic, serve):
    dice, server = random.Random(50), serve()
    server.rows(topic.stream(), *TOTALS)
    folder = Path(server.location())

    def await_commit_of_rows():
        # On a busy machine, a server's first commit has only its starting offsets.
        await_new_file(folder, "*.parquet")
        await_new_file(folder, "_delta_log/*.json")

    moments = [
        lambda: await_new_file(folder, "*.parquet"),
        await_commit_of_rows,
        lambda: time.sleep(dice.uniform(0, 0.3)),
        lambda: time.sleep(dice.uniform(0.3, 1.2)),
    ]
    with topic.flowing() as numbers:
        for kill in range(50):
            if kill % 5 == 0:
                assert server.rows(online("n"))[0][0] <= len(numbers)
            moments[kill % len(moments)]()
            server.kill()
            server = serve()
        assert server.status("messages") > (0,)
    has_exactly(server, numbers)
    assert server.status("rejects", "lost") == (0, 0)


def test_a_broker_that_is_killed_and_comes_back(broker, topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    with topic.flowing() as numbers:
        eventually(lambda: server.status("messages") > (0,))
        broker.kill()
        try:
            server.failure("Kafka")
            assert server.status("lag") == (None,)
            assert server.rows(online("n")) > [(0,)]
            # Neither starting nor stopping needs the broker.
            other = serve()
            assert other.rows(online("n")) > [(0,)]
            other.stop()
        finally:
            broker.start()
    has_exactly(server, numbers)
    assert server.status("rejects", "lost", "error") == (0, 0, None)


def test_partitions_added_while_it_runs_and_while_it_does_not(topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    topic.send(map(event, range(10)))
    has_exactly(server, range(10))

    topic.grow_to(4)
    topic.send(map(event, range(10, 20)), partition=3)
    has_exactly(server, range(20))

    server.stop()
    topic.grow_to(5)
    topic.send(map(event, range(20, 30)), partition=4)
    has_exactly(serve(), range(30))


def test_only_committed_transactions_count(topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)

    def producer(name):
        own = topic.producer({"transactional.id": f"{topic.name}-{name}", "transaction.timeout.ms": 600_000})
        own.init_transactions(PATIENCE)
        return own

    def begin(own, numbers):
        own.begin_transaction()
        topic.send(map(event, numbers), producer=own)

    first, second = producer("first"), producer("second")
    begin(first, range(10))
    first.commit_transaction(PATIENCE)
    begin(first, range(100, 110))
    first.abort_transaction(PATIENCE)
    has_exactly(server, range(10))

    # A transaction that is open holds back the later one, across a kill too.
    begin(first, range(200, 210))
    begin(second, range(10, 20))
    second.commit_transaction(PATIENCE)
    server.kill()
    server = serve()
    has_exactly(server, range(10))

    # A successor fences its producer off, which aborts it.
    successor = producer("first")
    begin(successor, range(20, 30))
    successor.commit_transaction(PATIENCE)
    has_exactly(server, range(30))
    assert server.status("rejects", "lost") == (0, 0)


def test_two_servers_take_turns(topic, serve):
    first = serve()
    first.rows(topic.stream(), *TOTALS)
    with topic.flowing() as numbers:
        eventually(lambda: first.status("messages") > (0,))
        for end in ["kill", "stop", "kill"]:
            second = serve()
            before = second.rows(online("n"))
            eventually(lambda second=second, before=before: second.rows(online("n")) > before)
            getattr(first, end)()
            first, before = second, second.status("messages")
            eventually(lambda second=second, before=before: second.status("messages") > before)
        second = serve()
    has_exactly(first, numbers)
    has_exactly(second, numbers)
