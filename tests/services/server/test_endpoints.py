"""Endpoints for features."""

import pytest

from served import ENDLESS, eventually

SETUP = (
    "CREATE TABLE sales (user_id STRING, shop INT, ts TIMESTAMP, amount DOUBLE)",
    """INSERT INTO sales VALUES
        ('a', 1, TIMESTAMP '2024-01-10 00:00:00', 10), ('a', 2, TIMESTAMP '2024-01-11 00:00:00', 30),
        ('b', 1, TIMESTAMP '2024-01-12 00:00:00', 5), ('b', 1, TIMESTAMP '2024-02-01 00:00:00', 1000)""",
    """CREATE FEATURES (count(*) OVER ROLLING (30 DAYS) AS orders, avg(amount) OVER ROLLING (30 DAYS) AS usual,
        last_n(amount, 2) OVER ROLLING (30 DAYS) AS recent) FROM sales ENTITY (user_id) TIMESERIES ts""",
    "CREATE FEATURE takings AS sum(amount) OVER ROLLING (30 DAYS) FROM sales ENTITY (shop) TIMESERIES ts",
    "CREATE FEATURE here AS LATEST(amount) FROM sales ENTITY (user_id, shop) TIMESERIES ts",
    "CREATE FEATURE unstored AS LATEST(ts) FROM sales ENTITY (user_id) TIMESERIES ts",
    "CREATE FEATURE price AS REQUEST (price DOUBLE)",
    "CREATE FEATURE splurge AS price / usual",
    "MATERIALIZE FEATURES (orders, usual, recent, here) INTO users ONLINE AS OF DATE '2024-02-01'",
    "MATERIALIZE FEATURES (takings) INTO shops ONLINE AS OF DATE '2024-01-20'",
    "CREATE ENDPOINT shopper FOR FEATURES (usual, orders, recent)",
    "CREATE ENDPOINT visit FOR FEATURES (here)",
    "CREATE ENDPOINT mixed FOR FEATURES (orders, takings, here)",
    "CREATE ENDPOINT checkout FOR FEATURES (price, splurge)",
)
MIXED = "/serving-endpoints/mixed/invocations"


def test_answers_come_in_the_order_of_the_request(server):
    outputs = server.invoke("shopper", *({"user_id": user} for user in ("b", "nobody", "a", None, "b"))).ok()["outputs"]
    a, b, empty = (
        {"usual": usual, "orders": len(recent), "recent": recent, "_as_of": "2024-02-01T00:00:00Z"}
        for usual, recent in ((20, [10, 30]), (5, [5]), (None, []))
    )
    assert outputs == [b, empty, a, empty, b]


def test_both_bodies_give_the_same(server):
    split = {"dataframe_split": {"columns": ["shop", "user_id"], "data": [[2, "a"], [1, "b"]], "index": [0, 1]}}
    records = server.invoke("mixed", {"user_id": "a", "shop": 2}, {"shop": 1, "user_id": "b"}).ok()
    assert server.call("POST", MIXED, split).ok() == records
    assert len(records["outputs"]) == 2


def test_no_records(server):
    assert server.invoke("checkout").ok() == {"outputs": []}


def test_a_composite_key_matches_as_a_whole(server):
    keys = [("a", 2), ("b", 2), ("b", 1), ("a", None), ("a", 2**32 + 1)]
    found = server.features("visit", *({"user_id": user, "shop": shop} for user, shop in keys))
    assert found == [(30,), (None,), (5,), (None,), (None,)]


def test_several_entities_are_as_of_the_oldest_run(server):
    [output] = server.invoke("mixed", {"user_id": "a", "shop": 1}).ok()["outputs"]
    assert output == {"orders": 2, "takings": 15, "here": 10, "_as_of": "2024-01-20T00:00:00Z"}


def test_it_equals_online_features(server):
    keys = "SELECT * FROM VALUES ('a'), ('b'), ('c') AS u(user_id) CROSS JOIN (VALUES (1), (2), (3)) AS s(shop)"
    rows = server.rows(f"SELECT * FROM online_features(TABLE({keys}), array('orders', 'takings', 'here'))")
    records = [{"user_id": row.pop("user_id"), "shop": row.pop("shop")} for row in rows]
    assert len(rows) == 9
    assert server.invoke("mixed", *records).ok()["outputs"] == rows


def test_request_and_derived_features(server):
    records = [{"user_id": "a", "price": 50}, {"user_id": "nobody", "price": 1.5}, {"user_id": "a", "price": None}]
    assert server.features("checkout", *records) == [(50, 2.5), (1.5, None), (None, None)]


def test_a_column_replaces_a_feature(server):
    assert server.features("shopper", {"user_id": "b", "orders": 7}) == [(5, 7, [5])]
    records = [{"user_id": "a", "price": 50, "usual": usual} for usual in (100, 0, None)]
    assert server.features("checkout", *records) == [(50, 0.5), (50, None), (50, None)]
    assert server.features("checkout", {"user_id": "a", "price": 50}) == [(50, 2.5)]


def test_names_take_any_case_and_other_members_are_ignored(server):
    assert server.features("Main.Default.VISIT", {"USER_ID": "a", "Shop": 1, "trace": {"id": 1}}) == [(10,)]


def test_the_limit_on_records(server):
    records = [{"user_id": "ab"[place % 2], "shop": 1} for place in range(10_000)]
    assert server.features("visit", *records) == [(10,), (5,)] * 5000
    server.invoke("visit", *records, records[0]).refused(413, "10000")


@pytest.mark.parametrize(
    ("records", "causes"),
    [
        ([{}], ["user_id"]),
        ([{"user_id": "a"}], ["shop"]),
        ([{"user_id": "a", "shop": 1}, {"shop": 1}], ["record 2", "user_id"]),
        ([{"user_id": "a", "shop": 1}, {"user_id": "a", "shop": 1, "here": 1}], ["record 2", "here"]),
        ([{"user_id": 7, "shop": 1}], ["user_id", "STRING"]),
        ([{"user_id": "a", "shop": "1"}], ["shop", "INT"]),
        ([{"user_id": "a", "shop": 1.5}], ["shop", "1.5"]),
        ([{"user_id": ["a"], "shop": 1}], ["user_id", "STRING"]),
        ([{"user_id": "a", "USER_ID": "b", "shop": 1}], ["user_id", "twice"]),
        ([{"user_id": "a", "shop": 1, "orders": "many"}], ["orders", "many"]),
        ([["a", 1]], ["record 1", "object"]),
    ],
)
def test_bad_records(server, records, causes):
    server.invoke("mixed", *records).refused(400, *causes)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "dataframe_records"),
        ({"dataframe_records": [], "dataframe_split": {"columns": [], "data": []}}, "either"),
        ({"dataframe_records": {"user_id": "a"}}, "JSON"),
        ({"dataframe_split": {"data": []}}, "columns"),
        ({"dataframe_split": {"columns": ["user_id", "shop"], "data": [["a"]]}}, "1 values for 2 columns"),
    ],
)
def test_bad_bodies(server, body, cause):
    server.call("POST", MIXED, body).refused(400, cause)


def test_a_request_feature_is_required(server):
    server.invoke("checkout", {"user_id": "a"}).refused(400, "price")


def test_an_endpoint_is_created_replaced_and_dropped_while_serving(server):
    ask = {"user_id": "a"}
    server.invoke("new-one", ask).refused(404, "new-one")
    server.sql("CREATE ENDPOINT `new-one` FOR FEATURES (unstored)").refused(400, "unstored", "online")
    server.warehouse.run("CREATE ENDPOINT `new-one` FOR FEATURES (orders)")
    assert server.features("new-one", ask) == [(2,)]
    server.warehouse.run("CREATE OR REPLACE ENDPOINT `new-one` FOR FEATURES (usual)")
    assert server.features("new-one", ask) == [(20,)]
    server.warehouse.run("DROP ENDPOINT `new-one`")
    server.invoke("new-one", ask).refused(404, "new-one")


def test_a_refresh_by_another_process_shows_at_once_and_whole(warehouse):
    server, ask = warehouse.serve(*SETUP), {"user_id": "b"}
    old, new = (5, 1, [5]), (502.5, 2, [5, 1000])
    seen = server.features("shopper", ask)
    refresh = warehouse.start("-c", "REFRESH MATERIALIZATION users AS OF DATE '2024-02-02'")
    while refresh.poll() is None:
        seen += server.features("shopper", ask)
    seen += server.features("shopper", ask)
    assert seen == [old] * seen.index(new) + [new] * seen.count(new)
    assert seen[0] == old


def test_look_ups_go_on_while_queries_take_every_thread(warehouse):
    server = warehouse.serve(*SETUP, options=("--threads", "1"))
    queries = [server.send("POST", "/sql", {"sql": ENDLESS}) for _ in range(8)]
    eventually(lambda: not server.is_idle())
    assert server.features("visit", {"user_id": "a", "shop": 1}) == [(10,)]
    assert server.call("GET", "/health").ok() == {"status": "ok"}
    for query in queries:
        query.close()
