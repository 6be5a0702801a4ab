"""What becomes of a message: a row, or a reject."""

import pytest
from clients import TOTALS, ago, event, eventually, has_exactly


def test_nested_keys_and_values(topic, serve):
    server = serve()
    columns = """key STRUCT<shop STRUCT<id INT>>,
        value STRUCT<user STRUCT<name STRING, city STRING>, price DECIMAL(20, 2), tags ARRAY<STRING>, ts TIMESTAMP>"""
    server.rows(
        topic.stream(columns),
        """CREATE FEATURE takings AS sum(value.price) OVER ROLLING (UNBOUNDED)
           FROM events WHERE value.user.name <> 'test' ENTITY (key.shop.id, value.user.city) TIMESERIES value.ts""",
        "MATERIALIZE FEATURES (takings) INTO live ONLINE TRIGGER STREAMING",
    )
    values = [
        """{"User": {"name": "Zoë", "city": "Köln", "age": 3}, "price": 123456789012345678.91, "tags": ["a", null],
            "ts": "2024-01-31T10:00:00.123456+01:00", "undeclared": {"a": [1]}}""".encode(),
        {"user": {"name": "test", "city": "Köln"}, "price": 5, "tags": [], "ts": ago(1)},
        {"user": None},
    ]
    topic.send(values, key={"shop": {"id": 7}}, partition=2, timestamp=1_700_000_000_123)

    query = """SELECT kafka_partition, kafka_offset, key.shop.id, value.user.name, value.user.city,
                      CAST(value.price AS STRING), value.tags FROM events ORDER BY kafka_offset"""
    expected = [
        (2, 0, 7, "Zoë", "Köln", "123456789012345678.91", ["a", None]),
        (2, 1, 7, "test", "Köln", "5.00", []),
        (2, 2, 7, None, None, None, None),
    ]
    eventually(lambda: server.rows(query), expected)
    assert server.rows("""
        SELECT kafka_offset FROM events
        WHERE value.ts = TIMESTAMP '2024-01-31 09:00:00.123456'
          AND kafka_timestamp = TIMESTAMP '2023-11-14 22:13:20.123'
    """) == [(0,)]
    read = """SELECT CAST(takings AS STRING)
              FROM online_features(TABLE(SELECT 7 AS id, 'Köln' AS city), array('takings'))"""
    eventually(lambda: server.rows(read), [("123456789012345678.91",)])


def test_a_text_key_may_be_plain_or_json(topic, serve):
    for key in [b"plain", b'"quoted"', b"42", b"", None]:
        topic.send([1], key=key, partition=0)
    server = serve()
    server.rows(topic.stream("key STRING, value INT"))
    expected = [("plain", 1), ("quoted", 1), ("42", 1), ("", 1), (None, 1)]
    eventually(lambda: server.rows("SELECT key, value FROM events ORDER BY kafka_offset"), expected)


def test_every_compression_codec(broker, topic, serve):
    for index, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        producer = topic.producer({"compression.type": codec, "linger.ms": 1000})
        topic.send(map(event, range(100 * index, 100 * index + 100)), partition=0, producer=producer)

    # A producer that cannot compress sends plain batches without a word, so look at their headers.
    log, codecs = (broker.folder / "data" / f"{topic.name}-0" / f"{0:020}.log").read_bytes(), set()
    while log:
        codecs.add(log[22] & 7)
        log = log[12 + int.from_bytes(log[8:12]) :]
    assert codecs == {0, 1, 2, 3, 4}

    server = serve()
    server.rows(topic.stream(), *TOTALS)
    has_exactly(server, range(500))


MISFITS = [
    (b"not JSON", "JSON cannot be read"),
    (b"", "JSON cannot be read"),
    (b'{"id": 1', "JSON cannot be read"),
    (b'{"id": 1} {"id": 2}', "JSON cannot be read"),
    (b'{"name": "\\ud800"}', "`name`"),
    (b'{"name": "\xff"}', "not UTF-8"),
    (None, "no value"),
    (b"[1]", "expected STRUCT"),
    (b"[" * 100_000, "JSON cannot be read"),
    (b'{"id": 1, "id": 2}', "`id` is given twice"),
    (b'{"amount": "12"}', "`amount`"),
    (b'{"amount": 1.5}', "`amount`"),
    (b'{"amount": 9223372036854775808}', "`amount`"),
    (b'{"ts": 1700000000}', "`ts`"),
    (b'{"ts": "2024-02-30T00:00:00Z"}', "`ts`"),
]


def test_rejects_keep_their_bytes_and_never_stop_the_stream(topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    topic.send([each for n, (misfit, _) in enumerate(MISFITS) for each in (misfit, event(n))], key=b"k", partition=0)
    has_exactly(server, range(len(MISFITS)))

    rejects = server.records("SELECT * FROM events_rejects ORDER BY kafka_offset")
    for index, (reject, (misfit, reason)) in enumerate(zip(rejects, MISFITS, strict=True)):
        assert reason in reject["reason"]
        assert (reject["kafka_offset"], reject["raw_key"]) == (2 * index, b"k".hex())
        assert reject["raw_value"] == (None if misfit is None else misfit.hex())
        assert reject["message"] == (misfit.decode() if misfit is not None and misfit.isascii() else None)
    counts = {"messages": len(MISFITS), "rejects": len(MISFITS), "lost": 0, "lag": 0}
    assert server.status(*counts) == tuple(counts.values())
    assert server.gauges() == {"running": 1, **counts}


def test_a_key_that_does_not_fit_is_a_reject(topic, serve):
    topic.send([event(0)], key=b"seven")
    topic.send([event(1)], key=b"7")
    server = serve()
    server.rows(topic.stream("key INT, value STRUCT<id INT>"))
    eventually(lambda: server.rows("SELECT key, value.id FROM events"), [(7, 1)])
    [(reason,)] = server.rows("SELECT reason FROM events_rejects")
    assert "the key" in reason


@pytest.mark.parametrize("nested", [True, False])
def test_extreme_values_do_not_stop_a_commit(topic, serve, nested):
    times = ["0000-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59.999999-12:00"]
    values = [*times, "9999-12-31T23:59:59.999999Z", "2016-12-31T23:59:60Z"]
    if nested:
        values = [{"ts": time} for time in values] + [{"x": x} for x in ["NaN", "-Infinity", 1e308]]
        values += [{"text": text} for text in ["\0", "\U0010ffff" * 100, "x" * 900_000]] + [b"null"]
    topic.send(values)
    server = serve()
    server.rows(topic.stream("value STRUCT<ts TIMESTAMP, x DOUBLE, text STRING>" if nested else "value TIMESTAMP"))
    eventually(lambda: sum(server.status("messages", "rejects")), len(values))
    assert len(server.rows("SELECT * FROM events") + server.rows("SELECT * FROM events_rejects")) == len(values)
