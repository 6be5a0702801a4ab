import os

import pytest
from stores import PASSWORD, Embedded, Valkey
from tarn_shell import Shell


@pytest.fixture
def sql(tmp_path):
    with Shell(tmp_path, {**os.environ, "STORE_PASSWORD": PASSWORD}) as shell:
        yield shell


@pytest.fixture
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(params=["embedded", "redis"])
def store(request, sql):
    if request.param == "embedded":
        return Embedded(sql.warehouse)
    server = request.getfixturevalue("valkey")
    sql(server.create)
    return server
