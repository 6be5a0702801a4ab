"""Starting, TLS, cancelling and stopping."""

import http.client
import json
import os
import pty
import re
import select
import signal
import socket
import ssl
import subprocess

import pytest

from served import ARROW, ENDLESS, PATIENCE, Client, eventually, finish

GATED = {"sql": "CREATE TABLE t AS SELECT * FROM gate(TABLE(SELECT 7))"}


def held_statement(warehouse):
    """A server, and a connection whose statement has begun and waits."""
    server = warehouse.serve(warehouse.gate())
    warehouse.hold.touch()
    connection = server.send("POST", "/sql", GATED)
    eventually(warehouse.held)
    return server, connection


def test_it_listens_on_loopback_unless_told_otherwise(warehouse):
    assert b"[default: 127.0.0.1:8642]" in warehouse.start("serve", "--help").stdout.read()


def test_it_leaves_loopback_unencrypted_only_when_told_to(warehouse):
    process = warehouse.start("serve", "--listen", "0.0.0.0:0")
    assert process.wait(PATIENCE) == 1
    report = process.stderr.read().decode()
    assert "--tls-cert" in report
    assert "--allow-unencrypted" in report
    assert "listening" not in report

    server = warehouse.serve(listen="0.0.0.0:0", options=("--allow-unencrypted",))
    assert Client(server.url.replace("0.0.0.0", "127.0.0.1"), server.token).values("SELECT 1") == [(1,)]


def test_a_taken_port_is_an_error(warehouse):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        process = warehouse.start("serve", "--listen", address)
        assert process.wait(PATIENCE) == 1
    assert f"cannot listen on {address}" in process.stderr.read().decode()


def test_a_terminal_is_shown_how_to_get_a_token_and_a_link_that_works_once(warehouse):
    (warehouse.folder / "page").mkdir()
    (warehouse.folder / "page/index.html").write_text("<p>hello")
    screen, terminal = pty.openpty()
    warehouse.callback(os.close, screen)
    warehouse.start("serve", "--listen", "127.0.0.1:0", "--page", "page", stderr=terminal)
    os.close(terminal)
    shown = ""
    while not (link := re.search(r"(http://\S+)/#code=(\w+)\s", shown)):
        assert select.select([screen], [], [], PATIENCE)[0], shown
        shown += os.read(screen, 4096).decode()

    visitor = Client(*link.groups())
    assert visitor.with_token(None).call("GET", "/").body == b"<p>hello"
    visitor.sql("SELECT 1").refused(401)
    assert visitor.with_token(visitor.call("POST", "/sign-in").ok()["token"]).values("SELECT 1") == [(1,)]
    visitor.call("POST", "/sign-in").refused(401, "used")
    [made] = warehouse.run(re.search(r"tarn -c '(.+)'", shown)[1])
    assert visitor.with_token(made["token"]).values("SELECT 1") == [(1,)]

    logged = warehouse.serve(options=("--page", "page"))
    logged.rows("SELECT 1")
    eventually(lambda: "server started" in logged.log.read_text())
    greeting, started = logged.log.read_text().splitlines()
    assert greeting == f"Tarn is listening on {logged.url}"
    assert started.endswith(f'url="{logged.url}"')


def test_a_private_server_ends_with_its_input(warehouse):
    process = warehouse.start("serve", "--private", "--listen", "127.0.0.1:0", stdin=subprocess.PIPE)
    client = Client(**json.loads(process.stdout.readline()))
    assert client.rows("SHOW TOKENS") == []
    client.with_token(None).sql("SELECT 1").refused(401)
    process.stdin.close()
    assert process.wait(PATIENCE) == 0


def test_tls(warehouse):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem -subj /CN=tarn"
    command = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=warehouse.folder, check=True, capture_output=True)
    server = warehouse.serve(options=("--tls-cert", "cert.pem", "--tls-key", "key.pem"))
    assert server.url.startswith("https://")
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        server.sql("SELECT 1")
    server.tls = ssl.create_default_context()
    with pytest.raises(ssl.SSLCertVerificationError):
        server.sql("SELECT 1")
    server.tls = ssl.create_default_context(cafile=warehouse.folder / "cert.pem")
    assert server.values("SELECT 1") == [(1,)]
    server.with_token(None).sql("SELECT 1").refused(401)

    # TLS needs no flag to leave loopback.
    exposed = warehouse.serve(listen="0.0.0.0:0", options=("--tls-cert", "cert.pem", "--tls-key", "key.pem"))
    assert Client(exposed.url.replace("0.0.0.0", "127.0.0.1"), exposed.token, server.tls).values("SELECT 1") == [(1,)]

    for options, status, cause in (
        (("--tls-cert", "cert.pem", "--tls-key", "key.pem", "--allow-unencrypted"), 2, b"--allow-unencrypted"),
        (("--tls-cert", "cert.pem"), 2, b"--tls-key"),
        (("--tls-cert", "cert.pem", "--tls-key", "cert.pem"), 1, b"TLS"),
        (("--tls-cert", "absent.pem", "--tls-key", "key.pem"), 1, b"TLS"),
    ):
        process = warehouse.start("serve", "--listen", "127.0.0.1:0", *options)
        assert process.wait(PATIENCE) == status
        assert cause in process.stderr.read()


@pytest.mark.parametrize("accept", ["application/json", ARROW])
def test_a_dropped_connection_cancels_its_query(warehouse, accept):
    server = warehouse.serve()
    connection = server.send("POST", "/sql", {"sql": ENDLESS}, {"Accept": accept})
    eventually(lambda: not server.is_idle())
    connection.close()
    eventually(server.is_idle)
    assert server.values("SELECT 1") == [(1,)]


def test_a_dropped_connection_ends_its_worker_and_changes_nothing(warehouse):
    server, connection = held_statement(warehouse)
    connection.close()
    [worker] = warehouse.held(workers=True)
    eventually(lambda: not os.path.exists(f"/proc/{worker}"))
    assert server.rows("SHOW TABLES") == []


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(warehouse, stop):
    server, connection = held_statement(warehouse)
    idle = server.send("GET", "/health")
    idle.getresponse().read()
    server.process.send_signal(stop)
    eventually(server.is_closed)
    assert server.process.poll() is None
    warehouse.hold.unlink()
    finish(connection).ok()
    assert server.process.wait(PATIENCE) == 0
    assert warehouse.run("SELECT * FROM t") == [{"n": 7}]
    idle.close()


def test_a_second_signal_does_not_wait(warehouse):
    server, connection = held_statement(warehouse)

    def has_ended():
        server.process.terminate()
        return server.process.poll()

    assert eventually(has_ended) == 130
    connection.close()
    assert warehouse.run("SHOW TABLES") == []
