"""A small table of events with three features, and what they must come to, worked out in plain Python.

Times are hours, and window ends days, since the start of 2024.
"""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

START = datetime(2024, 1, 1, tzinfo=UTC)
PEOPLE = ("ann", "bob", "cat", "dan")
WINDOW_DAYS = 3

COLUMNS = "(id BIGINT, who STRING, ts TIMESTAMP, amount BIGINT)"
WINDOW = f"OVER SLIDING ({WINDOW_DAYS} DAYS EVERY 1 DAY)"
FEATURES = f"""CREATE FEATURES (count(*) {WINDOW} AS n, sum(amount) {WINDOW} AS total, max(amount) {WINDOW} AS most)
    FROM events ENTITY (who) TIMESERIES ts"""


class Event(NamedTuple):
    id: int
    who: str
    hour: int
    amount: int

    @property
    def time(self):
        return START + timedelta(hours=self.hour)


def hours(text):
    return (datetime.fromisoformat(text).replace(tzinfo=UTC) - START) / timedelta(hours=1)


def as_of(day):
    return f"AS OF TIMESTAMP '{START + timedelta(days=day):%F %T}'"


def materialize(day, stores="OFFLINE ONLINE", name="m"):
    return f"MATERIALIZE FEATURES (n, total, most) INTO {name} {stores} {as_of(day)}"


def refresh(day, how=""):
    return f"REFRESH MATERIALIZATION m {how} {as_of(day)}"


def values(events):
    return "VALUES " + ", ".join(f"({e.id}, '{e.who}', TIMESTAMP '{e.time:%F %T}', {e.amount})" for e in events)


class Events:
    """The rows that the table `events` should have. Each change is made here, and returned as SQL."""

    def __init__(self, seed, days=8):
        self.random, self.days, self.rows, self.next_id = random.Random(seed), days, [], 0

    def invent(self, count):
        self.next_id += count
        pick = self.random
        ids = range(self.next_id - count, self.next_id)
        return [Event(id, pick.choice(PEOPLE), pick.randrange(24 * self.days), pick.randrange(1, 100)) for id in ids]

    def insert(self, count=4):
        new = self.invent(count)
        self.rows = self.rows + new
        return f"INSERT INTO events {values(new)}"

    def overwrite(self, count=10):
        self.rows = self.invent(count)
        return f"INSERT OVERWRITE events {values(self.rows)}"

    def update(self):
        who = self.random.choice(self.rows).who
        self.rows = [e._replace(hour=e.hour + 20, amount=e.amount + 7) if e.who == who else e for e in self.rows]
        return f"UPDATE events SET ts = ts + INTERVAL 20 HOURS, amount = amount + 7 WHERE who = '{who}'"

    def delete(self):
        rest = self.random.choice(self.rows).id % 5
        self.rows = [e for e in self.rows if e.id % 5 != rest]
        return f"DELETE FROM events WHERE id % 5 = {rest}"

    def upsert(self):
        """Replaces two rows and adds two, and returns those four."""
        source = self.invent(4)
        source[:2] = [
            new._replace(id=old.id) for new, old in zip(source, self.random.sample(self.rows, 2), strict=False)
        ]
        self.rows = [e for e in self.rows if e.id not in {new.id for new in source}] + source
        return source

    def merge(self):
        return f"""MERGE INTO events USING ({values(self.upsert())}) AS s(id, who, ts, amount) ON events.id = s.id
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""

    def optimize(self):
        return "OPTIMIZE events"


def window(events, who, day):
    amounts = [e.amount for e in events if e.who == who and day - WINDOW_DAYS <= e.hour / 24 < day]
    return len(amounts), sum(amounts) if amounts else None, max(amounts, default=None)


def offline(events, day):
    rows = ((who, end, *window(events, who, end)) for who in PEOPLE for end in range(day + 1))
    return Counter(row for row in rows if row[2] > 0)


def online(events, day):
    return Counter((who, *window(events, who, day), day) for who in (*PEOPLE, "nobody"))


def stored_events(sql, table="events"):
    rows = sql(f"SELECT id, who, ts, amount FROM {table}")
    return sorted(Event(id, who, hours(time), amount) for id, who, time, amount in rows)


def stored_offline(sql, name="m"):
    rows = sql(f"SELECT who, window_end, n, total, most FROM {name}_offline")
    return Counter((who, hours(end) / 24, *features) for who, end, *features in rows)


KEYS = ", ".join(f"('{who}')" for who in (*PEOPLE, "nobody"))
LOOK_UP = f"SELECT * FROM online_features(TABLE(SELECT * FROM VALUES {KEYS} AS k(who)), array('n', 'total', 'most'))"


def stored_online(sql):
    return Counter((*row, hours(time) / 24) for *row, time in sql(LOOK_UP))


def assert_current(sql, events, day):
    """Both stores of `m` hold what `events` come to on `day`, and Tarn's own check agrees."""
    assert stored_offline(sql) == offline(events, day)
    assert stored_online(sql) == online(events, day)
    assert sql("CHECK MATERIALIZATION m") == []


def last_run(sql):
    """Its mode, and its reason if that is `full`."""
    run = sql.answer("SHOW RUNS FOR m")[0]
    return run["mode"], run["reason"]


INCREMENTAL = ("incremental", None)
