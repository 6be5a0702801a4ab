"""Checks that the installed wheel answers a query, and that its program has the Designer built in."""

import json
import subprocess
import sys
import tempfile
import urllib.request

import tarn
from tarn.server import find_binary

PATIENCE = 60


def answers_a_query() -> bool:
    with tempfile.TemporaryDirectory() as warehouse, tarn.connect(warehouse) as connection:
        connection.sql("CREATE TABLE numbers AS SELECT * FROM VALUES (1), (2) AS v(n)")
        return connection.sql("SELECT sum(n) AS total FROM numbers").to_pylist() == [{"total": 3}]


def has_the_designer() -> bool:
    """A program without the page says so at `/`, in plain text."""
    command = [find_binary(), "--temp", "serve", "--private", "--listen", "127.0.0.1:0"]
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    # Leaving the block closes the server's standard input, which stops it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        url = json.loads(server.stdout.readline())["url"]
        with without_proxy.open(url, timeout=PATIENCE) as page:
            return bool(page.headers.get_content_type() == "text/html")


if __name__ == "__main__":
    if not answers_a_query():
        sys.exit("error: the wheel gives a wrong answer to a query")
    if not has_the_designer():
        sys.exit("error: the wheel's program was built without the Designer")
