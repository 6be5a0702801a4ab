import itertools

import pytest
from seaweed import Prefix, Seaweed, environment
from tarn_shell import Shell

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        status, _ = server.request("PUT", "ready", b"again", headers={"if-none-match": "*"})
        assert status == 412, "Delta's commits need a store that honours If-None-Match"
        yield server


@pytest.fixture
def lake(server):
    return Prefix(server, f"test-{next(NUMBERS)}")


@pytest.fixture
def sql(tmp_path, server):
    with Shell(tmp_path, environment(server.port)) as shell:
        yield shell


@pytest.fixture
def remote(sql, lake):
    """A shell whose current schema keeps its tables in `lake`."""
    sql(f"CREATE SCHEMA remote LOCATION '{lake.url}'", "USE remote")
    return sql
