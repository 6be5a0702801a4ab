"""The tables and features that most tests use."""

ROWS = "FROM (SELECT value AS i FROM range({}))"


def instant(seconds):
    return f"to_timestamp_micros((1704067200 + {seconds}) * 1000000)"


EVENTS = f"""SELECT i AS id, nullif(i * 7919 % 101, 0) AS user_id, 'a shop with a long name, ' || (i % 13) AS shop,
    {instant("i * 104729 % 1728000")} AS ts, nullif(i * 31 % 997, 5) AS amount, array(i % 3, i % 5) AS tags
    {ROWS.format(6000)}"""
LABELS = f"""SELECT i AS label_id, CAST(nullif(i % 110, 3) AS INT) AS user_id,
    'a shop with a long name, ' || (i % 15) AS shop, {instant("i * 7907 % 1900000")} AS ts {ROWS.format(700)}"""
WEEK = "OVER ROLLING (7 DAYS)"
TRAINING_SET = "SELECT * FROM training_set(TABLE(labels), array('f.*'))"


def fill(sql):
    """`events` in several files, `labels`, and the features of the schema `f`."""
    sql(
        f"CREATE TABLE events AS SELECT * FROM ({EVENTS}) WHERE id % 3 = 0",
        *(f"INSERT INTO events SELECT * FROM ({EVENTS}) WHERE id % 3 = {rest}" for rest in (1, 2)),
        f"CREATE TABLE labels AS {LABELS}",
        "CREATE SCHEMA f",
        f"""CREATE FEATURES IN f (count(*) {WEEK} AS n, sum(amount * 2 - 1) {WEEK} AS total,
            last_n(shop, 2) {WEEK} AS shops, approx_percentile(amount / 7, 0.3) {WEEK} AS low,
            max(amount) OVER SLIDING (3 DAYS EVERY 1 DAY) AS most) FROM events ENTITY (user_id) TIMESERIES ts""",
        f"CREATE FEATURE f.at_shop AS count(*) {WEEK} FROM events WHERE amount > 99 ENTITY (shop) TIMESERIES ts",
    )


def rows(sql, query):
    """In an order of their own, and comparable even if they hold arrays."""
    found = sorted(map(repr, sql(query)))
    assert found, "a comparison of no rows shows nothing"
    return found
