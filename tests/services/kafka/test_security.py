"""TLS and SASL, and where their secrets stay."""

from broker import PASSWORD, USER
from clients import event, eventually


def over_tls(broker):
    options = {"bootstrap.servers": broker.tls_address, "security.protocol": "SSL"}
    return {**options, "ssl.ca.location": broker.certificate}


def signed_in(broker, mechanism):
    login = {"sasl.mechanism": mechanism, "sasl.username": USER, "sasl.password": "env:KAFKA_PASSWORD"}
    return {**over_tls(broker), "bootstrap.servers": broker.sasl_address, "security.protocol": "SASL_SSL", **login}


def is_stored(tarn, secret):
    return any(secret.encode() in path.read_bytes() for path in tarn.folder.rglob("*") if path.is_file())


def test_tls_and_each_sasl_mechanism(broker, topic, tarn, serve):
    tarn.environment["KAFKA_PASSWORD"] = PASSWORD
    topic.send(map(event, range(5)))
    streams = {
        "tls": over_tls(broker),
        "plain": signed_in(broker, "PLAIN"),
        "scram": signed_in(broker, "SCRAM-SHA-512"),
    }
    server = serve()
    server.rows(*(topic.stream(options=options, name=name) for name, options in streams.items()))
    for name in streams:
        eventually(lambda name=name: server.status("state", "messages", "error", name=name), ("running", 5, None))

    assert "'env:KAFKA_PASSWORD'" in server.rows("SHOW CREATE STREAM scram")[0][0]
    server.stop()
    assert not is_stored(tarn, PASSWORD)


def test_a_certificate_that_is_not_trusted(broker, topic, serve):
    topic.send([event(0)])
    server = serve()
    server.rows(topic.stream(options={"bootstrap.servers": broker.tls_address, "security.protocol": "SSL"}))
    server.failure("certificate verify failed")
    assert server.ids() == []


def test_a_missing_or_wrong_password_shows_until_it_is_put_right(broker, topic, tarn, serve):
    topic.send([event(0)])
    tarn.environment["KAFKA_PASSWORD"] = "a-wrong-guess"
    tarn.run(topic.stream(options=signed_in(broker, "SCRAM-SHA-512")), "CREATE USER bob")
    tarn.run("GRANT USE SCHEMA ON SCHEMA default TO bob", "GRANT SELECT ON STREAM events TO bob")
    server = serve()
    assert "a-wrong-guess" not in server.failure("uthentication")
    assert server.gauges() == {"running": 0, "messages": 0, "rejects": 0, "lost": 0}
    assert tarn.rows("SELECT state, error FROM information_schema.streams", options=["--user", "bob"]) == [
        ("failing", None)
    ]
    server.kill()
    assert not is_stored(tarn, "a-wrong-guess")

    del tarn.environment["KAFKA_PASSWORD"]
    server = serve()
    server.failure("KAFKA_PASSWORD is not set")
    server.kill()

    tarn.environment["KAFKA_PASSWORD"] = PASSWORD
    server = serve()
    eventually(lambda: server.status("state", "messages", "error"), ("running", 1, None))
