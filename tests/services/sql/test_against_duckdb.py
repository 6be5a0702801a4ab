"""Where the two dialects agree, so do the answers."""

import os
from collections import Counter
from random import Random

import duckdb
import pytest
from queries import Queries, tables


@pytest.mark.parametrize("kind", ["subqueries", "lateral", "joins_by_name", "set_operations", "lists", "filters"])
def test_random_queries(sql, kind):
    random, peer = Random(os.environ.get("SEED", "1") + kind), duckdb.connect()
    for statement in tables(random):
        sql(statement)
        peer.execute(statement)
    queries, wrong = Queries(random), []
    for _ in range(int(os.environ.get("QUERIES", "60"))):
        query = getattr(queries, kind)()
        answer = peer.sql(query)
        # A JSON row holds each name once.
        names = ", ".join(f"c{place}" for place in range(len(answer.columns)))
        if sql.bag(f"SELECT * FROM ({query}) AS q({names})") != Counter(answer.fetchall()):
            wrong.append(query)
    assert sorted(wrong, key=len) == []
