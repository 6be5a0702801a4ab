"""Sends a purchase to the Kafka topic `purchases`, which it creates if need be. See streaming.md."""

import argparse
import json
import sys
from datetime import UTC, datetime, timedelta

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.admin import AdminClient, NewTopic

TOPIC = "purchases"


def check(error: KafkaError | None, _: Message) -> None:
    if error:
        sys.exit(f"error: {error.str()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker", help="such as localhost:9092")
    parser.add_argument("name")
    parser.add_argument("city")
    parser.add_argument("amount", type=json.loads, help="any JSON value")
    parser.add_argument("--minutes-ago", type=float, default=0)
    options = parser.parse_args()

    settings = {"bootstrap.servers": options.broker}
    admin = AdminClient(settings)
    if TOPIC not in admin.list_topics(timeout=30).topics:
        admin.create_topics([NewTopic(TOPIC, num_partitions=3)])[TOPIC].result()

    time = datetime.now(UTC) - timedelta(minutes=options.minutes_ago)
    purchase = {"user": {"name": options.name, "city": options.city}, "amount": options.amount, "ts": time.isoformat()}
    producer = Producer({**settings, "enable.idempotence": True})
    producer.produce(TOPIC, json.dumps(purchase), key=options.name, on_delivery=check)
    producer.flush()


if __name__ == "__main__":
    main()
