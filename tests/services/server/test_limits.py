"""Bad requests, stated limits and runaway queries. One server has to outlive them all."""

import resource
import select
import socket

import pyarrow as pa
import pytest

from served import ARROW, ENDLESS, PATIENCE, UNENDING_ROWS, arrow_stream, eventually, finish

OPTIONS = ("--memory-limit", "64M")
SETUP = (
    "CREATE TABLE t (n INT)",
    "CREATE FEATURE price AS REQUEST (price DOUBLE)",
    "CREATE ENDPOINT e FOR FEATURES (price)",
)
INVOKE = "/serving-endpoints/e/invocations"


@pytest.fixture(scope="module")
def guest(server):
    return server.user("guest")


@pytest.fixture(autouse=True)
def stays_up(server):
    yield
    assert server.values("SELECT 1") == [(1,)]
    assert server.features("e", {"price": 2}) == [(2,)]


@pytest.mark.parametrize("path", ["/sql", INVOKE])
@pytest.mark.parametrize(
    "body", [b"", b"{", b"null", b"sql=SELECT+1", b'{"sql": "SELECT 1"} {}', b"[" * 100_000], ids=lambda body: body[:20]
)
def test_malformed_json(server, path, body):
    server.call("POST", path, body).refused(400, "JSON")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "`sql`"),
        ({"query": "SELECT 1"}, "`query`"),
        ({"sql": 1}, "string"),
        ({"sql": "SELECT 1", "max_rows": -1}, "-1"),
        (b'{"sql": "\xff"}', "UTF-8"),
        ({"sql": ""}, "statement"),
        ({"sql": "SELEC 1"}, "SELEC"),
        ({"sql": "SELECT * FROM nowhere"}, "nowhere"),
        ({"sql": "SELECT " + "(" * 5000 + "1" + ")" * 5000}, "limit"),
        ({"sql": "SELECT 1" + " + 1" * 50_000}, "limit"),
    ],
)
def test_bad_statements(guest, body, cause):
    guest.call("POST", "/sql", body).refused(400, cause)


def test_two_statements_run_neither(server):
    server.sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)").refused(400, "statement")
    assert server.rows("SELECT * FROM t") == []


def test_unknown_routes_methods_and_names(server):
    server.call("GET", "/nowhere").refused(404, "route")
    server.call("GET", "/sql").refused(405, "method")
    server.invoke("a.b.c.d.e").refused(400, "a.b.c.d.e")
    server.invoke("%ff").refused(400, "UTF-8")


def test_what_is_not_http(server):
    with socket.create_connection(server.address, PATIENCE) as connection:
        connection.sendall(b"hello\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize(("path", "mib"), [("/sql", 16), (INVOKE, 16), ("/tables/t/rows", 512)])
def test_a_declared_length_past_the_limit(server, path, mib):
    headers = {"Content-Length": str(mib * 2**20 + 1), "Expect": "100-continue"}
    server.call("POST", path, headers=headers).refused(413, f"{mib} MiB")


def test_a_body_at_the_limit_and_one_past_it_with_no_declared_length(server):
    body = b'{"sql": "SELECT 1 AS n"}'.ljust(16 * 2**20)
    assert server.call("POST", "/sql", body).ok()["rows"] == [{"n": 1}]
    server.call("POST", "/sql", iter([body, b" "])).refused(413, "16 MiB")


def test_a_body_that_breaks_off_appends_nothing(server):
    connection = server.send("POST", "/tables/t/rows", b'{"n": 1}\n', {"Content-Length": "100"})
    connection.sock.shutdown(socket.SHUT_WR)
    finish(connection).refused(400, "broke off")
    assert server.rows("SELECT * FROM t") == []


def test_a_json_result_past_the_memory_limit_or_its_own(guest, warehouse):
    query = "SELECT repeat('x', 1000) AS s FROM generate_series(1, 1000000000)"
    guest.sql(query).refused(413, "memory", "JSON")
    warehouse.serve(options=("--memory-limit", "512M")).sql(query).refused(413, "128 MiB", ARROW)


@pytest.mark.parametrize(
    "query",
    [
        # A join with a condition would spill.
        f"SELECT max(a.value + b.value) FROM ({UNENDING_ROWS}) a CROSS JOIN ({UNENDING_ROWS}) b",
        f"SELECT median(value) FROM ({UNENDING_ROWS})",
        f"SELECT * FROM k_means(TABLE({UNENDING_ROWS}), columns => array('value'))",
        "SELECT repeat('x', 2000000000) FROM generate_series(1, 100)",
        "SELECT array_repeat(value, 2000000000) FROM generate_series(1, 100)",
        "SELECT range(0, 100000000000)",
    ],
)
def test_a_query_that_wants_too_much_memory(guest, query):
    guest.sql(query).refused(413)


def capped(warehouse):
    """A server of its own, which dies rather than take the machine's memory."""
    server = warehouse.serve(options=(*OPTIONS, "--threads", "1", "--statement-timeout", "30"))
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
    resource.prlimit(server.process.pid, resource.RLIMIT_CORE, (0, 0))
    return server


@pytest.mark.parametrize(
    "query",
    [
        "SELECT length(regexp_replace(repeat('x', 100000), 'x', repeat('y', 100000), 'g'))",
        f"SELECT max(s) FROM (SELECT sum(value) OVER () AS s FROM ({UNENDING_ROWS}))",
    ],
    ids=["regexp_replace", "window"],
)
def test_a_query_that_outgrows_the_pool_unseen(warehouse, query):
    capped(warehouse).sql(query).refused(413)


def test_a_cross_join_repeats_a_large_text_a_few_rows_at_a_time(warehouse):
    # Together, the copies would take more than the server's cap.
    query = "SELECT max(length(a || value)) AS n FROM (SELECT repeat('x', 1000000) AS a), generate_series(1, 4000)"
    assert capped(warehouse).rows(query) == [{"n": 1000004}]


def test_too_many_grouping_sets(warehouse):
    server, items = capped(warehouse), ", ".join(f"value + {number}" for number in range(30))
    assert server.sql(f"SELECT count(*) FROM generate_series(1, 2) GROUP BY CUBE ({items})").status in (400, 413)
    eventually(server.is_idle)


def test_uploads_count_against_the_memory_limit_until_their_session_ends(guest):
    # An upload needs room for its body and its rows, which is twice these 24 MB.
    body, sessions = arrow_stream(pa.table({"n": pa.repeat(1, 3_000_000)})), [guest.session(), guest.session()]

    def upload(session):
        return guest.call("PUT", f"/sessions/{session}/tables/big", body, {"Content-Type": ARROW})

    upload(sessions[0]).ok()
    upload(sessions[1]).refused(413, "memory")
    guest.call("DELETE", f"/sessions/{sessions[0]}").ok()
    upload(sessions[1]).ok()
    guest.call("DELETE", f"/sessions/{sessions[1]}").ok()


def test_a_user_with_every_turn_taken_holds_up_nobody_else(server):
    hog = server.user("hog", "EXECUTE ON ENDPOINT e")
    # Each of these keeps its turn, since its result has no end.
    streams = [hog.send("POST", "/sql", {"sql": UNENDING_ROWS}, {"Accept": ARROW}) for _ in range(8)]
    responses = [stream.getresponse() for stream in streams]
    assert [response.status for response in responses] == [200] * 8
    ninth = hog.send("POST", "/sql", {"sql": "SELECT 1"})
    stalled = server.send("POST", "/sql", b"{", {"Content-Length": "100"})
    assert server.values("SELECT 1") == [(1,)]
    assert hog.features("e", {"price": 2}) == [(2,)]
    while not select.select([ninth.sock], [], [], 2)[0]:
        # A client that read nothing would be cut off, and lose its turn.
        assert [len(response.read(2**20)) for response in responses] == [2**20] * 8
    finish(ninth).refused(429, "limit of 8")
    finish(stalled).refused(400, "broke off")
    for stream in streams:
        stream.close()
    assert hog.values("SELECT 1") == [(1,)]


@pytest.mark.parametrize(
    "query", [ENDLESS, "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT max(n) FROM r"]
)
def test_a_query_that_never_ends_is_cancelled(warehouse, query):
    server = warehouse.serve(options=("--statement-timeout", "1"))
    server.sql(query).refused(400, "--statement-timeout")
    eventually(server.is_idle)
    server.call("GET", "/health").ok()
