"""The wheel, as it is installed."""

import importlib.metadata
import subprocess
import sys
import sysconfig
from pathlib import Path

import tarn
from client_fixtures import PATIENCE
from tarn.server import find_binary

pytest_plugins = ["client_fixtures"]
ROOT = Path(__file__).resolve().parents[4]


def test_the_wheel_brings_the_package_its_types_and_the_program():
    package = Path(tarn.__file__).resolve().parent
    assert not package.is_relative_to(ROOT)
    assert (package / "py.typed").is_file()
    assert find_binary() == str(Path(sysconfig.get_path("scripts"), "tarn"))
    version = subprocess.run([find_binary(), "--version"], capture_output=True, text=True, check=True).stdout
    assert version.split() == ["tarn", importlib.metadata.version("tarn")]
    assert [need for need in importlib.metadata.requires("tarn") if "extra" not in need] == ["pyarrow>=16"]


def test_pyarrow_is_enough(home):
    script = """if True:
        import sys

        class Absent:
            def find_spec(self, name, *_):
                if name in ("numpy", "pandas", "polars", "mlflow"):
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, Absent())
        import tarn.feature_engineering
        connection = tarn.connect()
        connection.upload("t", {"a": [1]})
        result = connection.sql("SELECT a, arrow_cast(a, 'Timestamp(ns)') AS fine FROM t")
        result.display()
        result.to_polars()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE)
    assert "1  1970-01-01 00:00:00.000000001" in done.stdout, done.stderr
    assert done.stderr.endswith("ImportError: this needs polars: pip install polars\n")


def test_the_example(home):
    command = [sys.executable, ROOT / "examples/late_flights.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr
    (scores,) = [line for line in done.stdout.splitlines() if line.startswith("right about")]
    model, guess = (float(word[:-1]) for word in scores.split() if word.endswith("%"))
    assert model > guess + 5
    assert [line.rpartition("-> ")[2] for line in done.stdout.splitlines()[-2:]] == ["on time", "late"]


def test_the_manual(home):
    """Its blocks, in order, as one script."""
    blocks = [block.partition("\n```")[0] for block in (ROOT / "docs/python.md").read_text().split("```python\n")[1:]]
    (home / "examples").symlink_to(ROOT / "examples")
    script = "\n".join([*blocks, "print('predictions:', len(predictions))"])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("predictions: 1\n")
