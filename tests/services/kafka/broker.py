"""Apache Kafka as one KRaft node on loopback. As a program, it prints its address and runs until its input ends."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

USER, PASSWORD = "tarn", "only-for-this-broker"
JAVA = ["java", "-Xms128m", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
JAVA += ["-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
PATIENCE = 180

SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listeners=PLAINTEXT://{plain},SSL://{tls},SASL_SSL://{sasl},CONTROLLER://{controller}
advertised.listeners=PLAINTEXT://{plain},SSL://{tls},SASL_SSL://{sasl}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs=data

ssl.keystore.type=PEM
ssl.keystore.location=identity.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_{user}="{password}";
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;

offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
"""


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


def run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


class Broker:
    """It listens in plain text at `address`, with TLS at `tls_address`, and with TLS and SASL at `sasl_address`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.certificate = folder, folder / "certificate.pem"
        self.address, self.tls_address, self.sasl_address, controller = free_addresses(4)
        jars = run([str(Path(__file__).resolve().parents[1] / "jars"), "kafka"], folder)
        self.java = [*JAVA, "-cp", f"{jars}/*"]

        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        run([*request.split(), "-keyout", "key.pem", "-out", self.certificate.name], folder)
        (folder / "identity.pem").write_text((folder / "key.pem").read_text() + self.certificate.read_text())
        addresses = {"plain": self.address, "tls": self.tls_address, "sasl": self.sasl_address}
        login = {"modules": "org.apache.kafka.common.security", "user": USER, "password": PASSWORD}
        (folder / "server.properties").write_text(SETTINGS.format(controller=controller, **addresses, **login))

        storage = "kafka.tools.StorageTool format --config server.properties --cluster-id dGFybi1rYWZrYS1zdWl0ZQ"
        run([*self.java, *storage.split(), "--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"], folder)

    def start(self) -> None:
        log = self.folder / "broker.log"
        with log.open("a") as output:
            command = [*self.java, "kafka.Kafka", "server.properties"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        client = AdminClient({"bootstrap.servers": self.address, "reconnect.backoff.max.ms": 250, "log_level": 0})
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(KafkaException):
                if client.list_topics(timeout=1).brokers:
                    return
            time.sleep(0.1)
        self.kill()
        raise RuntimeError(f"the broker did not start:\n{log.read_text()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def running() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(prefix="tarn-kafka-") as folder:
        broker = Broker(Path(folder))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


if __name__ == "__main__":
    with running() as own:
        print(own.address, flush=True)
        sys.stdin.read()
