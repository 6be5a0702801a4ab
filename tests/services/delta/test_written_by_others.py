"""Tarn reads, and refreshes over, a table that deltalake changes."""

import shutil

import peer
import pyarrow as pa
import pytest
import recomputation as model
from deltalake import DeltaTable, write_deltalake
from recomputation import INCREMENTAL
from tarn_shell import literal


class Source:
    """The table `events`, materialized. Each change is made by deltalake, and to the model."""

    def __init__(self, sql, **options):
        self.sql, self.events, self.day = sql, model.Events(seed=5, days=10), 4
        self.events.insert(40)
        self.location = peer.external(sql, "events", peer.arrow(self.events.rows), **options)
        sql(model.FEATURES, model.materialize(self.day))

    @property
    def table(self):
        return DeltaTable(self.location)

    def append(self):
        self.events.insert(4)
        write_deltalake(self.location, peer.arrow(self.events.rows[-4:]), mode="append", schema_mode="merge")

    def update(self):
        self.events.rows = [e._replace(who="ann", amount=-e.amount) if e.id % 3 == 0 else e for e in self.events.rows]
        self.table.update({"who": "'ann'", "amount": "-amount"}, predicate="id % 3 = 0")

    def delete(self):
        self.events.rows = [e for e in self.events.rows if e.who != "bob" and e.amount < 80]
        self.table.delete("who = 'bob'")
        self.table.delete("amount >= 80")

    def merge(self):
        merger = self.table.merge(peer.arrow(self.events.upsert()), "t.id = s.id", source_alias="s", target_alias="t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    def overwrite(self):
        self.events.overwrite(30)
        write_deltalake(self.location, peer.arrow(self.events.rows), mode="overwrite")

    def compact(self):
        self.append()
        assert self.table.optimize.compact()["numFilesRemoved"] > 1

    def restore(self):
        version, rows = self.table.version(), self.events.rows
        self.update()
        self.refresh()
        self.table.restore(version)
        self.events.rows = rows

    def refresh(self):
        """Moves on a day, checks everything, and returns how the run went."""
        self.day += 1
        assert model.stored_events(self.sql) == sorted(self.events.rows)
        self.sql(model.refresh(self.day))
        model.assert_current(self.sql, self.events.rows, self.day)
        return model.last_run(self.sql)


LAYOUTS = {
    "feed": {"configuration": peer.FEED},
    "no_feed": {},
    "partitioned": {"configuration": peer.FEED, "partition_by": "who"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_kind_of_change_is_followed_incrementally(sql, layout):
    source = Source(sql, **LAYOUTS[layout])
    for change in ["append", "update", "compact", "merge", "delete", "overwrite", "restore"]:
        getattr(source, change)()
        assert source.refresh() == INCREMENTAL, change


@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_programs_take_turns_between_two_refreshes(sql, layout):
    source = Source(sql, **LAYOUTS[layout])
    source.update()
    sql(source.events.insert(), source.events.update())
    source.compact()
    source.merge()
    sql(source.events.merge(), source.events.optimize(), source.events.delete())
    source.delete()
    assert source.refresh() == INCREMENTAL
    assert peer.read(source.location).keys() == set(peer.tuples(peer.arrow(source.events.rows)))


def test_a_feed_that_is_turned_off_loses_no_change(sql):
    source = Source(sql, configuration=peer.FEED)
    sql(source.events.update())
    source.table.alter.set_table_properties({"delta.enableChangeDataFeed": "false"})
    source.update()
    sql(source.events.delete())
    assert source.refresh() == INCREMENTAL


def vacuum(source):
    source.update()
    assert source.table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)


def clean_the_log(source):
    source.update()
    source.append()
    source.table.create_checkpoint()
    for version in range(source.table.version()):
        peer.log_entry(source.location, version).unlink()


def add_a_column(source):
    source.events.insert(4)
    wider = peer.arrow(source.events.rows[-4:]).append_column("note", pa.array(["new"] * 4))
    write_deltalake(source.location, wider, mode="append", schema_mode="merge")
    assert source.sql("SELECT count(note), count(*) FROM events") == [(4, len(source.events.rows))]


def start_again(source):
    shutil.rmtree(source.location)
    source.events.overwrite(30)
    write_deltalake(source.location, peer.arrow(source.events.rows))


@pytest.mark.parametrize(
    ("change", "reason"),
    [(vacuum, "not found"), (clean_the_log, "log no longer has"), (add_a_column, "columns"), (start_again, "replaced")],
)
def test_changes_that_cannot_be_known_make_one_full_run_that_says_why(sql, change, reason):
    source = Source(sql)
    change(source)
    mode, given = source.refresh()
    assert mode == "full" and reason in given
    source.append()
    assert source.refresh() == INCREMENTAL


def test_partitions_with_odd_values_are_read_and_rewritten(sql):
    keys = ["a b", "a/b", "a=b", "100%", "%20", "a+b", "é日本", "it's", "a:b#c?d", None]
    rows = pa.table({"key": keys * 2, "n": [1] * len(keys) + [2] * len(keys)})
    location = peer.external(sql, "t", rows, partition_by="key")
    assert sql.bag("SELECT key, n FROM t") == peer.read(location)
    for key in keys[:-1]:
        assert sql(f"SELECT sum(n) FROM t WHERE key = {literal(key)}") == [(3,)]
    sql("UPDATE t SET n = 3 WHERE n = 2", "DELETE FROM t WHERE n = 1")
    assert sql.bag("SELECT key, n FROM t") == peer.read(location) == {(key, 3): 1 for key in keys}


def test_earlier_versions_and_history(sql):
    source = Source(sql)
    first = sorted(source.events.rows)
    source.update()
    assert model.stored_events(sql, "events VERSION AS OF 0") == first
    assert sql.column("operation", "DESCRIBE HISTORY events") == ["UPDATE", "WRITE"]
    sql("DROP TABLE events CASCADE")
    assert peer.read(source.location).total() == len(first)
