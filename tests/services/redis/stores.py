"""The two kinds of online store, as another program sees them."""

import os
import shutil
import socket

import set_files
from local_server import HOST, LocalServer, free_ports

PASSWORD = "p@ss:w/rd#%20-of-this-test"


class Embedded:
    clause = "ONLINE"

    def __init__(self, warehouse):
        self.warehouse = warehouse

    def count_sets(self):
        return len({file.stem for file in (self.warehouse / "online").iterdir()})

    def entries(self):
        """The keys and values of all sets, as bytes."""
        return [entry for file in set_files.set_files(self.warehouse) for entry in set_files.read(file).items()]

    def copy_value(self, source, target):
        [file] = set_files.set_files(self.warehouse)
        with set_files.changed(file) as entries:
            entries[target] = entries[source]

    def wipe(self):
        shutil.rmtree(self.warehouse / "online")


class Valkey(LocalServer):
    clause = "ONLINE STORE shared"

    def __init__(self, folder):
        super().__init__(folder)
        [self.port] = free_ports(1)
        self.address = f"{HOST}:{self.port}"
        self.create = f"CREATE ONLINE STORE shared URL 'redis://{self.address}' PASSWORD 'env:STORE_PASSWORD'"

    def command(self):
        settings = {"bind": HOST, "port": str(self.port), "requirepass": PASSWORD, "save": ""}
        return [os.environ["VALKEY"], *(word for name, value in settings.items() for word in (f"--{name}", value))]

    def probe(self):
        self.run("PING")

    def run(self, *words, database=0):
        with (
            socket.create_connection((HOST, self.port), timeout=60) as connection,
            connection.makefile("rb") as answers,
        ):
            for command in [("AUTH", PASSWORD), ("SELECT", database), words]:
                parts = [word if isinstance(word, bytes) else str(word).encode() for word in command]
                lines = [b"*%d" % len(parts), *(b"$%d\r\n%s" % (len(part), part) for part in parts), b""]
                connection.sendall(b"\r\n".join(lines))
                answer = read_answer(answers)
            return answer

    def count_sets(self):
        return len(self.run("KEYS", "tarn:*:*"))

    def entries(self):
        hashes = [self.run("HGETALL", name) for name in self.run("KEYS", "tarn:*:*")]
        return [entry for words in hashes for entry in zip(words[::2], words[1::2], strict=True)]

    def copy_value(self, source, target):
        [name] = self.run("KEYS", "tarn:*:*")
        self.run("HSET", name, target, self.run("HGET", name, source))

    def wipe(self):
        self.run("FLUSHALL")


def read_answer(answers):
    kind, text = answers.read(1), answers.readline().strip()
    match kind:
        case b"+":
            return text.decode()
        case b":":
            return int(text)
        case b"$":
            return None if text == b"-1" else answers.read(int(text) + 2)[:-2]
        case b"*":
            return [read_answer(answers) for _ in range(int(text))]
    raise OSError(text)
