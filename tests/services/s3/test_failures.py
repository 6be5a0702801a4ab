"""A store that is down or slow, refuses the keys, or mishandles a commit."""

import contextlib
import subprocess
import threading
import time

import pytest
import recomputation as model
from local_server import HOST
from relay import Answer, relay
from seaweed import BUCKET, Seaweed, environment
from tarn_shell import PATIENCE, Shell, command


def test_a_store_that_is_down_gives_errors_and_nothing_is_lost(tmp_path_factory, tmp_path):
    events = model.Events(seed=3)
    with Seaweed(tmp_path_factory.mktemp("own")) as server, Shell(tmp_path, environment(server.port)) as sql:
        sql("CREATE SCHEMA remote LOCATION 's3://lake/tables'", "USE remote", f"CREATE TABLE events {model.COLUMNS}")
        sql(events.insert(20), model.FEATURES, model.materialize(4))
        server.stop()
        for statement in ["SELECT count(*) FROM events", "CREATE TABLE t (a INT)", model.refresh(5)]:
            sql("USE remote")
            assert f"{HOST}:{server.port}" in sql.error(statement)
        sql("USE remote")
        assert sql.column("name", "SHOW TABLES") == ["events", "m_offline"]
        assert sql.column("status", "SHOW RUNS FOR m") == ["failed", "succeeded"]
        assert model.stored_online(sql) == model.online(events.rows, 4)

        server.start()
        sql(events.update(), model.refresh(5))
        model.assert_current(sql, events.rows, 5)


def test_wrong_keys_are_an_error_that_does_not_show_them(remote, server, lake):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    lake.put("a.csv", b"a\n1\n")
    with Shell(remote.folder, environment(server.port, "mistaken-secret")) as sql:
        for statement in ["SELECT * FROM remote.t", "CREATE TABLE remote.u (a INT)", f"DESCRIBE '{lake.url}/a.csv'"]:
            error = sql.error(statement)
            assert "403" in error and "mistaken-secret" not in error


def test_keys_in_a_url_are_refused_and_not_stored(sql):
    error = sql.error("CREATE SCHEMA s LOCATION 's3://name:pasted-secret@lake/tables'")
    assert "AWS_ACCESS_KEY_ID" in error and "pasted-secret" not in error
    assert "s" not in sql.column("name", "SHOW SCHEMAS")


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"])
def test_a_profile_is_refused_and_never_passed_over_for_the_machines_role(remote, lake, variable):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    requests = []

    def record(request):
        requests.append(request)
        return Answer(403)

    # The relay stands in for both the store and the metadata service.
    with relay(record) as port:
        settings = environment(port) | {variable: "analyst", "HOME": str(remote.folder)}
        del settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"]
        assert settings["AWS_METADATA_ENDPOINT"] == settings["AWS_ENDPOINT_URL"] == f"http://{HOST}:{port}"
        with Shell(remote.folder, settings) as sql:
            for statement in [
                "SELECT * FROM remote.t",
                "CREATE TABLE remote.u (a INT)",
                f"DESCRIBE '{lake.url}/a.csv'",
            ]:
                error = sql.error(statement)
                assert f"{variable} is set" in error
    assert requests == []


def test_keys_take_precedence_over_a_profile(remote, server):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    with Shell(remote.folder, environment(server.port) | {"AWS_PROFILE": "analyst"}) as sql:
        assert sql("SELECT * FROM remote.t") == [(1,)]


@contextlib.contextmanager
def relayed(remote, respond, **settings):
    """A second shell on the warehouse, whose requests all go to `respond`."""
    with relay(respond) as port, Shell(remote.folder, environment(port) | settings) as sql:
        yield sql


TROUBLE = Answer(503)
CONFLICT = Answer(409, body=b"<Error><Code>ConditionalRequestConflict</Code></Error>")


@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_commit_whose_answer_is_lost_counts_once(remote, server, is_lasting):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    answers = []

    def lose_the_answer(request):
        if not request.is_commit:
            return request.send_to(server)
        answers.append(request.send_to(server))
        return TROUBLE if is_lasting or len(answers) == 1 else answers[-1]

    with relayed(remote, lose_the_answer) as sql:
        sql("INSERT INTO remote.t VALUES (2)")
    assert answers[0].status == 200
    assert remote("SELECT * FROM t ORDER BY a") == [(1,), (2,)]


def test_a_commit_that_never_arrives_changes_nothing(remote, server):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    with relayed(remote, lambda request: TROUBLE if request.is_commit else request.send_to(server)) as sql:
        assert "503" in sql.error("UPDATE remote.t SET a = 2")
    assert remote("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("statement", ["INSERT INTO remote.t VALUES (2)", "CREATE TABLE remote.u AS SELECT 2 AS a"])
def test_a_commit_that_meets_a_409_is_tried_again(remote, server, statement):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    refusals = [CONFLICT, CONFLICT]

    def refuse_at_first(request):
        return refusals.pop() if request.is_commit and refusals else request.send_to(server)

    with relayed(remote, refuse_at_first) as sql:
        sql(statement)
    assert refusals == []
    tables = remote.column("name", "SHOW TABLES")
    assert sorted(row for table in tables for row in remote(f"SELECT * FROM {table}")) == [(1,), (2,)]


def test_a_409_from_a_concurrent_commit_loses_neither(remote, server):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    others = ["INSERT INTO t VALUES (3)"]

    def let_another_win(request):
        if request.is_commit and others:
            remote(others.pop())
            return CONFLICT
        return request.send_to(server)

    with relayed(remote, let_another_win) as sql:
        sql("INSERT INTO remote.t VALUES (2)")
    assert remote("SELECT * FROM t ORDER BY a") == [(1,), (2,), (3,)]


def test_a_server_that_ignores_if_none_match_is_read_but_not_written(remote, server, lake):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    log = [key for key in lake.listing() if "_delta_log" in key]

    def ignore_the_condition(request):
        if request.method != "PUT" or "if-none-match" not in request.headers:
            return request.send_to(server)
        # The header is signed, so the request cannot just be passed on without it.
        server.put(request.path.removeprefix(f"/{BUCKET}/"), request.body)
        return Answer(200, [("etag", '"any"')])

    with relayed(remote, ignore_the_condition) as sql:
        for statement in [
            "INSERT INTO remote.t VALUES (2)",
            "ALTER TABLE remote.t ADD COLUMN b INT",
            "CREATE OR REPLACE TABLE remote.t AS SELECT 2 AS a",
            "CREATE TABLE remote.u (a INT)",
        ]:
            assert "If-None-Match" in sql.error(statement)
        assert sql("SELECT * FROM remote.t") == [(1,)]
    assert [key for key in lake.listing() if "_delta_log" in key or "_probe" in key] == log
    assert remote.column("name", "SHOW TABLES") == ["t"]


def test_a_process_tests_a_bucket_once_before_its_first_commit(remote, server, lake):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    writes = []

    def record(request):
        if request.is_commit or (request.method == "PUT" and "_probe" in request.path):
            writes.append("commit" if request.is_commit else "probe")
        return request.send_to(server)

    with relayed(remote, record) as sql:
        sql("SELECT * FROM remote.t")
        assert writes == []
        sql("INSERT INTO remote.t VALUES (2)", "CREATE TABLE remote.u (a INT)")
    assert writes == ["probe", "probe", "commit", "commit"]
    assert [key for key in lake.listing() if "_probe" in key] == []


NOISE = "SELECT value AS n, md5(CAST(value AS STRING)) AS noise FROM range(20000)"
READ_NOISE = "SELECT count(*), sum(n), max(noise) FROM"


def trickle(body, bytes_per_second):
    step = bytes_per_second // 10
    for start in range(0, len(body), step):
        yield body[start : start + step]
        time.sleep(0.1)


def test_a_download_goes_on_for_as_long_as_bytes_arrive(remote, server):
    remote(f"CREATE TABLE t AS {NOISE}", "OPTIMIZE t")
    [detail] = remote.answer("DESCRIBE DETAIL t")
    assert detail["num_files"] == 1
    # Far more timeouts than a failed request has retries, and longer than it is tried for.
    seconds = 25

    def slow_down(request):
        answer = request.send_to(server)
        if request.method == "GET" and request.path.endswith(".parquet"):
            return answer._replace(body=trickle(answer.body, detail["size_in_bytes"] // seconds))
        return answer

    with relayed(remote, slow_down, AWS_TIMEOUT="1s") as sql:
        assert sql(f"{READ_NOISE} remote.t") == remote(f"{READ_NOISE} t")


def test_a_download_that_stalls_is_an_error(remote, server):
    remote(f"CREATE TABLE t AS {NOISE}")
    is_over = threading.Event()

    def silence():
        is_over.wait()
        yield b""

    def stall(request):
        answer = request.send_to(server)
        is_data = request.method == "GET" and request.path.endswith(".parquet")
        return answer._replace(body=silence()) if is_data else answer

    with relayed(remote, stall, AWS_TIMEOUT="1s") as sql:
        try:
            assert ".parquet" in sql.error(f"{READ_NOISE} remote.t")
        finally:
            is_over.set()


@pytest.mark.parametrize(
    ("setup", "statement"),
    [("SELECT 1", "CREATE TABLE remote.t AS SELECT 1 AS a"), ("CREATE TABLE t (a INT)", "DROP TABLE remote.t PURGE")],
    ids=["create", "purge"],
)
def test_the_next_change_of_the_catalog_deletes_what_a_killed_statement_left(remote, server, lake, setup, statement):
    lake.put("theirs/data.csv", b"a\n1\n")
    remote(setup)
    is_held, is_killed = threading.Event(), threading.Event()

    def hold_the_last_step(request):
        is_deletion = request.method in ("DELETE", "POST")
        if not (is_deletion if "PURGE" in statement else request.is_commit):
            return request.send_to(server)
        is_held.set()
        is_killed.wait()
        return TROUBLE

    with (
        relay(hold_the_last_step) as port,
        subprocess.Popen(command("-c", statement), cwd=remote.folder, env=environment(port)) as victim,
    ):
        try:
            assert is_held.wait(PATIENCE)
            remote("CREATE SCHEMA meanwhile")
            assert len(lake.listing()) == 2
        finally:
            victim.kill()
            is_killed.set()
    remote("CREATE SCHEMA afterwards")
    assert lake.listing() == ["theirs/data.csv"]


def test_a_purge_says_so_if_the_store_keeps_the_files(remote, server, lake):
    remote("CREATE TABLE t AS SELECT 1 AS a")

    def refuse_to_delete(request):
        return Answer(403) if request.method in ("DELETE", "POST") else request.send_to(server)

    with relayed(remote, refuse_to_delete) as sql:
        assert "some files stay" in sql("DROP TABLE remote.t PURGE")
    assert lake.listing() != []
    assert remote("SHOW TABLES") == remote("SHOW TABLES DROPPED") == []
