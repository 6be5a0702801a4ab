"""Tokens and privileges."""

import re
from datetime import datetime, timedelta

import pytest

from contract import OPERATIONS
from served import eventually

SETUP = (
    "CREATE TABLE tx (user_id STRING, ts TIMESTAMP, amount DOUBLE)",
    "INSERT INTO tx VALUES ('a', TIMESTAMP '2024-01-01 00:00:00', 1)",
    "CREATE FEATURE newest AS LATEST(amount) FROM tx ENTITY (user_id) TIMESERIES ts",
    "MATERIALIZE FEATURES (newest) INTO m ONLINE",
    "CREATE ENDPOINT e FOR FEATURES (newest)",
)
ASK = {"user_id": "a"}
GUARDED = [route for route in OPERATIONS if route != ("GET", "/health")] + [("GET", "/nowhere"), ("GET", "/sql")]


@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_every_route_but_health_needs_a_token(server, method, path):
    wrong = server.token[:-1] + ("1" if server.token.endswith("0") else "0")
    for header in ({}, {"Authorization": f"Bearer {wrong}"}, {"Authorization": f"Basic {server.token}"}):
        answer = server.with_token(None).call(method, re.sub(r"{\w+}", "e", path), headers=header)
        assert wrong not in answer.refused(401)["message"]
        assert answer.headers["WWW-Authenticate"] == "Bearer"


def test_health_needs_none(server):
    assert server.with_token(None).call("GET", "/health").ok() == {"status": "ok"}


def test_a_token_is_listed_by_its_id_and_refused_once_dropped(server):
    client = server.with_token(server.values("CREATE TOKEN FOR admin COMMENT 'spare'")[0][0])
    session = client.session()
    assert client.features("e", ASK) == [(1,)]
    [listed] = [row for row in server.rows("SHOW TOKENS") if row["comment"] == "spare"]
    assert listed == {"id": client.token.split("_")[1], "user": "admin", "comment": "spare", "expires": None}
    server.warehouse.run(f"DROP TOKEN '{listed['id']}'")
    client.invoke("e", ASK).refused(401)
    client.sql("SELECT 1", session=session).refused(401)
    assert server.features("e", ASK) == [(1,)]


def expiry(server, token):
    [listed] = [row for row in server.rows("SHOW TOKENS") if row["id"] == token.split("_")[1]]
    return datetime.fromisoformat(listed["expires"])


@pytest.mark.parametrize("clauses", ["EXPIRES IN 2 DAYS COMMENT 'x'", "COMMENT 'x' EXPIRES IN INTERVAL '48 hours'"])
def test_a_token_expires_after_a_duration(server, clauses):
    before, token, after = (
        server.values(sql)[0][0] for sql in ("SELECT now()", f"CREATE TOKEN FOR admin {clauses}", "SELECT now()")
    )
    assert datetime.fromisoformat(before) <= expiry(server, token) - timedelta(days=2) <= datetime.fromisoformat(after)
    assert server.with_token(token).values("SELECT 1") == [(1,)]


@pytest.mark.parametrize("time", ["TIMESTAMP '2200-01-01 10:00:00'", "'2200-01-01T12:00:00+02:00'", ":until"])
def test_a_token_expires_at_a_time(server, time):
    parameters = {"until": "2200-01-01 10:00:00"} if time == ":until" else {}
    [(token,)] = server.values(f"CREATE TOKEN FOR admin EXPIRES AT {time}", parameters=parameters)
    assert expiry(server, token) == datetime.fromisoformat("2200-01-01T10:00:00+00:00")


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("IN 5", "unit"),
        ("IN 0 SECONDS", "future"),
        ("IN -1 DAY", "future"),
        ("IN 99999999 YEARS", "range"),
        ("AT '2001-01-01'", "future"),
        ("AT NULL", "future"),
        ("AT 'soon'", "soon"),
        ("AT 4102444800", "TIMESTAMP"),
    ],
)
def test_a_bad_expiry_makes_no_token(server, when, cause):
    tokens = server.rows("SHOW TOKENS")
    server.sql(f"CREATE TOKEN FOR admin EXPIRES {when}").refused(400, cause)
    assert server.rows("SHOW TOKENS") == tokens


def test_a_token_in_use_is_refused_once_it_has_expired(server):
    def used_in_time():
        client = server.with_token(server.values("CREATE TOKEN FOR admin EXPIRES IN 2 SECONDS")[0][0])
        opened = client.call("POST", "/sessions")
        return opened.status == 200 and (client, opened.json["id"])

    # The catalog does not change from here on, so the server has no other cause to check the token again.
    client, session = eventually(used_in_time)
    eventually(lambda: client.invoke("e", ASK).status != 200)
    client.invoke("e", ASK).refused(401, "expired")
    client.sql("SELECT 1", session=session).refused(401, "expired")
    assert expiry(server, client.token) <= datetime.fromisoformat(server.values("SELECT now()")[0][0])
    server.rows(f"DROP TOKEN '{client.token.split('_')[1]}'")


def test_a_token_is_written_nowhere(server):
    server.sql(f"SELECT {server.token}").refused(400)
    server.call("GET", f"/{server.token}?token={server.token}").refused(404)
    secret = server.token.rpartition("_")[2].encode()
    assert secret not in server.call("GET", "/metrics").body
    files = [path for path in server.warehouse.folder.rglob("*") if path.is_file()]
    assert server.log in files
    assert [path for path in files if secret in path.read_bytes()] == []


def test_a_namesake_inherits_nothing_of_a_dropped_user(server):
    old = server.user("twin", "EXECUTE ON ENDPOINT e")
    session = old.session()
    assert old.features("e", ASK) == [(1,)]
    server.warehouse.run("DROP USER twin")
    new = server.user("twin")
    old.invoke("e", ASK).refused(401)
    new.invoke("e", ASK).refused(403, "EXECUTE")
    new.sql("SELECT 1", session=session).refused(404, "session")


def test_grants_and_revocations_by_another_process_count_at_once(server):
    caller = server.user("caller")
    session = caller.session()
    caller.invoke("e", ASK).refused(403, "EXECUTE")
    server.warehouse.run("GRANT EXECUTE ON ENDPOINT e TO caller")
    assert caller.features("e", ASK) == [(1,)]
    caller.sql("SELECT amount FROM tx", session=session).refused(403, "SELECT")
    server.warehouse.run("REVOKE EXECUTE ON ENDPOINT e FROM caller", "GRANT SELECT ON TABLE tx TO caller")
    caller.invoke("e", ASK).refused(403, "EXECUTE")
    assert caller.values("SELECT amount FROM tx", session=session) == [(1,)]


def test_an_endpoint_has_its_owners_present_rights(server):
    owner = server.user("maker", "CREATE FEATURE ON SCHEMA default", "SELECT ON TABLE tx")
    owner.sql("CREATE ENDPOINT lent FOR FEATURES (newest)").refused(403, "READ FEATURE")
    server.rows("GRANT READ FEATURE ON FEATURE newest TO maker")
    borrower = server.user("borrower")
    owner.rows("CREATE ENDPOINT lent FOR FEATURES (newest)", "GRANT EXECUTE ON ENDPOINT lent TO borrower")
    assert borrower.features("lent", ASK) == [(1,)]
    server.warehouse.run("REVOKE SELECT ON TABLE tx FROM maker")
    borrower.invoke("lent", ASK).refused(403, "maker", "SELECT")


def test_a_user_stays_inside_the_catalog(server):
    guest = server.user("guest", "ALL PRIVILEGES ON CATALOG main")
    (server.warehouse.folder / "notes.csv").write_text("a\n1\n")
    assert server.values("SELECT a FROM 'notes.csv'") == [(1,)]
    for sql in (
        "SELECT * FROM 'notes.csv'",
        "SELECT * FROM read_csv('notes.csv')",
        "COPY (SELECT 1) TO 'out.csv'",
        "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION 'notes.csv'",
        "CREATE TOKEN FOR admin",
        "SHOW TOKENS",
        "SET datafusion.execution.batch_size = 1",
        server.warehouse.gate(),
    ):
        guest.sql(sql).refused(403, "guest lacks")
    assert not (server.warehouse.folder / "out.csv").exists()


def test_flows_are_kept_for_each_user(server):
    artist, path = server.user("artist"), "/flows/my%20flow%2F1"
    artist.call("PUT", path, {"nodes": []}).ok()
    artist.call("PUT", path, {"nodes": [1]}).ok()
    artist.call("PUT", path, "{").refused(400, "JSON")
    artist.call("PUT", path, {"nodes": "x" * 2**20}).refused(400, "1 MiB")
    assert artist.call("GET", path).ok() == {"nodes": [1]}
    assert [client.call("GET", "/flows").ok()["flows"] for client in (artist, server)] == [["my flow/1"], []]
    server.call("GET", path).refused(404, "my flow/1")
    artist.call("DELETE", path).ok()
    artist.call("DELETE", path).refused(404, "my flow/1")
