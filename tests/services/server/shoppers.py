"""Thirty shoppers with online features, for models to learn from and to score."""

SETUP = (
    """CREATE TABLE tx AS SELECT value % 30 AS user_id, TIMESTAMP '2024-01-10 00:00:00' AS ts,
        CAST(value % 3 * 100 + value % 7 AS DOUBLE) AS amount FROM generate_series(1, 100)""",
    """CREATE FEATURES (count(*) OVER ROLLING (30 DAYS) AS orders, avg(amount) OVER ROLLING (30 DAYS) AS usual)
        FROM tx ENTITY (user_id) TIMESERIES ts""",
    "MATERIALIZE FEATURES (orders, usual) INTO m ONLINE AS OF DATE '2024-02-01'",
    "CREATE VIEW labels AS SELECT DISTINCT user_id, TIMESTAMP '2024-02-01 00:00:00' AS ts FROM tx",
)
RECORDS = [{"user_id": user} for user in range(30)]


def scored(client, model, version="NULL", labels="labels"):
    query = f"SELECT prediction FROM score_batch(TABLE({labels}), '{model}', {version}) ORDER BY user_id"
    return [prediction for (prediction,) in client.values(query)]
