"""A warehouse, `tarn serve` on it, and a client."""

import contextlib
import http.client
import io
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa

import contract

PATIENCE = 90
ARROW = "application/vnd.apache.arrow.stream"
ENDLESS = "SELECT max(value % 7) FROM generate_series(1, 1000000000000000)"
UNENDING_ROWS = "SELECT value FROM generate_series(1, 1000000000000000)"

# Passes its rows on, but not while the file `hold` exists. A call that has to wait leaves a line in `held`.
GATE = """CREATE FUNCTION gate(input TABLE) RETURNS TABLE (n BIGINT) LANGUAGE PYTHON HANDLER 'Gate' AS $$
import os, time
class Gate:
    def eval(self, row):
        if os.path.exists(FOLDER + "/hold"):
            with open(FOLDER + "/held", "a") as held:
                held.write(f"{os.getppid()} {os.getpid()}\\n")
        while os.path.exists(FOLDER + "/hold"):
            time.sleep(0.05)
        yield (row[0],)
$$"""


def eventually(probe):
    """The first result of `probe` that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return found


def arrow_stream(table, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue()


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage = field(repr=False)
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def ok(self):
        assert self.status == 200, self.body
        return self.json

    def table(self):
        assert (self.status, self.headers["Content-Type"]) == (200, ARROW), self.body
        return pa.ipc.open_stream(self.body).read_all()

    def refused(self, status, *causes):
        """Checks that it is this error, and that its message has each of `causes`."""
        assert self.status == status, self.body[:1000]
        assert [cause for cause in causes if cause not in self.json["message"]] == [], self.body
        return self.json


class Client:
    def __init__(self, url, token, tls=None):
        self.url, self.token, self.tls = url, token, tls
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def with_token(self, token):
        return Client(self.url, token, self.tls)

    def send(self, method, path, body=None, headers=None):
        """The connection, with its answer still to be read. A dict is sent as JSON."""
        if self.tls:
            connection = http.client.HTTPSConnection(*self.address, timeout=PATIENCE, context=self.tls)
        else:
            connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection

    def call(self, method, path, body=None, headers=None):
        answer = finish(self.send(method, path, body, headers))
        contract.check(method, path, answer)
        return answer

    def sql(self, sql, **members):
        return self.call("POST", "/sql", {"sql": sql, **members})

    def arrow(self, sql, **members):
        return self.call("POST", "/sql", {"sql": sql, **members}, {"Accept": ARROW})

    def rows(self, *statements, **members):
        """The last result."""
        return [self.sql(statement, **members).ok()["rows"] for statement in statements][-1]

    def values(self, *statements, **members):
        return [tuple(row.values()) for row in self.rows(*statements, **members)]

    def invoke(self, endpoint, *records):
        return self.call("POST", f"/serving-endpoints/{endpoint}/invocations", {"dataframe_records": records})

    def features(self, endpoint, *records):
        """Without `_as_of`."""
        return [tuple(row.values())[:-1] for row in self.invoke(endpoint, *records).ok()["outputs"]]

    def predictions(self, endpoint, *records):
        return self.invoke(endpoint, *records).ok()["predictions"]

    def session(self):
        return self.call("POST", "/sessions").ok()["id"]

    def user(self, name, *grants):
        """A client for a new user, who may use the default schema."""
        grants = [f"GRANT {grant} TO {name}" for grant in ("USE SCHEMA ON SCHEMA default", *grants)]
        return self.with_token(self.values(f"CREATE USER {name}", *grants, f"CREATE TOKEN FOR {name}")[0][0])


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


class Server(Client):
    def __init__(self, warehouse, process, log, token):
        self.warehouse, self.process, self.log = warehouse, process, log

        def announced():
            assert process.poll() is None, log.read_text()
            return re.search(r"listening on (\S+)\n", log.read_text())

        super().__init__(eventually(announced)[1], token)

    def is_closed(self):
        with socket.socket() as probe:
            return probe.connect_ex(self.address) != 0

    def is_idle(self):
        """Whether it uses less than a twentieth of a core just now."""

        def seconds():
            fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        before = seconds()
        time.sleep(1)
        return seconds() - before < 0.05


class Warehouse(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.hold, self.logs = folder, folder / "hold", []
        # Workers get a scrubbed environment, so this is where MLflow is told not to report its use.
        python = folder / "python"
        python.write_text(f'#!/bin/sh\nDO_NOT_TRACK=true exec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        self.environment = os.environ | {"TARN_PYTHON": str(python), "TARN_WAREHOUSE": str(folder / "warehouse")}

    def start(self, *arguments, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [os.environ["TARN"], *arguments]
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams))
        self.callback(process.kill)
        return process

    def run(self, *statements):
        """Runs statements in a process of their own, and returns the last result."""
        process = self.start("--format", "json", *(word for statement in statements for word in ("-c", statement)))
        output, messages = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, messages.decode()
        return json.loads(output.splitlines()[-1]) if output else None

    def serve(self, *setup, options=(), listen="127.0.0.1:0", **how):
        token = self.run(*setup, "CREATE TOKEN FOR admin")[0]["token"]
        self.logs.append(self.folder / f"server-{len(self.logs)}.log")
        with self.logs[-1].open("w") as log:
            process = self.start("serve", "--listen", listen, *options, stdout=log, stderr=log, **how)
        return Server(self, process, self.logs[-1], token)

    def gate(self):
        """The statement that creates the function `gate`."""
        return GATE.replace("FOLDER", repr(str(self.folder)))

    def held(self, workers=False):
        """For each call of `gate` that has had to wait, the process id of its server, or of its worker."""
        held = self.folder / "held"
        return [int(line.split()[workers]) for line in held.read_text().splitlines()] if held.exists() else []

    def __exit__(self, *error):
        super().__exit__(*error)
        for log in self.logs:
            assert not re.search(r"tarn_[0-9a-f]{12}|panicked", log.read_text())
