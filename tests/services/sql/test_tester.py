"""The tester notices a planted difference, and shrinks it."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pytest
from differential.campaign import Campaign, shrunk
from differential.case import Case, Settings, cases
from differential.compare import INTERNALS, Comparison, Disagreement, Verdict
from differential.datatypes import APPROXIMATE, BIGINT, BOOLEAN, DECIMAL, DOUBLE, NUMBERS, TEXT, Type
from differential.results import agree, normalize_rows
from differential.tree.changes import Assignment, Update
from differential.tree.expressions import Call, Column, Expr, Literal, Template
from differential.tree.queries import Item, Join, Order, Row, Scan, Select, Statement
from differential.tree.tables import TARN, Storage, Table

SETTINGS = Settings(threads=2)
TABLE = Table(
    "a",
    (Column(BIGINT, "", "id"), Column(BIGINT, "", "k"), Column(TEXT, "", "s")),
    tuple(
        Row((Literal(BIGINT, str(id)), Literal(BIGINT, k), Literal(TEXT, "x")))
        for id, k in enumerate(["1", None, "-3", "2", "0", "4"])
    ),
    Storage.DELTA,
    files=2,
)
SCAN = Scan("a", "t", ("id",))
K = Column(BIGINT, "t", "k")
WRONG_IF_NEGATIVE = Call(BIGINT, Template("abs({0})", "({0})"), (K,))


@pytest.fixture
def comparison() -> Iterator[Comparison]:
    with closing(Comparison(os.environ["TARN"], SETTINGS)) as engines:
        yield engines


def case_of(statement: Statement) -> Case:
    return Case(SETTINGS, (TABLE,), statement)


def selecting(expr: Expr) -> Case:
    return case_of(Select((Item(expr, "c"),), SCAN))


def disagreement(comparison: Comparison, case: Case) -> Disagreement:
    outcome = comparison.check(case)
    assert isinstance(outcome, Disagreement)
    return outcome


def test_a_wrong_value_is_shrunk_to_its_expression_and_its_row(comparison: Comparison, tmp_path: Path) -> None:
    other_id = Column(BIGINT, "u", "id")
    join = Join("LEFT", SCAN, Scan("a", "u", ("id",)), Call(BOOLEAN, Template("({0} = {1})"), (K, other_id)))
    buried = Call(BIGINT, Template("coalesce({0}, {1})"), (WRONG_IF_NEGATIVE, other_id))
    where = Call(BOOLEAN, Template("({0} IS NOT NULL)"), (K,))
    query = Select((Item(Column(TEXT, "t", "s"), "b"), Item(buried, "c")), join, where, order=Order((), limit=9))

    failure = shrunk(disagreement(comparison, case_of(query)), comparison, seconds=120)

    assert failure.case.script(SETTINGS).splitlines()[1:] == [
        "CREATE VIEW a AS SELECT * FROM (VALUES (2, (-3))) AS v(id, k);",
        "SELECT abs(t.k) AS c FROM a AS t;",
    ]
    assert (repr(failure.got), repr(failure.expected)) == ("[(3,)]", "[(-3,)]")
    command = [os.environ["TARN"], "--temp", "--format", "csv"]
    assert subprocess.check_output(command, input=failure.report(), text=True, cwd=tmp_path) == "c\n3\n"


def test_a_wrong_change_is_noticed_and_leaves_no_trace(comparison: Comparison) -> None:
    update = Update(SCAN, (Assignment("k", WRONG_IF_NEGATIVE),), None, None, None)
    assert disagreement(comparison, case_of(update)).symptom == "wrong rows"
    assert comparison.check(selecting(K)) is Verdict.AGREED


def test_the_unoptimized_session_is_compared_too(comparison: Comparison) -> None:
    comparison.unoptimized.load(TABLE)
    comparison.unoptimized.execute("DELETE FROM a WHERE id = 0")
    assert disagreement(comparison, selecting(K)).symptom == "unoptimized: wrong rows"


def test_an_error_in_duckdb_is_no_verdict(comparison: Comparison) -> None:
    assert comparison.check(selecting(Call(BIGINT, Template("{0}", "nothing({0})"), (K,)))) is Verdict.NO_REFERENCE


def test_a_campaign_goes_on_after_errors_and_reports_like_ones_once() -> None:
    failing = [selecting(Call(BIGINT, Template(f"({{0}} + {n}) DIV 0", "{0}"), (K,))) for n in (1, 2)]
    campaign = Campaign(os.environ["TARN"], shrink_seconds=0)
    reports = list(campaign.run([selecting(K), *failing, selecting(K)]))
    assert [number for number, _ in reports] == [1]
    assert (campaign.verdicts[Verdict.AGREED], list(campaign.failures.values()), campaign.streak) == (2, [2], 1)


@pytest.mark.parametrize(
    ("type", "left", "right", "is_sorted", "expected"),
    [
        (BIGINT, [1, 2], [2, 1], False, True),
        (BIGINT, [1, 2], [2, 1], True, False),
        (BIGINT, [1, 1, 2], [1, 2, 2], False, False),
        (BIGINT, [0], [None], False, False),
        (BIGINT, [2**53], [2**53 + 1], False, False),
        (DECIMAL, [Decimal("10.50")], [Decimal("10.5")], False, True),
        (DOUBLE, ["NaN", -0.0], [float("nan"), 0.0], True, True),
        (DOUBLE, [0.3], [0.1 + 0.2], False, False),
        (APPROXIMATE, [0.3], [0.1 + 0.2], False, True),
        (APPROXIMATE, [0.3333], [1 / 3], False, False),
        (TEXT, [""], [None], False, False),
        (NUMBERS, [[]], [None], False, False),
        (NUMBERS, [[1, 2]], [[2, 1]], False, False),
    ],
)
def test_which_results_agree(type: Type, left: list, right: list, is_sorted: bool, expected: bool) -> None:
    one, other = (normalize_rows([[value] for value in column], [type]) for column in (left, right))
    assert agree(one, other, [type], is_sorted) is expected


@pytest.mark.parametrize(
    "message",
    [
        "thread 'main' panicked at a.rs:1",
        'expected Field { name: "x" }',
        'Plan: ["SortExec: expr=',
        "Internal error: x",
    ],
)
def test_internals_in_a_message_are_noticed(message: str) -> None:
    assert INTERNALS.search(message)


def test_a_seed_always_gives_the_same_statements() -> None:
    first, second = ([case.statement.sql(TARN) for case in islice(cases(7), 200)] for _ in range(2))
    assert first == second
    assert len(set(first)) > 190
