"""A connection to a warehouse of the test's own, and a small shop in it.

Tests import this before they load it as a plugin: PYTEST_DONT_REWRITE
"""

import os
import shlex
import sys
import time
from datetime import datetime

import pyarrow as pa
import pytest

import tarn
from tarn.feature_engineering import FeatureEngineeringClient
from tarn.feature_engineering.entities import DeltaTableSource, Feature

PATIENCE = 120
SHOP = {"catalog_name": "main", "schema_name": "shop"}
ORDERS = DeltaTableSource(**SHOP, table_name="orders")
ROWS = [
    ("ann", 1, 10.0, "paid"),
    ("ann", 2, 20.0, "void"),
    ("ann", 3, 60.0, "paid"),
    ("ann", 4, None, "paid"),
    ("bob", 2, 5.0, "paid"),
]


def day(number, hour=0):
    return datetime(2024, 1, number, hour)


def of_orders(function, name=None, source=ORDERS, **options):
    return Feature(source=source, function=function, entity=["customer"], timeseries_column="at", name=name, **options)


def by_customer(result, column):
    return {row["customer"]: row[column] for row in result}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


def is_alive(process):
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The current folder, and an environment without the user's settings."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("MLFLOW_") or name in ("TARN_WAREHOUSE", "TARN_TOKEN"):
            monkeypatch.delenv(name)
    # Workers get a scrubbed environment, and MLflow must not report to its makers from there either.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nMLFLOW_DISABLE_TELEMETRY=true exec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("TARN_PYTHON", str(python))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def connection(home):
    with tarn.connect("warehouse") as connection:
        yield connection


@pytest.fixture
def client(connection):
    connection.sql("CREATE SCHEMA shop")
    orders = [
        {"customer": who, "at": day(when, 12), "amount": amount, "state": state} for who, when, amount, state in ROWS
    ]
    connection.create_table("shop.orders", pa.Table.from_pylist(orders))
    return FeatureEngineeringClient(connection)
