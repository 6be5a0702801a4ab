"""One Spark for the suite. Each test has a table and a Tarn warehouse of its own."""

import functools

import pytest

pytest.register_assert_rewrite("model", "shared_table")

from engines import Spark, Tarn  # noqa: E402
from shared_table import SharedTable  # noqa: E402
from spark_shell import SparkShell  # noqa: E402


@pytest.fixture(scope="session")
def spark_shell(tmp_path_factory):
    with SparkShell(tmp_path_factory.mktemp("spark")) as shell:
        yield shell


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    """Gives the folder that keeps a copy of the table which some statements build."""
    return functools.cache(lambda *_: tmp_path_factory.mktemp("template") / "t")


@pytest.fixture
def spark(spark_shell):
    spark = Spark(spark_shell)
    spark("DROP TABLE IF EXISTS t")
    spark.clear_cache()
    return spark


@pytest.fixture
def tarn(sql):
    return Tarn(sql)


@pytest.fixture
def table(spark, tarn, tmp_path, templates):
    return SharedTable(spark, tarn, tmp_path / "t", templates)
