"""One broker for the suite. Each test has a topic and a warehouse of its own."""

import itertools

import pytest
from broker import running
from clients import Server, Topic

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def broker():
    with running() as broker:
        yield broker


@pytest.fixture
def topic(broker):
    """It has three partitions."""
    return Topic(broker, f"topic-{next(NUMBERS)}")


@pytest.fixture
def serve(tarn):
    """Starts a server on the test's warehouse."""
    servers = []

    def start():
        servers.append(Server(tarn))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
