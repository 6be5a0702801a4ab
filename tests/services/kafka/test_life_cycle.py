"""A stream's table as it ages, and its end."""

import json
from pathlib import Path

from clients import TOTALS, eventually, has_exactly
from deltalake import DeltaTable


def test_small_files_are_merged_and_other_readers_see_each_message_once(topic, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    location = server.location()
    topic.send([b"a misfit"], partition=0)

    def commits(operation):
        return sum(commit["operation"] == operation for commit in DeltaTable(location).history())

    with topic.flowing() as numbers:
        eventually(lambda: commits("STREAMING UPDATE") >= 10)
        eventually(lambda: commits("OPTIMIZE") > 0)
    has_exactly(server, numbers)

    table = DeltaTable(location)
    assert len(table.file_uris()) <= commits("STREAMING UPDATE") - 15
    rows = table.to_pyarrow_table(engine="datafusion").to_pylist()
    assert sorted(row["value"]["id"] for row in rows if row["reason"] is None) == numbers
    assert [row["raw_value"] for row in rows if row["reason"] is not None] == [b"a misfit"]
    for partition in range(3):
        offsets = sorted(row["kafka_offset"] for row in rows if row["kafka_partition"] == partition)
        assert offsets == list(range(table.transaction_version(f"tarn.offset.{partition}")))


def test_dropping_a_stream_while_it_runs(topic, tarn, serve):
    server = serve()
    server.rows(topic.stream(), *TOTALS)
    folder = Path(server.location())
    with topic.flowing() as numbers:
        eventually(lambda: server.status("messages") > (0,))
        refusal = json.loads(server.request("/sql", {"sql": "DROP STREAM events"}, status=400))
        assert "total" in refusal["message"]

        tarn.run("DROP STREAM events CASCADE")
        assert server.rows("SHOW STREAMS") == server.rows("SHOW TABLES") == server.rows("SHOW MATERIALIZATIONS") == []
        assert server.gauges() == {}
        # One of the same name has nothing to do with it, and starts from the beginning.
        server.rows(topic.stream(), *TOTALS)
    has_exactly(server, numbers)
    server.stop()
    assert not folder.exists()
