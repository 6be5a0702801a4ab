"""Warehouses and servers: a test's own, or one that a module shares."""

import pytest

pytest.register_assert_rewrite("contract", "manual", "served")

from served import Warehouse  # noqa: E402


@pytest.fixture
def warehouse(tmp_path):
    with Warehouse(tmp_path) as warehouse:
        yield warehouse


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """Started with the module's OPTIONS, after its SETUP statements."""
    with Warehouse(tmp_path_factory.mktemp("served")) as warehouse:
        yield warehouse.serve(*getattr(request.module, "SETUP", ()), options=getattr(request.module, "OPTIONS", ()))
