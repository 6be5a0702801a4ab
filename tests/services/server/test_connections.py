"""Connections that do nothing, and too many of them."""

import contextlib
import resource
import socket

import pytest

from served import ARROW, PATIENCE, UNENDING_ROWS, eventually, finish

DESCRIPTORS = 128
CONNECTIONS = DESCRIPTORS // 2


@pytest.fixture
def cramped(warehouse):
    """A server that may open few files."""
    return warehouse.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS)))


def connect(server, sent=b""):
    connection = server.warehouse.enter_context(socket.create_connection(server.address, PATIENCE))
    connection.sendall(sent)
    return connection


def kept_alive(server, client):
    """A connection that has had a request with the token of `client` answered."""
    connection = client.send("GET", "/flows")
    server.warehouse.callback(connection.close)
    response = connection.getresponse()
    assert response.status == 200
    response.read()
    return connection


def still_answers(connection):
    connection.request("GET", "/health")
    return finish(connection).status == 200


def wait_until_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(4096):
            pass


def test_connections_without_a_token_make_room(cramped):
    known = kept_alive(cramped, cramped)
    silent = [connect(cramped) for _ in range(2 * DESCRIPTORS)]
    cramped.with_token(None).call("GET", "/health").ok()
    assert cramped.values("CREATE TABLE t AS SELECT 7 AS n", "SELECT n FROM t") == [(7,)]
    assert still_answers(known)

    # The oldest went first.
    wait_until_closed(silent[0])
    silent[-1].sendall(b"GET /health HTTP/1.1\r\nHost: tarn\r\n\r\n")
    assert silent[-1].recv(12) == b"HTTP/1.1 200"


def test_one_user_cannot_take_every_connection(cramped):
    hog = cramped.user("hog")
    known = [kept_alive(cramped, hog) for _ in range(CONNECTIONS)]
    assert cramped.values("SELECT 1") == [(1,)]
    wait_until_closed(known[0].sock)
    assert still_answers(known[-1])


def test_connections_of_several_users_are_kept_at_the_limit_and_a_new_one_is_refused(cramped):
    users = [cramped, cramped.user("other")]
    known = [kept_alive(cramped, users[number % 2]) for number in range(CONNECTIONS)]
    with pytest.raises(ConnectionError):
        cramped.sql("SELECT 1")
    eventually(lambda: "too many are open" in cramped.log.read_text())
    assert all(still_answers(connection) for connection in known)

    def has_room():
        with contextlib.suppress(ConnectionError):
            return cramped.values("SELECT 1") == [(1,)]

    eventually(has_room)


def test_a_client_that_does_not_read_loses_its_turn_at_the_statements_deadline(warehouse):
    server = warehouse.serve(options=("--statement-timeout", "2"))
    streams = [server.send("POST", "/sql", {"sql": UNENDING_ROWS}, {"Accept": ARROW}) for _ in range(8)]
    responses = [warehouse.enter_context(stream.getresponse()) for stream in streams]
    assert server.values("SELECT 1") == [(1,)]
    assert any(b"--statement-timeout" in response.read()[-1000:] for response in responses)


def test_idle_and_stalled_connections_are_closed_but_one_that_awaits_its_answer_is_not(warehouse):
    """All in one test, since each has to wait out the timeout."""
    server = warehouse.serve(warehouse.gate())
    warehouse.hold.touch()
    patient = server.send("POST", "/sql", {"sql": "SELECT * FROM gate(TABLE(SELECT 7))"})
    eventually(warehouse.held)

    hog = server.user("hog")
    streams = [hog.send("POST", "/sql", {"sql": UNENDING_ROWS}, {"Accept": ARROW}) for _ in range(8)]
    unread = [warehouse.enter_context(stream.getresponse()) for stream in streams]
    assert [response.status for response in unread] == [200] * 8
    idle = [connect(server), connect(server, b"GET /health HTTP/1.1\r\nHo"), kept_alive(server, server).sock]

    for connection in idle:
        wait_until_closed(connection)
    eventually(lambda: hog.sql("SELECT 1").status == 200)
    warehouse.hold.unlink()
    assert finish(patient).ok()["rows"] == [{"n": 7}]
