"""Rows that a request brings: appends, and uploads into sessions."""

import io
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from served import ARROW, arrow_stream

SETUP = ("CREATE TABLE strict (n INT NOT NULL, s STRING, ts TIMESTAMP)", "CREATE VIEW seen AS SELECT * FROM strict")
TWO = pa.table({"s": ["é", None], "n": [1, 2]})
PARQUET = "application/vnd.apache.parquet"


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


FORMS = {
    "application/x-ndjson": '{"s": "é", "n": 1}\r\n\n{"n": 2}'.encode(),
    "text/csv; charset=utf-8": "s,n\né,1\n,2\n".encode(),
    ARROW: arrow_stream(TWO),
    PARQUET: parquet(TWO),
}


def append(client, table, body, kind="application/x-ndjson"):
    return client.call("POST", f"/tables/{table}/rows", body, {"Content-Type": kind})


def upload(client, session, name, body, kind=ARROW):
    return client.call("PUT", f"/sessions/{session}/tables/{name}", body, {"Content-Type": kind})


@pytest.mark.parametrize("kind", FORMS)
def test_an_append_is_committed_when_it_answers(server, kind):
    server.rows("CREATE OR REPLACE TABLE t (n INT, s STRING, note STRING DEFAULT 'none')")
    assert append(server, "main.default.t", FORMS[kind], kind).ok() == {"rows": 2}
    files = DeltaTable(server.rows("DESCRIBE DETAIL t")[0]["location"]).file_uris()
    rows = pq.read_table(files).sort_by("n")
    assert rows.to_pydict() == {"n": [1, 2], "s": ["é", None], "note": ["none", "none"]}


def test_null_is_not_the_default(server):
    server.rows("CREATE TABLE defaults (n INT, note STRING DEFAULT 'none')")
    assert append(server, "defaults", '{"n": 1}\n{"N": 2, "note": null}').ok() == {"rows": 2}
    assert append(server, "defaults", "").ok() == {"rows": 0}
    assert server.values("SELECT * FROM defaults ORDER BY n") == [(1, "none"), (2, None)]


def test_appends_at_one_time_all_land(server):
    server.rows("CREATE TABLE busy (n INT)")
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda n: append(server, "busy", {"n": n}).ok(), range(12))) == [{"rows": 1}] * 12
    assert server.values("SELECT n FROM busy ORDER BY n") == [(n,) for n in range(12)]


BAD_ROWS = {
    "cut off": (b'{"n": 1}\n{"n": ', "", ["line 2", "JSON"]),
    "no object": (b"[1]", "", ["line 1", "object"]),
    "unknown column": (b'{"n": 1}\n{"n": 2, "z": 3}', "", ["line 2", "`z`"]),
    "text for a number": (b'{"n": "1"}', "", ["`n`", "INT"]),
    "too large": (b'{"n": 3000000000}', "", ["`n`", "INT"]),
    "fraction": (b'{"n": 1.5}', "", ["`n`", "1.5"]),
    "number for a time": (b'{"n": 1, "ts": 1700000000}', "", ["`ts`"]),
    "NULL": (b'{"n": 1}\n{"s": "a"}', "", ["`n`", "NULL"]),
    "not UTF-8": (b'{"s": "\xff"}', "", ["UTF-8"]),
    "not Arrow": (b"hello", ARROW, ["Arrow"]),
    "half an Arrow stream": (arrow_stream(TWO)[:-20], ARROW, ["Arrow"]),
    "compressed Arrow": (arrow_stream(TWO, compression="zstd"), ARROW, ["compression"]),
    "too large in Arrow": (arrow_stream(pa.table({"n": [1, 2**40]})), ARROW, [str(2**40)]),
    "unknown column in Arrow": (arrow_stream(pa.table({"n": [1], "z": [1]})), ARROW, ["`z`"]),
    "not Parquet": (b"hello, this is no Parquet", PARQUET, ["arquet"]),
    "text in CSV": (b"n\n1\nmany\n", "text/csv", ["`n`"]),
}


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows_append_nothing(server, case):
    body, kind, causes = BAD_ROWS[case]
    append(server, "strict", body, kind).refused(400, *causes)
    assert server.values("SELECT count(*) FROM strict") == [(0,)]


def test_an_append_needs_a_table_and_modify(server):
    append(server, "nowhere", {"n": 1}).refused(404, "nowhere")
    append(server, "seen", {"n": 1}).refused(400, "seen")
    append(server.user("reader", "SELECT ON TABLE strict"), "strict", {"n": 1}).refused(403, "MODIFY")
    server.rows("CREATE TABLE inbox (n INT)")
    assert append(server.user("writer", "MODIFY ON TABLE inbox"), "inbox", {"n": 1}).ok() == {"rows": 1}


@pytest.mark.parametrize("kind", FORMS)
def test_an_upload_is_a_table_of_its_session(server, kind):
    session = server.session()
    assert upload(server, session, "mine", FORMS[kind], kind).ok() == {"rows": 2}
    assert server.values("SELECT n, s FROM mine ORDER BY n", session=session) == [(1, "é"), (2, None)]
    server.sql("SELECT * FROM mine", session=server.session()).refused(400, "mine")


def test_an_upload_is_replaced_copied_and_dropped(server):
    session = server.session()
    upload(server, session, "mine", arrow_stream(TWO)).ok()
    upload(server, session, "mine", arrow_stream(pa.table({"x": [0.5]}))).ok()
    upload(server, session, "mine", b"hello").refused(400, "Arrow")
    server.sql("CREATE VIEW lasting AS SELECT * FROM mine", session=session).refused(400, "TEMP")
    server.rows("CREATE TABLE copied AS SELECT * FROM mine", "DROP TABLE mine", session=session)
    server.sql("SELECT * FROM mine", session=session).refused(400, "mine")
    assert server.values("SELECT * FROM copied") == [(0.5,)]


def test_only_a_session_keeps_temp_objects_and_use(server):
    session = server.session()
    steps = ("CREATE SCHEMA IF NOT EXISTS other", "USE other", "CREATE TEMP VIEW one AS SELECT 1")
    assert server.values(*steps, "SELECT * FROM one", session=session) == [(1,)]
    server.sql("SELECT * FROM strict", session=session).refused(400, "strict")
    assert server.values(*steps, "SELECT * FROM strict") == []
    server.sql("SELECT * FROM one").refused(400, "one")


def test_a_session_is_its_users_alone_until_it_is_closed(server):
    guest = server.user("guest")
    session = guest.session()
    assert upload(guest, session, "mine", arrow_stream(TWO)).ok() == {"rows": 2}
    server.sql("SELECT 1", session=session).refused(404, "session")
    upload(server, session, "mine", arrow_stream(TWO)).refused(404, "session")
    server.call("DELETE", f"/sessions/{session}").refused(404, "session")
    guest.call("DELETE", f"/sessions/{session}").ok()
    guest.sql("SELECT 1", session=session).refused(404, "session")


def test_one_session_too_many_ends_the_longest_idle(server):
    hoarder = server.user("hoarder")
    first, second, *_ = [hoarder.session() for _ in range(64)]
    hoarder.rows("SELECT 1", session=first)
    hoarder.session()
    hoarder.rows("SELECT 1", session=first)
    hoarder.sql("SELECT 1", session=second).refused(404, "session")
