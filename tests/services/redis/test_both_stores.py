"""What holds for every online store. Each test runs on the embedded one and on Valkey."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import recomputation as model
from tarn_shell import Shell, literal

DAY = 5


@pytest.fixture
def events(sql, store):
    events = model.Events(seed=1)
    sql(f"CREATE TABLE events {model.COLUMNS}", events.insert(40), model.FEATURES, model.materialize(DAY, store.clause))
    return events


def assert_current(sql, events, day):
    assert model.stored_online(sql) == model.online(events.rows, day)
    assert sql("CHECK MATERIALIZATION m") == []


def look_up(keys, *features):
    return f"SELECT * EXCEPT (_as_of) FROM online_features(TABLE({keys}), array({', '.join(map(literal, features))}))"


TYPES = [
    ("BOOLEAN", "false", False),
    ("TINYINT", "-128", -128),
    ("BIGINT", "9223372036854775807", 2**63 - 1),
    ("FLOAT", "1.5", 1.5),
    ("DOUBLE", "CAST('NaN' AS DOUBLE)", "NaN"),
    ("DECIMAL(5, 2)", "-123.25", -123.25),
    ("STRING", "''", ""),
    ("STRING", "'日本 ' || chr(0) || chr(13) || chr(10)", "日本 \0\r\n"),
    ("STRING", "repeat('long', 50000)", "long" * 50000),
    ("BINARY", "X'00ff'", "00ff"),
    ("DATE", "DATE '0001-01-01'", "0001-01-01"),
    ("TIMESTAMPTZ", "'9999-12-31T23:59:59.999999Z'", "9999-12-31T23:59:59.999999Z"),
    ("ARRAY<INT>", "array(1, NULL)", [1, None]),
    ("STRUCT<a INT, b ARRAY<STRING>>", "named_struct('a', 1, 'b', array('x'))", {"a": 1, "b": ["x"]}),
]


def test_values_of_every_type(sql, store):
    names = [f"c{place}" for place in range(len(TYPES))]
    columns = ", ".join(f"{name} {kind}" for name, (kind, _, _) in zip(names, TYPES, strict=True))
    sql(f"CREATE TABLE t (id INT, ts TIMESTAMP, {columns})", "INSERT INTO t (id, ts) VALUES (2, '2024-01-01')")
    sql(f"INSERT INTO t VALUES (1, '2024-01-01', {', '.join(text for _, text, _ in TYPES)})")
    latest = ", ".join(f"LATEST({name}) AS {name}" for name in names)
    sql(f"CREATE FEATURES ({latest}, last_n(id, 2) OVER ROLLING (UNBOUNDED) AS ids) FROM t ENTITY (id) TIMESERIES ts")
    sql(f"MATERIALIZE FEATURES ({', '.join(names)}, ids) INTO m {store.clause}")
    found, nulls = sql(look_up("SELECT * FROM VALUES (1), (2), (3) AS k(id)", *names, "ids")), [None] * len(TYPES)
    assert sorted(found) == [(1, *(value for _, _, value in TYPES), [1]), (2, *nulls, [2]), (3, *nulls, [])]
    assert sql("CHECK MATERIALIZATION m") == []


def test_composite_keys_never_run_together(sql, store):
    keys = [("a", "bc"), ("ab", "c"), ("abc", ""), ("", "abc"), ("", ""), ("a:b", "c"), ("a", "b:c"), ("A", "bc")]
    rows = ", ".join(f"({literal(a)}, {literal(b)}, {place}, '2024-01-01')" for place, (a, b) in enumerate(keys))
    sql("CREATE TABLE t (a STRING, b STRING, x INT, ts TIMESTAMP)")
    sql(f"INSERT INTO t VALUES {rows}, ('a', NULL, 99, '2024-01-01')")
    sql("CREATE FEATURE place AS LATEST(x) FROM t ENTITY (a, b) TIMESERIES ts")
    sql(f"MATERIALIZE FEATURES (place) INTO m {store.clause}")
    expected = [(b, a, place) for place, (a, b) in enumerate(keys)] + [(None, "a", None)]
    assert sql.bag(look_up("SELECT b, a FROM t UNION ALL SELECT b, a FROM t", "place")) == Counter(expected * 2)


@pytest.mark.parametrize("seed", [1, 2])
def test_refreshes_after_seeded_changes_equal_a_recomputation(sql, events, seed):
    events.random.seed(seed)
    events.days, day = 14, DAY
    changes = [events.insert, events.update, events.delete, events.merge, events.optimize, events.overwrite] * 2
    for change in events.random.sample(changes, len(changes)):
        day += events.random.randrange(2)
        sql(change(), model.refresh(day))
        assert model.last_run(sql) == model.INCREMENTAL
        assert model.stored_online(sql) == model.online(events.rows, day)
    assert_current(sql, events, day)
    sql(model.refresh(30))
    assert model.stored_online(sql) == model.online([], 30)


def many_keys(sql, store, count):
    sql(f"CREATE TABLE t AS SELECT value AS id, TIMESTAMP '2024-01-01' AS ts, value AS x FROM range({count})")
    sql("CREATE FEATURE x AS LATEST(x) FROM t ENTITY (id) TIMESERIES ts")
    sql(f"MATERIALIZE FEATURES (x) INTO m {store.clause}")
    return look_up(f"SELECT value AS id FROM range({count})", "x")


def test_more_keys_than_one_write_holds(sql, store):
    every_key = many_keys(sql, store, 7000)
    assert dict(sql(every_key)) == {id: id for id in range(7000)}
    sql("UPDATE t SET x = -x WHERE id % 3 = 1", "DELETE FROM t WHERE id % 3 = 2", "REFRESH MATERIALIZATION m")
    assert model.last_run(sql) == model.INCREMENTAL
    assert dict(sql(every_key)) == {id: [id, -id, None][id % 3] for id in range(7000)}
    assert sql("CHECK MATERIALIZATION m") == []


def test_a_reader_sees_one_run_or_the_next_and_never_a_mix(sql, store):
    shifts = f"SELECT DISTINCT x - id FROM ({many_keys(sql, store, 5000)})"
    with Shell(sql.folder, sql.environment) as writer, ThreadPoolExecutor(1) as pool:
        writing, seen = pool.submit(writer, *["UPDATE t SET x = x + 1", "REFRESH MATERIALIZATION m"] * 4), []
        while not writing.done():
            seen.append(sql(shifts))
        writing.result()
    seen.append(sql(shifts))
    assert all(len(rows) == 1 for rows in seen) and seen == sorted(seen) and seen[-1] == [(4,)]


def test_check_finds_a_changed_value_and_a_full_refresh_mends_it(sql, store, events):
    store.copy_value(b"\x04bob", b"\x04ann")
    anns, bobs = (model.window(events.rows, who, DAY)[1] for who in ("ann", "bob"))
    found = sql("CHECK MATERIALIZATION m")
    assert ("total", "online", "who=ann", str(bobs), str(anns)) in found
    assert {key for _, _, key, _, _ in found} == {"who=ann"}
    sql(model.refresh(DAY, "FULL"))
    assert_current(sql, events, DAY)


def test_a_wiped_store_is_an_error_until_a_refresh(sql, store, events):
    assert_current(sql, events, DAY)
    store.wipe()
    assert "REFRESH MATERIALIZATION main.default.m" in sql.error(model.LOOK_UP)
    assert "does not hold" in sql.error("CHECK MATERIALIZATION m")
    sql(model.refresh(DAY))
    assert model.last_run(sql)[0] == "full"
    assert_current(sql, events, DAY)


def test_old_runs_and_dropped_materializations_leave_nothing(sql, store, events):
    sql(*[model.refresh(DAY, "FULL")] * 3)
    assert store.count_sets() == 1
    sql("DROP MATERIALIZATION m")
    assert store.count_sets() == 0
    assert "online" in sql.error(model.LOOK_UP)
    sql(model.materialize(DAY, store.clause), "DROP TABLE events CASCADE")
    assert store.count_sets() == 0
