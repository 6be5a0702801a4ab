"""The two ends of a stream: a topic to produce to, and a Tarn server to ask."""

import contextlib
import datetime
import http.client
import json
import os
import subprocess
import threading
import time

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

PATIENCE = 60
EVENT = "value STRUCT<id BIGINT, name STRING, amount BIGINT, ts TIMESTAMP>"
TOTALS = (
    """CREATE FEATURES (count(*) OVER ROLLING (1 DAY) AS n, sum(value.amount) OVER ROLLING (1 DAY) AS total)
       FROM events ENTITY (value.name) TIMESERIES value.ts""",
    "MATERIALIZE FEATURES (n, total) INTO live ONLINE TRIGGER STREAMING",
)


def eventually(read, expected=True):
    deadline = time.monotonic() + PATIENCE
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert found == expected, f"{found} never became {expected}"


def ago(seconds):
    return (datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds)).isoformat()


def event(number, **members):
    return {"id": number, "name": "ann", "amount": number, "ts": ago(60), **members}


def online(*features, name="ann"):
    """The query for the online values of one entity."""
    listed = ", ".join(f"'{feature}'" for feature in features)
    return f"SELECT {', '.join(features)} FROM online_features(TABLE(SELECT '{name}' AS name), array({listed}))"


def has_exactly(server, numbers):
    """Waits until the table and the features of TOTALS have each of these events, and fails if one is there twice."""
    numbers = sorted(numbers)
    eventually(lambda: server.rows("SELECT count(DISTINCT value.id) FROM events"), [(len(numbers),)])
    assert server.ids() == numbers
    eventually(lambda: server.rows(online("n", "total")), [(len(numbers), sum(numbers))])
    eventually(lambda: server.status("state", "messages", "lag"), ("running", len(numbers), 0))


def encoded(part):
    return part if part is None or isinstance(part, bytes) else json.dumps(part).encode()


class Topic:
    def __init__(self, broker, name):
        self.name, self.address = name, broker.address
        self.settings = {"bootstrap.servers": broker.address, "reconnect.backoff.max.ms": 250, "log_level": 0}
        self.create()

    def administer(self, request):
        # A new client knows nothing of a topic that was made anew.
        client = AdminClient(self.settings)
        return [future.result(PATIENCE) for future in request(client).values()]

    def is_ready(self, partitions):
        ends = {TopicPartition(self.name, partition): OffsetSpec.latest() for partition in range(partitions)}
        with contextlib.suppress(KafkaException):
            return bool(self.administer(lambda client: client.list_offsets(ends)))

    def create(self):
        self.administer(lambda client: client.create_topics([NewTopic(self.name, 3)]))
        eventually(lambda: self.is_ready(3))

    def delete(self):
        self.administer(lambda client: client.delete_topics([self.name]))

    def grow_to(self, partitions):
        self.administer(lambda client: client.create_partitions([NewPartitions(self.name, partitions)]))
        eventually(lambda: self.is_ready(partitions))

    def delete_before(self, partition, offset):
        self.administer(lambda client: client.delete_records([TopicPartition(self.name, partition, offset)]))

    def producer(self, settings=None):
        producer = Producer({**self.settings, "enable.idempotence": True, **(settings or {})})
        # Without this, the first message can wait a second for the topic's leaders.
        producer.list_topics(self.name, PATIENCE)
        return producer

    def send(self, values, *, key=None, partition=None, producer=None, **more):
        """Returns once the broker has all. Bytes go as they are, anything else as JSON, to each partition in turn."""
        producer, errors = self.producer() if producer is None else producer, []
        for index, value in enumerate(values):
            where = index % 3 if partition is None else partition
            report = {"on_delivery": lambda error, _: errors.append(error)}
            producer.produce(self.name, encoded(value), encoded(key), partition=where, **report, **more)
        assert producer.flush(2 * PATIENCE) == 0
        assert not any(errors)

    @contextlib.contextmanager
    def flowing(self):
        """Keeps sending events. The list that it gives has the numbers of those that were sent, or are on their way."""
        numbers, errors, ended, producer = [], [], threading.Event(), self.producer()

        def send():
            while not ended.wait(0.05):
                for partition in range(3):
                    numbers.append(len(numbers))
                    report = {"on_delivery": lambda error, _: errors.append(error)}
                    producer.produce(self.name, encoded(event(numbers[-1])), partition=partition, **report)
                producer.poll(0)

        thread = threading.Thread(target=send)
        thread.start()
        try:
            yield numbers
        finally:
            ended.set()
            thread.join()
        assert producer.flush(2 * PATIENCE) == 0
        assert errors == [None] * len(numbers)

    def stream(self, columns=EVENT, options=None, name="events"):
        """The statement that creates a stream of it."""
        options = {"topic": self.name, "bootstrap.servers": self.address, **(options or {})}
        listed = ", ".join("'{}' '{}'".format(key, str(value).replace("'", "''")) for key, value in options.items())
        return f"CREATE STREAM {name} ({columns}) FROM KAFKA OPTIONS ({listed}) FORMAT JSON"


class Server:
    def __init__(self, tarn):
        command = [os.environ["TARN"], "--warehouse", "warehouse", "serve", "--private", "--listen", "127.0.0.1:0"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=tarn.folder, env=tarn.environment, **pipes)
        greeting = json.loads(self.process.stdout.readline())
        self.address, self.token = greeting["url"].removeprefix("http://").rstrip("/"), greeting["token"]

    def kill(self):
        with self.process:
            self.process.kill()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def request(self, path, body=None, status=200):
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
            connection.request("GET" if body is None else "POST", path, encoded(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == status, text
        return text

    def records(self, sql):
        return json.loads(self.request("/sql", {"sql": sql}))["rows"]

    def rows(self, *statements):
        """The last result, as tuples."""
        return [tuple(record.values()) for record in [self.records(sql) for sql in statements][-1]]

    def invoke(self, endpoint, *records):
        answer = self.request(f"/serving-endpoints/{endpoint}/invocations", {"dataframe_records": records})
        return json.loads(answer)["outputs"]

    def status(self, *columns, name="events"):
        [record] = [record for record in self.records("SHOW STREAMS") if record["name"] == name]
        return tuple(record[column] for column in columns)

    def failure(self, words, name="events"):
        """Waits until the stream fails with these words, and returns its error."""
        found = []

        def read():
            found[:] = self.status("state", "error", name=name)
            return (found[0] == "failing" and words in found[1]) or found

        eventually(read)
        return found[1]

    def gauges(self):
        """Those of the stream `events`."""
        prefix, label = "tarn_stream_", '{stream="main.default.events"} '
        pairs = [line.split(label) for line in self.request("/metrics").splitlines() if label in line]
        return {name.removeprefix(prefix): int(value) for name, value in pairs}

    def ids(self):
        return [number for (number,) in self.rows("SELECT value.id FROM events ORDER BY 1")]

    def location(self):
        return self.records("DESCRIBE DETAIL events")[0]["location"].removeprefix("file://")
