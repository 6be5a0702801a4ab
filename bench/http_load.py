"""A Tarn server with an endpoint of shoppers' features, and load on a server from wrk."""

import contextlib
import http.client
import json
import random
import resource
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import harness
from harness import require
from shoppers import AS_OF, FEATURES, KEY

SCRIPT = Path(__file__).resolve().with_name("load.lua")


@dataclass(frozen=True)
class Target:
    port: int
    path: str
    body: str = ""
    """With KEY in the place of each key. Without a body it is a GET."""
    token: str = "none"

    def ask(self, body: str) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
            connection.request("POST", self.path, body, headers)
            response = connection.getresponse()
            answer = response.read()
        require(response.status == 200, f"{self.path} answered {response.status}: {answer[:500]!r}")
        return json.loads(answer)


class Load(NamedTuple):
    rate: float
    p50: float
    p99: float
    generator: float
    """The share of a core that wrk took. Near 1, it is the bottleneck."""

    def __str__(self) -> str:
        return f"{self.rate:10,.0f} {self.p50:9.3f} {self.p99:9.3f} {self.generator:9.0%}"


def load(target: Target, options: Namespace, pause_ms: int = 0) -> Load:
    """Random keys in each request. A connection sends its next once it has an answer and has paused."""
    command = ["wrk", "-t1", f"-c{options.connections}", f"-d{options.seconds}", "--timeout", "60", "-s", str(SCRIPT)]
    arguments = [target.token, target.body, options.entities, random.getrandbits(31), pause_ms]
    command += [f"http://127.0.0.1:{target.port}{target.path}", "--", *map(str, arguments)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    busy = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    requests, failed, micros, p50, p99 = map(float, output.splitlines()[-1].split())
    require(requests > 0 and failed == 0, f"requests to {target.path} failed\n{output}")
    return Load(requests / micros * 1e6, p50 / 1e3, p99 / 1e3, busy / micros * 1e6)


@contextlib.contextmanager
def tarn_server(purchases: pa.Table) -> Iterator[Target]:
    pq.write_table(purchases, "purchases.parquet")
    definitions = (f"{how}(amount) OVER ROLLING ({days} DAYS) AS {name}" for name, (how, days) in FEATURES.items())
    cost = harness.tarn(f"""
        CREATE TABLE purchases AS SELECT * FROM 'purchases.parquet';
        CREATE FEATURES ({", ".join(definitions)}) FROM purchases ENTITY (user_id) TIMESERIES ts;
        MATERIALIZE FEATURES (default.*) INTO latest ONLINE AS OF TIMESTAMP '{AS_OF}';
        CREATE ENDPOINT shopper FOR FEATURES (default.*)""")
    print(f"Tarn computed and stored the features in {cost.seconds:.1f} s", flush=True)
    command = [str(harness.BINARY), "--warehouse", "warehouse", "serve", "--private", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        greeting, body = json.loads(process.stdout.readline()), json.dumps({"dataframe_records": [{"user_id": KEY}]})
        port = int(greeting["url"].rpartition(":")[2])
        yield Target(port, "/serving-endpoints/shopper/invocations", body, greeting["token"])
