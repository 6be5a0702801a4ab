"""What `tarn serve` logs, and what it never does."""

import json

from served import PATIENCE, Client, eventually

SETUP = (
    "CREATE TABLE visits AS SELECT 'confidential' AS who, DATE '2024-01-01' AS day",
    "CREATE FEATURE n AS count(*) OVER ROLLING (7 DAYS) FROM visits ENTITY (who) TIMESERIES day",
)


def test_a_json_log_has_the_start_runs_and_failures_but_no_token_or_value(warehouse):
    token = warehouse.run(*SETUP, "CREATE TOKEN FOR admin")[0]["token"]
    process = warehouse.start("serve", "--listen", "127.0.0.1:0", "--log-format", "json", "--slow-statement", "0.001")
    started = json.loads(process.stderr.readline())
    assert started["message"] == "server started"

    client = Client(started["url"], token)
    client.sql("MATERIALIZE FEATURES (n) INTO counts ONLINE").ok()
    assert client.sql("SELECT CAST(who AS INT), 'classified' FROM visits").status == 400
    assert Client(started["url"], token + "0").sql("SELECT 1").status == 401
    process.terminate()
    log = process.communicate(timeout=PATIENCE)[1].decode()

    assert not any(secret in log for secret in (token, "confidential", "classified"))
    events = {event["message"]: event for event in map(json.loads, log.splitlines())}
    assert events["run committed"]["materialization"] == "main.default.counts"
    assert events["statement failed"]["span"]["sql"] == "SELECT CAST(who AS INT), ? FROM visits"
    assert events["slow statement"]["level"] == "WARN"
    assert {"request refused, since it has no valid token", "server stopping"} <= events.keys()


def test_a_text_log_names_the_statement_that_failed(warehouse):
    server = warehouse.serve()
    assert server.sql("SELECT * FROM absent").status == 400
    eventually(lambda: "table main.default.absent does not exist" in server.log.read_text())


def test_a_log_that_nobody_reads_does_not_stop_the_server(warehouse):
    token = warehouse.run("CREATE TOKEN FOR admin")[0]["token"]
    process = warehouse.start("serve", "--listen", "127.0.0.1:0")
    client = Client(process.stderr.readline().split()[-1].decode(), token)

    # Each failure logs over 500 bytes, and a pipe holds 64 KiB.
    for _ in range(300):
        assert client.sql(f"SELECT * FROM {'absent' * 40}").status == 400
    process.terminate()
    assert process.wait(timeout=PATIENCE) == 0
