"""A query that fails in Python says why."""

import venv

import pytest

from conftest import evaluating, function

CALL = "SELECT * FROM f(TABLE(SELECT 1 AS n))"


@pytest.mark.parametrize("method", ["eval", "terminate"])
def test_an_exception_runs_cleanup_and_shows_the_traceback(tarn, method):
    tarn.define(f"""
        def look_up():
            return dict()["absent"]

        class Base:
            def eval(self, row):
                pass

            def cleanup(self):
                print("tidied", "up")

        class Handler(Base):
            def {method}(self, *row):
                yield (look_up(),)
    """)
    message = tarn.error(CALL)
    for part in ("Traceback", f"in {method}", "line 3, in look_up", 'dict()["absent"]', "KeyError: 'absent'"):
        assert part in message
    assert message.count("tidied up") == 1
    assert "<string>" not in message


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("class Handler(:", "SyntaxError"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("class Other: pass", "no class Handler"),
        (evaluating("yield (row.typo,)"), "no column 'typo'; it has n"),
        (evaluating("sys.exit(0)"), "SystemExit"),
    ],
    ids=["syntax", "import", "class", "column", "exit"],
)
def test_faulty_code(tarn, code, cause):
    assert cause in tarn.error(function(code), CALL)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("os._exit(7)", "exit status: 7"),
        ("os._exit(0)", "exit status: 0"),
        ("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)", "SIGSEGV"),
    ],
    ids=["failure", "success", "segfault"],
)
def test_a_crash_fails_the_statement_and_changes_nothing(tarn, body, status):
    message = tarn.error(function(evaluating(body)), f"CREATE TABLE kept AS {CALL}")
    assert "ended unexpectedly" in message
    assert status in message
    tarn.error("SELECT * FROM kept")


@pytest.mark.parametrize("row", ["(1, 2)", "()", "1", "'a'", "{'z': 1}"])
def test_a_row_of_the_wrong_shape(tarn, row):
    message = tarn.error(function(evaluating(f"yield {row}")), CALL)
    assert f"the row {row}" in message
    assert "(y,)" in message


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("INT", "'1'"),
        ("INT", "1.5"),
        ("INT", "2**31"),
        ("FLOAT", "1e300"),
        ("STRING", "1"),
        ("DECIMAL(4, 2)", "decimal.Decimal('123.45')"),
        ("TIMESTAMP", "1700000000"),
        ("ARRAY<STRING>", "'abc'"),
        ("STRUCT<a INT>", "{'a': 0.5}"),
    ],
)
def test_a_value_that_its_column_cannot_hold(tarn, kind, value):
    assert "`answer`" in tarn.error(function(evaluating(f"yield ({value},)"), f"answer {kind}"), CALL)


def test_python_is_missing(tarn):
    tarn.define(evaluating("pass"))
    tarn.environment["TARN_PYTHON"] = str(tarn.folder / "no-python")
    message = tarn.error(CALL)
    assert "no-python cannot be started" in message
    assert "TARN_PYTHON" in message


def test_pyarrow_is_missing(tarn):
    tarn.define(evaluating("pass"))
    venv.create(tarn.folder / "bare", symlinks=True)
    python = tarn.environment["TARN_PYTHON"] = str(tarn.folder / "bare/bin/python")
    tarn.environment.pop("PYTHONPATH", None)
    assert f"{python} -m pip install pyarrow" in tarn.error(CALL)


def test_stop_iteration_is_an_error_and_not_the_end_of_the_rows(tarn):
    assert "StopIteration" in tarn.error(function(evaluating("return [next(iter(()))]")), CALL)
