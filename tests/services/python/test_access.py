"""Writing Python takes a grant of its own; calling it does not."""

from conftest import evaluating, function

CREATE = function(evaluating("yield (row.n + 1,)"))
CALL = "SELECT * FROM f(TABLE(SELECT 1 AS n))"
ADA = ("--user", "ada")


def test_creating_takes_usage_on_the_language(tarn):
    tarn.run("CREATE USER ada", "GRANT ALL PRIVILEGES ON SCHEMA main.default TO ada")
    for statement in (CREATE, CREATE.replace("FUNCTION", "TEMP FUNCTION")):
        assert "lacks USAGE on LANGUAGE PYTHON" in tarn.error(statement, options=ADA)

    tarn.run("GRANT USAGE ON LANGUAGE PYTHON TO ada")
    assert tarn.rows(CREATE, CALL, options=ADA) == [(2,)]

    tarn.run("REVOKE USAGE ON LANGUAGE PYTHON FROM ada")
    assert "lacks USAGE on LANGUAGE PYTHON" in tarn.error(CREATE, options=ADA)


def test_calling_takes_execute_alone(tarn):
    tarn.run(CREATE, "CREATE USER ada", "GRANT USE SCHEMA ON SCHEMA main.default TO ada")
    assert "EXECUTE" in tarn.error(CALL, options=ADA)
    tarn.run("GRANT EXECUTE ON FUNCTION f TO ada")
    assert tarn.rows(CALL, options=ADA) == [(2,)]
