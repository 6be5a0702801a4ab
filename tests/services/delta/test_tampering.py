"""CHECK MATERIALIZATION finds what other programs did to stored values, and a refresh undoes it."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pyarrow.compute as pc
import pytest
import recomputation as model
import set_files
from deltalake import DeltaTable, write_deltalake
from tarn_shell import Shell

DAY = 5


@pytest.fixture
def rows(sql):
    events = model.Events(seed=7)
    sql(f"CREATE TABLE events {model.COLUMNS}", events.insert(40), model.FEATURES, model.materialize(DAY))
    assert all(model.window(events.rows, who, DAY)[0] for who in model.PEOPLE)
    model.assert_current(sql, events.rows, DAY)
    return events.rows


def test_a_changed_offline_value(sql, rows):
    where = "who = 'ann' AND window_end = '2024-01-06T00:00:00Z'"
    DeltaTable(sql.location("m_offline")).update({"total": "total + 1"}, predicate=where)
    total = model.window(rows, "ann", DAY)[1]
    [(feature, store, key, stored, expected)] = sql("CHECK MATERIALIZATION m")
    assert (feature, store, stored, expected) == ("total", "offline", str(total + 1), str(total))
    assert key.startswith("who=ann, window_end=2024-01-06")

    sql(model.refresh(DAY))
    assert model.last_run(sql) == ("full", "the offline table is not as the last run left it")
    model.assert_current(sql, rows, DAY)


def test_offline_rows_that_are_missing_or_doubled(sql, rows):
    table = DeltaTable(sql.location("m_offline"))
    write_deltalake(table, table.to_pyarrow_dataset().to_table(filter=pc.field("who") == "bob"), mode="append")
    table.delete("who = 'ann'")
    found = sql("CHECK MATERIALIZATION m")
    for who, side in [("ann", 3), ("bob", 4)]:
        own = [row for row in found if row[2].startswith(f"who={who},")]
        assert len(own) == 3 * sum(row[0] == who for row in model.offline(rows, DAY))
        assert {row[side] for row in own} == {"(no row)"}
    sql(model.refresh(DAY + 1))
    model.assert_current(sql, rows, DAY + 1)


def test_a_deleted_offline_table_is_an_error_until_the_next_refresh(sql, rows):
    shutil.rmtree(sql.location("m_offline"))
    assert "no Delta table" in sql.error("SELECT * FROM m_offline")
    assert "no Delta table" in sql.error("CHECK MATERIALIZATION m")
    sql(model.refresh(DAY))
    model.assert_current(sql, rows, DAY)
    assert Path(sql.location("m_offline")).is_dir()


def delete(file):
    file.unlink()


def cut_in_half(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def empty(file):
    file.write_bytes(b"")


def fill_with_garbage(file):
    file.write_bytes(b"garbage!" * (file.stat().st_size // 8))


def overwrite_the_last_page(file):
    file.write_bytes(file.read_bytes()[:-4096] + b"\xa5" * 4096)


def overwrite_a_key(file):
    """SQLite finds nothing wrong with the file."""
    assert b"\x04cat" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"\x04cat", b"\x04cow"))


def assert_mended_by_a_refresh(sql, rows, day):
    sql(model.refresh(day))
    assert model.last_run(sql)[0] == "full"
    model.assert_current(sql, rows, day)
    sql(model.refresh(day + 1))
    assert model.last_run(sql) == model.INCREMENTAL
    model.assert_current(sql, rows, day + 1)


# On the same day a refresh has nothing to compute, and so no other reason to look at the stores.
@pytest.mark.parametrize("day", [DAY, DAY + 1])
@pytest.mark.parametrize("damage", [delete, cut_in_half])
def test_a_damaged_file_of_an_offline_table_is_mended(sql, rows, damage, day):
    damage(Path(DeltaTable(sql.location("m_offline")).file_uris()[0]))
    # A process that has read the file before has its footer cached.
    with Shell(sql.folder) as other:
        other.error("SELECT * FROM m_offline")
    assert_mended_by_a_refresh(sql, rows, day)


@pytest.mark.parametrize("day", [DAY, DAY + 1])
@pytest.mark.parametrize("damage", [cut_in_half, empty, fill_with_garbage, overwrite_the_last_page, overwrite_a_key])
def test_a_damaged_online_store_is_mended(sql, rows, damage, day):
    sql.close()
    # The last connection to close moves all of SQLite's log into the file.
    [file] = set_files.set_files(sql.warehouse)
    with contextlib.closing(sqlite3.connect(file)) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    damage(file)
    assert_mended_by_a_refresh(sql, rows, day)


# A key is one more than its length, and its bytes.
ANN, BOB = b"\x04ann", b"\x04bob"


@pytest.mark.parametrize(
    ("change", "stored"),
    [
        (lambda entries: entries.update({ANN: entries[BOB]}), lambda total: str(total)),
        (lambda entries: entries.update({ANN: entries[ANN][:11]}), lambda _: "(damaged)"),
        (lambda entries: entries.pop(ANN), lambda _: None),
    ],
    ids=["swapped", "cut_short", "deleted"],
)
def test_a_changed_online_value(sql, rows, change, stored):
    [file] = set_files.set_files(sql.warehouse)
    with set_files.changed(file) as entries:
        change(entries)
    found = sql("CHECK MATERIALIZATION m")
    anns, bobs = (model.window(rows, who, DAY)[1] for who in ("ann", "bob"))
    assert {row[1:3] for row in found} == {("online", "who=ann")}
    assert ("total", "online", "who=ann", stored(bobs), str(anns)) in found
    assert_mended_by_a_refresh(sql, rows, DAY)
