"""Files that a later version of Tarn wrote."""

import contextlib
import sqlite3

import pytest
import recomputation as model
from scenarios import DAY, SCENARIOS
from set_files import set_files
from tarn_shell import Shell


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def make_newer(file, version):
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute(f"PRAGMA user_version = {version}")


@pytest.fixture
def sql(stage, tmp_path):
    with Shell(stage.copy("insert", tmp_path / "work")) as shell:
        yield shell


def test_a_newer_warehouse_is_refused_and_left_as_it_is(sql):
    make_newer(sql.warehouse / "catalog.db", 3)
    before = contents(sql.warehouse)
    for statement in ["SELECT 1", *(SCENARIOS[name].statement for name in ("insert", "drop_table", "refresh"))]:
        error = sql.error(statement)
        assert "version 3" in error and "newer" in error
    assert contents(sql.warehouse) == before


def test_so_is_a_newer_online_store(sql):
    [file] = set_files(sql.warehouse)
    make_newer(file, 3)
    before = file.read_bytes()
    for statement in [model.LOOK_UP, model.refresh(DAY + 1)]:
        error = sql.error(statement)
        assert "version 3" in error and "newer" in error
    assert file.read_bytes() == before
