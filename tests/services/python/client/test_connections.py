"""Starting, reaching and ending servers."""

import contextlib
import http.server
import os
import signal
import subprocess
import sys
import threading

import pytest

import tarn
from client_fixtures import PATIENCE, is_alive, wait_until
from tarn.feature_engineering import FeatureEngineeringClient

pytest_plugins = ["client_fixtures"]

WHERE = """CREATE TEMP FUNCTION place() RETURNS TABLE (python STRING, server INT) LANGUAGE PYTHON HANDLER 'H' AS $$
import os, sys
class H:
    def eval(self):
        print("from the worker")
        yield sys.executable, os.getppid()
$$"""
FOREVER = """CREATE TEMP FUNCTION forever() RETURNS TABLE (n INT) LANGUAGE PYTHON HANDLER 'H' AS $$
import os, time
class H:
    def eval(self):
        print(os.getpid(), flush=True)
        time.sleep(1000)
$$"""


def place(connection):
    connection.sql(WHERE)
    return connection.sql("SELECT * FROM place()").to_pylist()[0]


def token_for(connection, user):
    return connection.sql(f"CREATE TOKEN FOR {user}").to_pylist()[0]["token"]


@contextlib.contextmanager
def python(script):
    """In a process group of its own, as a terminal would start it."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", script], text=True, start_new_session=True, **pipes) as process:
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@contextlib.contextmanager
def imitation(answer):
    """A server that gives every request the same bytes. Yields its URL and the requests."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, self.headers))
            self.wfile.write(answer)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def test_functions_run_on_this_python_and_the_server_ends_with_the_connection(home, monkeypatch, capsys):
    monkeypatch.delenv("TARN_PYTHON")
    with tarn.connect("-a folder") as connection:
        found = place(connection)
        connection.sql("CREATE TABLE t AS SELECT 1 AS a")
    assert found["python"] == sys.executable and not is_alive(found["server"])
    assert "from the worker" in capsys.readouterr().err
    with pytest.raises(tarn.SessionError, match="closed"):
        connection.sql("SELECT 1")
    with tarn.connect(home / "-a folder") as again:
        assert again.table("t").to_pylist() == [{"a": 1}]


def test_the_server_ends_when_python_is_killed_and_outlives_a_forked_child(home):
    script = """if True:
        import os, sys, tarn
        connection = tarn.connect()
        if not os.fork():
            sys.exit()
        os.wait()
        print(connection.url, connection.sql("CREATE TOKEN FOR admin").to_pylist()[0]["token"])
        if not os.fork():
            sys.stdin.read()
        sys.stdin.read()"""
    with python(script) as process:
        url, token = process.stdout.readline().split()
        tarn.connect(url, token=token).close()
        process.kill()

        def is_gone():
            with contextlib.suppress(tarn.ServerError), tarn.connect(url, token=token):
                return False
            return True

        wait_until(is_gone)


def test_ctrl_c_cancels_the_statement_and_nothing_else(home):
    script = f"""if True:
        import signal, sys, tarn
        signal.signal(signal.SIGINT, signal.default_int_handler)
        connection = tarn.connect()
        connection.upload("t", {{"a": [7]}})
        connection.sql({FOREVER!r})
        try:
            connection.sql("SELECT * FROM forever()")
        except KeyboardInterrupt:
            print(connection.table("t").to_pylist())
            sys.stdin.read()"""
    with python(script) as process:
        worker = int(process.stderr.readline())
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "[{'a': 7}]\n"
        wait_until(lambda: not is_alive(worker))
        assert process.poll() is None


def test_a_server_that_dies_is_an_error_and_the_shared_one_is_replaced(home, monkeypatch):
    monkeypatch.setenv("TARN_WAREHOUSE", "shared")
    with FeatureEngineeringClient().connection as connection:
        assert FeatureEngineeringClient(home / "shared").connection is connection
        connection.sql("CREATE SCHEMA s")
        server = place(connection)["server"]
        with connection.stream("SELECT * FROM generate_series(1, 1000000000000)") as batches:
            os.kill(server, signal.SIGKILL)
            with pytest.raises(tarn.ServerError):
                batches.read_all()
        wait_until(lambda: connection.closed)
        with FeatureEngineeringClient().connection as again:
            assert again.sql("USE s").status == "using main.s"


def test_a_server_that_cannot_start_says_why(home, monkeypatch):
    with pytest.raises(tarn.ServerError, match="memory-limit"):
        tarn.connect(memory_limit="plenty")
    with pytest.raises(tarn.ServerError, match="nobody"):
        tarn.connect(user="nobody")
    monkeypatch.setenv("TARN_BINARY", str(home / "absent"))
    with pytest.raises(tarn.ServerError, match=r"cannot start .*absent"):
        tarn.connect()


def test_a_url_takes_a_token_and_gives_its_rights(connection, monkeypatch):
    connection.sql("CREATE USER ann")
    connection.sql("CREATE TABLE secret AS SELECT 1 AS a")
    connection.upload("mine", {"a": [1]})
    with pytest.raises(ValueError, match="needs token="):
        tarn.connect(connection.url)
    with pytest.raises(tarn.DeniedError):
        tarn.connect(connection.url, token="wrong")
    monkeypatch.setenv("TARN_TOKEN", token_for(connection, "ann"))
    with tarn.connect(connection.url + "/") as remote:
        assert remote.user == "ann" and os.environ["TARN_TOKEN"] not in repr(remote)
        with pytest.raises(tarn.DeniedError):
            remote.table("secret")
        remote.upload("mine", {"a": [2]})
        assert remote.table("mine").to_pylist() == [{"a": 2}]
    assert connection.table("mine").to_pylist() == [{"a": 1}]


def test_options_that_do_not_apply_are_refused(connection):
    with pytest.raises(ValueError, match="for a local warehouse"):
        tarn.connect(connection.url, token="t", user="ann")
    with pytest.raises(ValueError, match="for a URL"):
        tarn.connect("folder", token="t")
    with pytest.raises(ValueError, match="starts with http"):
        tarn.connect("s3://bucket")


def test_a_session_that_has_ended_is_reported_once(connection):
    connection.upload("t", {"a": [1]})
    token = token_for(connection, "admin")
    # More than the server keeps for one user.
    others = [tarn.connect(connection.url, token=token) for _ in range(64)]
    with pytest.raises(tarn.SessionError, match="TEMP"):
        connection.table("t")
    with pytest.raises(tarn.MissingError):
        connection.table("t")
    for other in others:
        other.close()


def test_https_checks_the_certificate(connection):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=tarn"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    token = token_for(connection, "admin")
    serve = "--warehouse warehouse serve --listen 127.0.0.1:0 --tls-cert cert --tls-key key"
    with subprocess.Popen([os.environ["TARN"], *serve.split()], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            with pytest.raises(tarn.ServerError, match="CERTIFICATE_VERIFY_FAILED"):
                tarn.connect(url, token=token)
            with tarn.connect(url, token=token, ca_file="cert") as secure:
                secure.upload("t", {"a": list(range(100_000))})
                assert len(secure.table("t")) == 100_000
        finally:
            server.kill()


def test_a_proxy_is_for_other_machines_only(home, monkeypatch):
    with imitation(b"HTTP/1.0 502 Bad Gateway\r\n\r\n<html>") as (proxy, requests):
        monkeypatch.setenv("http_proxy", proxy.replace("//", "//ann:p%40ss@"))
        with tarn.connect() as connection:
            assert len(connection.sql("SELECT 1")) == 1 and requests == []
        with pytest.raises(tarn.ServerError, match="502 Bad Gateway"):
            tarn.connect("http://tarn.invalid/under", token="t")
    ((path, headers),) = requests
    assert (path, headers["Proxy-Authorization"]) == ("http://tarn.invalid/under/sessions", "Basic YW5uOnBAc3M=")


@pytest.mark.parametrize(
    "answer", [b"", b"HTTP/1.0 200 OK\r\n\r\n<html>", b"HTTP/1.0 302 Found\r\nLocation: /\r\n\r\n"]
)
def test_another_kind_of_server_is_an_error(home, answer):
    with imitation(answer) as (url, requests), pytest.raises(tarn.ServerError, match=url):
        tarn.connect(url, token="t")
    assert len(requests) == 1
