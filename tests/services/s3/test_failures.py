"""A store that is down, refuses the keys, or takes a commit and loses its answer."""

import contextlib
import http.client
import http.server
import threading

import pytest
import recomputation as model
from local_server import HOST
from seaweed import Seaweed, environment
from tarn_shell import Shell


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


@contextlib.contextmanager
def relay(server, spoil):
    """The port of a relay to `server`. `spoil` may answer a commit in its place, and is given a way to pass it on."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))

            def forward():
                with contextlib.closing(http.client.HTTPConnection(HOST, server.port)) as connection:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    answer = connection.getresponse()
                    return answer.status, answer.getheaders(), answer.read()

            is_commit = self.command == "PUT" and self.path.endswith(".json")
            status, headers, content = spoil(forward) if is_commit else forward()
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()


TROUBLE = (503, [], b"")


@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_commit_whose_answer_is_lost_counts_once(remote, server, is_lasting):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    answers = []

    def lose_the_answer(forward):
        answers.append(forward())
        return TROUBLE if is_lasting or len(answers) == 1 else answers[-1]

    with relay(server, lose_the_answer) as port, Shell(remote.folder, environment(port)) as sql:
        sql("INSERT INTO remote.t VALUES (2)")
    assert answers[0][0] == 200
    assert remote("SELECT * FROM t ORDER BY a") == [(1,), (2,)]


def test_a_commit_that_never_arrives_changes_nothing(remote, server):
    remote("CREATE TABLE t AS SELECT 1 AS a")
    with relay(server, lambda _: TROUBLE) as port, Shell(remote.folder, environment(port)) as sql:
        assert "503" in sql.error("UPDATE remote.t SET a = 2")
    assert remote("SELECT * FROM t") == [(1,)]
