"""Freshness and throughput of a Kafka stream, beside a bare consumer.

Each benchmark starts the broker of tests/services/kafka, and so needs Java, Maven and openssl. A topic has three
partitions of JSON events for 10,000 users, which Tarn takes into a count, a sum, a maximum and a LATEST. The bare
consumer is librdkafka, as Tarn's is, with Tarn's settings. It is driven from Python, parses each value with orjson
and keeps nothing.

latency: One process produces at an even rate, with a linger of 5 ms. Every 50th event is a probe, and all probes are
of one user. The time of a probe runs from its produce() call, on the machine's monotonic clock, until
  - the bare consumer has parsed it;
  - an answer of Tarn's endpoint that counts it has been read. One connection asks again a millisecond after each
    answer, so this figure includes part of that pause, and a round trip.
Both read the same messages at the same time. The first five seconds, in which the broker warms up, are left out.

backlog: The topic is filled first, in LZ4 batches, and then read by each in turn. The time is the median of the runs:
  - for the bare consumer, from creating it until it has parsed the last message;
  - for Tarn, from starting a server until SHOW STREAMS, asked ten times a second, has every message as committed. That
    includes up to a second's wait for the last commit. With features, they must also count the last probe.
"""

import contextlib
import http.client
import multiprocessing
import random
import shutil
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson  # type: ignore[import-not-found, unused-ignore]
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition  # type: ignore[import-not-found, unused-ignore]
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[import-not-found, unused-ignore]

import harness
from harness import Cost, measure, report, require, tarn

BROKER = Path(__file__).resolve().parent.parent / "tests/services/kafka/broker.py"
TOPIC, PARTITIONS, USERS = "events", 3, 10_000
PROBE, PROBE_EVERY = "probe", 50
WARM_UP, PATIENCE = 5, 120

STREAM = """
    CREATE STREAM events (value STRUCT<user STRUCT<id STRING, city STRING>, amount BIGINT, ts TIMESTAMP>)
    FROM KAFKA OPTIONS ('topic' 'events', 'bootstrap.servers' '{}') FORMAT JSON;"""
FEATURES = """
    CREATE FEATURES (
        count(*) OVER ROLLING (1 HOUR) AS n, sum(value.amount) OVER ROLLING (1 HOUR) AS total,
        max(value.amount) OVER ROLLING (1 HOUR) AS most, LATEST(value.user.city) AS last_city
    ) FROM events ENTITY (value.user.id) TIMESERIES value.ts;
    MATERIALIZE FEATURES (n, total, most, last_city) INTO live ONLINE TRIGGER STREAMING;
    CREATE ENDPOINT lookup FOR FEATURES (n, total, most, last_city);"""


@contextlib.contextmanager
def service(*command: str | Path) -> Iterator[str]:
    """The first line of a program that runs until its input ends."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline().strip() if process.stdout else ""
        require(line, f"{command[0]} did not start")
        yield line


@contextlib.contextmanager
def broker() -> Iterator[str]:
    with service(sys.executable, BROKER) as address:
        admin = AdminClient({"bootstrap.servers": address})
        admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result()
        del admin
        yield address


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://").rstrip("/"))
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def post(self, path: str, body: object) -> Any:
        self.connection.request("POST", path, orjson.dumps(body), self.headers)
        response = self.connection.getresponse()
        answer = orjson.loads(response.read())
        require(response.status == 200, f"Tarn answered {answer}")
        return answer

    def row(self, sql: str) -> Any:
        return self.post("/sql", {"sql": sql})["rows"][0]

    def probes(self) -> int:
        answer = self.post("/serving-endpoints/lookup/invocations", {"dataframe_records": [{"id": PROBE}]})
        return int(answer["outputs"][0]["n"])

    def await_stream(self, messages: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while (status := self.row("SHOW STREAMS"))["messages"] < messages or status["state"] != "running":
            require(time.monotonic() < deadline, f"the stream is stuck at {status}")
            time.sleep(0.1)

    def check(self, count: int, total: int) -> None:
        found = self.row("SELECT count(*) AS count, sum(value.amount) AS total FROM events")
        require(found == {"count": count, "total": total}, f"the table has {found}, not {count} events of {total}")


@contextlib.contextmanager
def server() -> Iterator[Client]:
    with service(harness.BINARY, "--warehouse", "warehouse", "serve", "--private", "--listen", "127.0.0.1:0") as line:
        client = Client(**orjson.loads(line))
        with contextlib.closing(client.connection):
            yield client


def produce(address: str, count: int, seed: int, rate: int | None = None) -> tuple[list[float], int]:
    """Returns when each probe was sent, and the sum of all amounts."""
    settings = {"enable.idempotence": True, "linger.ms": 5, "compression.type": "none" if rate else "lz4"}
    producer, dice = Producer({"bootstrap.servers": address, "log_level": 3, **settings}), random.Random(seed)
    producer.list_topics(TOPIC, PATIENCE)
    sent, total, start = [], 0, time.monotonic()
    for index in range(count):
        if rate and (early := start + index / rate - time.monotonic()) > 0:
            time.sleep(max(early, 0.001))
        while len(producer) > 50_000:
            producer.poll(0.01)
        user, amount = dice.randrange(USERS), dice.randrange(1000)
        key = PROBE if index % PROBE_EVERY == 0 else f"user {user}"
        value = {"user": {"id": key, "city": f"city {user % 100}"}, "amount": amount, "ts": datetime.now(UTC)}
        if key == PROBE:
            sent.append(time.monotonic())
            producer.poll(0)
        producer.produce(TOPIC, orjson.dumps(value), key)
        total += amount
    require(producer.flush(PATIENCE) == 0, "the broker did not take every event")
    return sent, total


def bare_consumer(address: str) -> Any:
    settings = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "fetch.error.backoff.ms": 100}
    consumer = Consumer({"bootstrap.servers": address, "group.id": "bare", "enable.auto.commit": False, **settings})
    consumer.assign([TopicPartition(TOPIC, partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
    return consumer


def parse_probes(address: str, probes: int) -> list[float]:
    """When the bare consumer had parsed each probe."""
    seen: list[float] = []
    with contextlib.closing(bare_consumer(address)) as consumer:
        while len(seen) < probes:
            message = consumer.poll(PATIENCE)
            require(message is not None, "the bare consumer is stuck")
            if orjson.loads(message.value())["user"]["id"] == PROBE:
                seen.append(time.monotonic())
    return seen


def read_probes(client: Client, probes: int, seconds: float) -> list[float]:
    """When the endpoint had counted each probe. They share a partition, and so arrive in order."""
    seen: list[float] = []
    deadline = time.monotonic() + seconds + PATIENCE
    while len(seen) < probes:
        counted, now = client.probes(), time.monotonic()
        require(len(seen) <= counted <= probes and now < deadline, f"Tarn counts {counted} of {probes} probes")
        seen += [now] * (counted - len(seen))
        time.sleep(0.001)
    return seen


def latency(options: Namespace) -> None:
    """From produce() until an event is readable, at a steady rate."""
    count = options.rate * (WARM_UP + options.seconds)
    probes, early = (len(range(0, events, PROBE_EVERY)) for events in [count, options.rate * WARM_UP])
    with broker() as address, ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        tarn(STREAM.format(address) + FEATURES)
        with server() as client:
            client.await_stream(0)
            parsing = pool.submit(parse_probes, address, probes)
            producing = pool.submit(produce, address, count, options.seed, options.rate)
            seen = {"tarn": read_probes(client, probes, options.seconds), "bare consumer": parsing.result()}
            sent, total = producing.result()
            client.await_stream(count)
            client.check(count, total)

    rate = PROBE_EVERY * (probes - early - 1) / (sent[-1] - sent[early])
    print(f"{rate:,.0f} events a second for {options.seconds} s, {probes - early:,} probes")
    tails = []
    for name, times in seen.items():
        delays = [1000 * (end - start) for start, end in zip(sent, times, strict=True)][early:]
        cuts = statistics.quantiles(delays, n=100, method="inclusive")
        print(f"  {name:13}  p50 {cuts[49]:6.1f} ms  p99 {cuts[98]:6.1f} ms  max {max(delays):6.1f} ms")
        tails.append(cuts[98])
    print(f"Tarn's p99 is {tails[0] - tails[1]:+.1f} ms from the bare consumer's")


def parse_backlog(address: str, count: int) -> Cost:
    start = time.perf_counter()
    with contextlib.closing(bare_consumer(address)) as consumer:
        while count > 0:
            messages = consumer.consume(min(count, 4096), PATIENCE)
            require(messages, "the bare consumer is stuck")
            for message in messages:
                orjson.loads(message.value())
            count -= len(messages)
        return Cost(time.perf_counter() - start)


def catch_up(definitions: str, count: int, total: int, probes: int = 0) -> Cost:
    shutil.rmtree("warehouse", ignore_errors=True)
    tarn(definitions)
    start = time.perf_counter()
    with server() as client:
        client.await_stream(count)
        while probes and (counted := client.probes()) != probes:
            require(counted < probes and time.perf_counter() < start + PATIENCE, f"{counted} of {probes} probes count")
            time.sleep(0.01)
        cost = Cost(time.perf_counter() - start)
        client.check(count, total)
    return cost


def backlog(options: Namespace) -> None:
    """Catching up on a topic that is full already."""
    with broker() as address:
        count, stream = options.events, STREAM.format(address)
        sent, total = produce(address, count, options.seed)
        jobs = {
            "bare consumer": lambda: parse_backlog(address, count),
            "tarn": lambda: catch_up(stream, count, total),
            "tarn with features": lambda: catch_up(stream + FEATURES, count, total, len(sent)),
        }
        costs = measure(jobs, options.runs)
    bare = costs["bare consumer"].seconds
    notes = {
        name: f"{count / cost.seconds:9,.0f} events a second, {bare / cost.seconds:.2f} of the bare rate"
        for name, cost in costs.items()
    }
    report(f"{count:,} events", costs, notes)


if __name__ == "__main__":
    harness.main(__doc__, {latency: {"rate": 5000, "seconds": 30}, backlog: {"events": 2_000_000}})
