import secrets

import pytest
from nodes import SECRET, Cluster
from shops import fill
from tarn_shell import Shell


@pytest.fixture(scope="session", autouse=True)
def secret():
    """Without one in the environment, the first node would write one into the user's home folder."""
    secret = secrets.token_hex()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(SECRET, secret)
        yield secret


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("nodes")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("caller")


@pytest.fixture(scope="module")
def local(folder):
    with Shell(folder) as sql:
        fill(sql)
        yield sql


@pytest.fixture(scope="module")
def remote(local, cluster):
    """The same warehouse as `local`."""
    with cluster.shell(local.folder) as sql:
        yield sql
