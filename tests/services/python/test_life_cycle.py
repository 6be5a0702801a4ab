"""Which of a handler's methods Tarn calls, when, and with what."""

import pytest

from conftest import evaluating

SALES = "TABLE(SELECT * FROM VALUES ('a', 2), ('b', 5), ('a', 3), (NULL, 8), ('a', 1), (NULL, 9) AS t(shop, n))"
ONE_THREAD = ("--threads", "1")

DIARY = """
    class SkipRestOfInputTableException(Exception):
        pass

    class Handler:
        def __init__(self):
            self.calls = ["init"]

        def eval(self, row, last):
            self.calls.append(str(row.n))
            if row.n == last:
                yield ("skipping",)
                raise SkipRestOfInputTableException

        def terminate(self):
            self.calls.append("terminate")
            yield (" ".join(self.calls),)

        def cleanup(self):
            print("diary:", *self.calls, "cleanup")
"""


@pytest.fixture
def diary(tarn):
    tarn.define(DIARY, "calls STRING", "input TABLE, last INT DEFAULT NULL")
    return lambda arguments: sorted(calls for (calls,) in tarn.rows(f"SELECT * FROM f({arguments})"))


def test_each_partition_has_its_own_instance_and_sees_its_rows_in_order(diary):
    expected = ["init 3 2 1 terminate", "init 5 terminate", "init 9 8 terminate"]
    assert diary(f"{SALES} PARTITION BY shop ORDER BY n DESC") == expected


def test_without_a_partition_clause_there_is_one_partition(diary):
    assert diary(f"{SALES} ORDER BY n") == ["init 1 2 3 5 8 9 terminate"]


def test_an_empty_input_has_no_partitions(diary):
    assert diary("TABLE(SELECT 1 AS n WHERE false)") == []


def test_cleanup_comes_last_and_once_for_each_partition(tarn, diary):
    _, messages = tarn.run(f"SELECT * FROM f({SALES} PARTITION BY shop ORDER BY n)", options=ONE_THREAD)
    entries = sorted(line for line in messages.splitlines() if line.startswith("diary:"))
    assert entries == [f"diary: init {seen} terminate cleanup" for seen in ("1 2 3", "5", "8 9")]


def test_skipping_keeps_what_was_yielded_and_ends_only_its_partition(diary):
    expected = ["init 1 2 terminate", "init 5 terminate", "init 8 9 terminate", "skipping"]
    assert diary(f"{SALES} PARTITION BY shop ORDER BY n, last => 2") == expected


def test_skipping_drops_later_batches_too(diary):
    many = "TABLE(SELECT value AS n FROM range(50000)) ORDER BY n"
    assert diary(f"{many}, 1") == ["init 0 1 terminate", "skipping"]


def test_eval_may_return_none_or_a_list_of_rows(tarn):
    tarn.define(evaluating("return [(row.n,), [-row.n], {'y': 0}] if row.n == 5 else None"))
    assert tarn.rows(f"SELECT * FROM f({SALES}) ORDER BY y") == [(-5,), (0,), (5,)]


def test_a_row_answers_to_names_attributes_and_positions(tarn):
    forms = "row['n'], row.n, row[0], row.count, row.s.a, row.asDict(), row.asDict(recursive=True)"
    tarn.define(evaluating(f"yield from ((repr(value),) for value in ({forms}))"), "y STRING")
    found = tarn.rows("SELECT * FROM f(TABLE(SELECT 7 AS n, 2 AS count, named_struct('a', 1) AS s))")
    dicts = ["{'n': 7, 'count': 2, 's': Row(a=1)}", "{'n': 7, 'count': 2, 's': {'a': 1}}"]
    assert [text for (text,) in found] == ["7", "7", "7", "2", "1", *dicts]


def test_a_computed_key_is_hidden(tarn):
    tarn.define(evaluating("yield (' '.join(row.asDict()),)"), "y STRING")
    assert tarn.rows(f"SELECT DISTINCT y FROM f({SALES} PARTITION BY (n % 2) ORDER BY -n)") == [("shop n",)]


def test_arguments_reach_eval_in_the_order_of_the_parameters(tarn):
    code = """
        class Handler:
            def eval(self, before, row, after):
                yield (f"{before} {row.n} {after}",)
    """
    tarn.define(code, "y STRING", "before STRING, input TABLE, after ARRAY<INT>")
    call = "f(after => array(1, 2), input => TABLE(SELECT 5 AS n), before => 'x')"
    assert tarn.rows(f"SELECT * FROM {call}") == [("x 5 [1, 2]",)]


@pytest.mark.parametrize(
    ("parameters", "arguments", "seen"), [("a INT, b INT DEFAULT 4", "3", "(3, 4)"), ("", "", "()")]
)
def test_without_a_table_eval_is_called_once(tarn, parameters, arguments, seen):
    code = """
        class Handler:
            def eval(self, *arguments):
                yield (repr(arguments),)

            def terminate(self):
                yield ("end",)
    """
    tarn.define(code, "y STRING", parameters)
    assert tarn.rows(f"SELECT * FROM f({arguments})") == [(seen,), ("end",)]


def test_whatever_is_printed_goes_to_standard_error(tarn):
    tarn.define(evaluating("print('from print'); os.write(1, b'from the descriptor'); yield (1,)"))
    output, messages = tarn.run("SELECT * FROM f(TABLE(SELECT 1))")
    assert output.replace(" ", "") == '[{"y":1}]\n'
    assert "from print" in messages
    assert "from the descriptor" in messages
