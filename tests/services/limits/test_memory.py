"""A process stays within its memory limit plus 200 MB, and work that can spill gives the right result.

Each input is about as small as it can be and still break the bound, or the limit, if it is held in memory.
"""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from watched import Server, answer, prepare, run

LIMIT_MEGABYTES = 64
SLACK_MEGABYTES = 200
LIMITED = ("--memory-limit", f"{LIMIT_MEGABYTES}M")

# The table `texts` has 300 MB: an id, and 1,000 letters followed by that id.
TEXTS = 300_000
LETTERS = 1000
BY_KEY = "ENTITY (k) TIMESERIES ts"
COLUMNS = ", ".join(f"value + {i} AS c{i}" for i in range(20))


def total(count):
    """The sum of `range(count)`."""
    return count * (count - 1) // 2


def texts(count, letters):
    return f"SELECT value AS id, repeat('x', {letters}) || value AS s FROM range({count})"


def summary(rows, letters=LETTERS):
    """A query for the number of `rows`, and the sum of the ids at the ends of their texts."""
    return f"SELECT count(*), sum(CAST(substr(s, {letters + 1}) AS BIGINT)) FROM {rows}"


def events(name, key, count):
    """A table with an event each second from 1970 on."""
    columns = f"{key} AS k, to_timestamp_seconds(value) AS ts, value AS v"
    return f"CREATE TABLE {name} AS SELECT {columns} FROM range({count})"


ALL_TEXTS = [(TEXTS, total(TEXTS))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A warehouse for all cases, which give their objects different names."""
    folder = tmp_path_factory.mktemp("memory")
    prepare(folder, f"CREATE TABLE texts AS {texts(TEXTS, LETTERS)}")
    return folder


def bounded(folder, *statements, limit=LIMIT_MEGABYTES, output_format="json"):
    """Runs statements under a memory limit, and checks the process's peak."""
    finished = run(folder, *statements, options=("--memory-limit", f"{limit}M"), output_format=output_format)
    assert finished.peak_megabytes < limit + SLACK_MEGABYTES, finished.messages
    return finished


# Statements, and the rows of the last.
WRITES = {
    "many partitions": (
        f"CREATE TABLE parted PARTITIONED BY (g) AS SELECT value % 300 AS g, {COLUMNS} FROM range(9000)",
        "SELECT count(DISTINCT g), sum(c0), max(abs(c0 % 300 - g)) FROM parted",
        [(300, total(9000), 0)],
    ),
    "an update into many partitions": (
        f"CREATE TABLE moved PARTITIONED BY (g) AS SELECT 0 AS g, {COLUMNS} FROM range(9000)",
        "UPDATE moved SET g = c0 % 300",
        "SELECT count(DISTINCT g), sum(c0), max(abs(c0 % 300 - g)) FROM moved",
        [(300, total(9000), 0)],
    ),
    "COPY to many partitions": (
        f"""COPY (SELECT value % 1000 AS g, {COLUMNS} FROM range(50000))
            TO 'parted/' STORED AS PARQUET PARTITIONED BY (g)""",
        "SELECT count(DISTINCT g), sum(c0), max(abs(c0 % 1000 - g)) FROM 'parted/'",
        [(1000, total(50000), 0)],
    ),
    "COPY to large partitions": (
        "COPY (SELECT id % 100 AS g, s FROM texts) TO 'large/' STORED AS CSV PARTITIONED BY (g)",
        summary("'large/'"),
        ALL_TEXTS,
    ),
    "many columns": (
        f"CREATE TABLE wide AS SELECT {', '.join(f'value + {i}.5 AS c{i}' for i in range(300))} FROM range(120000)",
        "SELECT sum(CAST(c299 - 299.5 AS BIGINT)) FROM wide",
        [(total(120000),)],
    ),
    "long texts": (
        f"CREATE TABLE long_texts AS {texts(17000, 20000)}",
        summary("long_texts", 20000),
        [(17000, total(17000))],
    ),
    "MERGE of a large source": (
        "CREATE TABLE merged AS SELECT 0 AS id, '' AS s",
        """MERGE INTO merged USING texts ON merged.id = texts.id
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
        summary("merged"),
        ALL_TEXTS,
    ),
}

# One row with an array of 800 kB, which holds the even numbers.
EVENS = "(SELECT array_agg(2 * value ORDER BY value) AS evens FROM range(100000))"

QUERIES = {
    "a large array from a subquery, for each row": (
        f"SELECT sum(array_position({EVENS}, value)) FROM range(1000)",
        [(total(501),)],
    ),
    "a large array in a cross join": (
        f"SELECT sum(evens[value + 1]) FROM {EVENS}, range(1000)",
        [(2 * total(1000),)],
    ),
    "a large array in the condition of a join": (
        f"SELECT count(*) FROM {EVENS} JOIN range(1000) ON evens[value + 1] < 100",
        [(50,)],
    ),
    "a large array among small ones, joined to each row of its key": (
        """WITH r AS (SELECT value AS v, greatest(value, 49999) AS k FROM range(55000))
            SELECT sum(cardinality(a) + v) FROM (SELECT k, array_agg(v) AS a FROM r GROUP BY k) JOIN r USING (k)
            WHERE v >= 47000""",
        [(3000 * 50000 + 5000 + total(55000) - total(47000),)],
    ),
    "arrays beside their own items": (
        """SELECT sum(cardinality(a) + item)
            FROM (SELECT a, unnest(a) AS item FROM (SELECT range(value, value + 400) AS a FROM range(500)))""",
        [(500 * 400 * 400 + 400 * total(500) + 500 * total(400),)],
    ),
    "wide columns beside a window over all rows": (
        summary(f"(SELECT repeat('x', {LETTERS}) || value AS s, count(*) OVER () AS n FROM range({TEXTS}))")
        + " WHERE s <> CAST(n AS STRING)",
        ALL_TEXTS,
    ),
    "join": (
        summary("(SELECT greatest(a.s, b.s) AS s FROM texts a JOIN texts b ON a.id = b.id)"),
        ALL_TEXTS,
    ),
    "distinct": (summary("(SELECT DISTINCT s FROM texts)"), ALL_TEXTS),
    "array_agg": (
        summary("(SELECT unnest(a) AS s FROM (SELECT array_agg(s) AS a FROM texts GROUP BY id % 50000))"),
        ALL_TEXTS,
    ),
    "string_agg": (
        "SELECT count(*), sum(length(a)) FROM "
        "(SELECT string_agg(left(s, 1000), '') AS a FROM texts GROUP BY id % 50000)",
        [(50000, TEXTS * LETTERS)],
    ),
    "sort": (
        f"SELECT id, substr(s, {LETTERS + 1}) FROM (SELECT * FROM texts ORDER BY id DESC OFFSET {TEXTS - 1})",
        [(0, "0")],
    ),
    "sort with a large limit": (
        summary("(SELECT s FROM texts ORDER BY id LIMIT 250000)"),
        [(250000, total(250000))],
    ),
    "row_number": (
        summary("(SELECT s, row_number() OVER (PARTITION BY id % 1000 ORDER BY id) AS n FROM texts) WHERE n = 1"),
        [(1000, total(1000))],
    ),
}

HOURS = range(1, 201)
COUNTS = ", ".join(f"count(*) OVER ROLLING ({i} HOURS) AS h{i}" for i in HOURS)
FEATURES = {
    "long arrays": (
        events("series", 1, 8000),
        f"CREATE FEATURE history AS last_n(v, 10000) OVER ROLLING (UNBOUNDED) FROM series {BY_KEY}",
        "SELECT sum(cardinality(history)), sum(history[-1]) FROM training_set(TABLE(series), array('history'))",
        [(total(8000), total(7999))],
    ),
    "many windows of one entity": (
        events("ticks", 1, 150_000),
        f"CREATE FEATURES ({COUNTS}) FROM ticks {BY_KEY}",
        f"SELECT max(h1), sum(h200) FROM training_set(TABLE(ticks), array({', '.join(repr(f'h{i}') for i in HOURS)}))",
        [(3600, total(150_000))],
    ),
    "many labels of one entity": (
        events("few", 1, 10),
        f"CREATE FEATURE seen AS count(*) OVER ROLLING (UNBOUNDED) FROM few {BY_KEY}",
        summary("training_set(TABLE(SELECT 1 AS k, DATE '2024-01-01' AS ts, s FROM texts), array('seen'))")
        + " WHERE seen = 10",
        ALL_TEXTS,
    ),
    "many online keys": (
        events("visits", "value", 700_000),
        f"CREATE FEATURES (sum(v) OVER ROLLING (90 DAYS) AS spent, LATEST(v) AS newest) FROM visits {BY_KEY}",
        "MATERIALIZE FEATURES (spent, newest) INTO served ONLINE AS OF '1970-02-01'",
        """SELECT count(*)
            FROM online_features(TABLE(SELECT value * 700 AS k FROM range(1000)), array('spent', 'newest'))
            WHERE spent = k AND newest = k""",
        [(1000,)],
    ),
}

MUST_FINISH = WRITES | QUERIES | FEATURES

# Work that needs its rows all at once. It may be refused, but not go unnoticed.
MAY_BE_REFUSED = {
    "window over all rows": (summary("(SELECT s, count(*) OVER () AS n FROM texts) WHERE n > 0"), ALL_TEXTS),
    "k_means": (summary("k_means(TABLE(texts), columns => array('id'))"), ALL_TEXTS),
    "long computed texts": (summary(f"({texts(17000, 20000)})", 20000), [(17000, total(17000))]),
    "long computed arrays": (
        "SELECT count(*), max(n) FROM (SELECT unnest(range(0, 4000 + value % 2)) AS n FROM range(8192))",
        [(8192 * 4000 + 4096, 4000)],
    ),
    "one large array beside its own items": (
        f"SELECT sum(cardinality(evens) + item) FROM (SELECT evens, unnest(evens) AS item FROM {EVENS})",
        [(100000**2 + 2 * total(100000),)],
    ),
    "recursion": (
        f"""WITH RECURSIVE r AS (SELECT s, 0 AS depth FROM texts UNION ALL SELECT s, depth + 1 FROM r WHERE depth < 1)
            {summary("r")}""",
        [(2 * TEXTS, 2 * total(TEXTS))],
    ),
}


@pytest.mark.parametrize("name", MUST_FINISH)
def test_it_finishes_within_the_bound(folder, name):
    *statements, expected = MUST_FINISH[name]
    assert bounded(folder, *statements).rows() == expected


@pytest.mark.parametrize("name", MAY_BE_REFUSED)
def test_it_finishes_or_is_refused_within_the_bound(folder, name):
    *statements, expected = MAY_BE_REFUSED[name]
    finished = bounded(folder, *statements)
    if finished.status == 0:
        assert finished.rows() == expected
    else:
        assert (finished.status, bool(re.search("memory|the limit", finished.messages))) == (1, True), finished.messages


def test_a_delete_of_more_rows_than_fit_in_the_limit(folder):
    prepare(folder, "CREATE TABLE deleted AS SELECT value AS id FROM range(500000)")
    finished = bounded(folder, "DELETE FROM deleted WHERE id >= 10", "SELECT count(*), sum(id) FROM deleted", limit=16)
    assert finished.rows() == [(10, total(10))]


def test_a_merge_in_several_passes_finds_a_row_that_is_matched_twice(folder):
    prepare(folder, "CREATE TABLE passed AS SELECT value AS id, 0 AS v FROM range(500000)")
    merge = "MERGE INTO passed USING ({}) s ON passed.id = s.value WHEN MATCHED THEN UPDATE SET v = s.value"
    twice = bounded(folder, merge.format("FROM range(500000) UNION ALL SELECT 123456"), limit=32)
    assert (twice.status, "several rows of its source" in twice.messages) == (1, True), twice.messages
    once = bounded(folder, merge.format("FROM range(400000)"), "SELECT count(*), sum(v) FROM passed", limit=32)
    assert once.rows() == [(500000, total(400000))]


def test_a_check_in_several_rounds_finds_each_difference(folder):
    prepare(
        folder,
        events("checked", "value", 300_000),
        f"CREATE FEATURE checked_v AS LATEST(v) FROM checked {BY_KEY}",
        "MATERIALIZE FEATURES (checked_v) INTO checked_set ONLINE AS OF '1970-02-01'",
        "UPDATE checked SET v = -1 WHERE k % 10000 = 7",
    )
    assert len(bounded(folder, "CHECK MATERIALIZATION checked_set").rows()) == 30


def test_the_point_in_time_join_splits_a_bucket_that_is_past_the_limit(folder):
    # Each of the 128 buckets gets 2.4 MB of labels, and evaluating takes twice that.
    feature = f"CREATE FEATURE own_id AS LATEST(v) FROM ids {BY_KEY}"
    prepare(folder, events("ids", "value", TEXTS), feature)
    joined = "training_set(TABLE(SELECT id AS k, DATE '2024-01-01' AS ts, s FROM texts), array('own_id'))"
    assert bounded(folder, summary(f"{joined} WHERE own_id = k"), limit=4).rows() == ALL_TEXTS


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "markdown"])
def test_a_script_prints_a_large_result(folder, output_format):
    rows = 250_000
    query = f"SELECT value AS a, value AS b, value AS c, value AS d, value AS e FROM range({rows})"
    finished = bounded(folder, query, output_format=output_format)
    assert finished.status == 0, finished.messages
    assert sum(map(int, re.findall(r"\d+", finished.output))) == 5 * total(rows)
    if output_format == "table":
        assert len({len(line) for line in finished.output.splitlines()}) == 1, "the columns are not aligned"


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN", "RIGHT JOIN"])
@pytest.mark.parametrize("partitions", [1, 4])
def test_a_join_without_keys_is_right_or_refused_at_the_limit(folder, join, partitions):
    bounds = "(SELECT unnest([-1]) AS x UNION ALL SELECT unnest([1000000]))"
    query = summary(f"texts {join} {bounds} ON id > x WHERE id IS NOT NULL OR x < 0")
    finished = bounded(folder, f"SET datafusion.execution.target_partitions = {partitions}", query)
    assert "memory limit" in finished.messages or finished.rows() == ALL_TEXTS


@pytest.mark.parametrize("window", ["", "ORDER BY value"])
def test_collecting_large_frames_is_refused_within_the_bound(folder, window):
    frames = f"SELECT array_agg(value) OVER ({window}) AS a FROM range(30000)"
    assert "memory limit" in bounded(folder, f"SELECT sum(cardinality(a)) FROM ({frames})").messages


def test_text_inside_arrays_does_not_multiply_from_window_to_window(folder):
    arrays = ["CAST(NULL AS ARRAY<STRUCT<s STRING>>)", "[{s: 'more than twelve bytes'}]"]
    rows = ", ".join(f"({i}, {arrays[i % 2]})" for i in range(12))
    following = "nth_value(x.id, 1) OVER (ORDER BY y.id, x.id ROWS BETWEEN 1 FOLLOWING AND 1 FOLLOWING)"
    windows = f"SELECT count(*) OVER (ORDER BY y.a) AS peers, {following} AS next FROM t AS x, t AS y"
    query = f"WITH t(id, a) AS (VALUES {rows}) SELECT min(peers), count(next) FROM ({windows})"
    assert bounded(folder, "SET datafusion.execution.batch_size = 1", query).rows() == [(72, 143)]


def upload(content_type, rows):
    """The parts of a body with `rows` rows of about 1 kB."""
    part = pa.table({"id": range(1000), "s": ["x" * LETTERS] * 1000})
    count = rows // part.num_rows
    if content_type == "text/csv":
        return [b"id,s\n", *["".join(f"{row['id']},{row['s']}\n" for row in part.to_pylist()).encode()] * count]
    if content_type == "application/x-ndjson":
        return ["".join(json.dumps(row) + "\n" for row in part.to_pylist()).encode()] * count
    if content_type == "application/vnd.apache.arrow.stream":
        return [part.schema.serialize().to_pybytes(), *[part.to_batches()[0].serialize().to_pybytes()] * count]
    file = io.BytesIO()
    pq.write_table(
        pa.concat_tables([part] * count), file, use_dictionary=False, compression="none", row_group_size=1000
    )
    return [file.getvalue()]


@pytest.mark.parametrize(
    "content_type",
    ["application/x-ndjson", "text/csv", "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"],
)
def test_a_large_append_is_taken_whole_or_refused_within_the_bound(tmp_path, content_type):
    prepare(tmp_path, "CREATE TABLE t (id BIGINT, s STRING)")
    with Server(tmp_path, *LIMITED) as server:
        # The body declares no length, so the server learns its size only by reading it.
        status, body = answer(server.send("/tables/t/rows", upload(content_type, TEXTS), content_type))
        assert server.measure() < LIMIT_MEGABYTES + SLACK_MEGABYTES
        assert status in (200, 413), body
        assert server.rows("SELECT count(*) FROM t") == [(TEXTS if status == 200 else 0,)]


def test_a_large_answer_in_json_is_refused_within_the_bound(folder):
    with Server(folder, *LIMITED) as server:
        connections = [server.start("SELECT * FROM texts") for _ in range(3)]
        assert [answer(connection)[0] for connection in connections] == [413] * 3
        assert server.measure() < LIMIT_MEGABYTES + SLACK_MEGABYTES
