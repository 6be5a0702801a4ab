"""Checks that ten times the size of a statement or a catalog costs at most fifteen times the CPU."""

import argparse
import math
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from harness import BINARY, require, sql_array

GROWTH = 10
MAX_RATIO = 15
# The larger run is ended at this ratio, since an exponential one would never finish.
GIVE_UP_RATIO = 100
# The most CPU time that any other run gets, in seconds.
PATIENCE = 600

EVENTS = """CREATE TABLE e AS SELECT value % 10 AS k, TIMESTAMP '2024-01-01' + value * INTERVAL '1 hour' AS ts,
    value * 1.0 AS v FROM range(100)"""
SOURCE = "FROM e ENTITY (k) TIMESERIES ts"
AS_OF = "AS OF '2024-01-03'"


@dataclass(frozen=True)
class Script:
    setup: list[str]
    """Runs first, in a process whose time does not count."""
    measured: str


Shape = Callable[[int], Script]
SHAPES: dict[str, tuple[Shape, int]] = {}


def shape(size: int) -> Callable[[Shape], Shape]:
    """Registers a shape, with the smaller of its two sizes."""

    def register(script: Shape) -> Shape:
        SHAPES[script.__name__.replace("_", "-")] = (script, size)
        return script

    return register


def each(template: str, numbers: Iterable[int], separator: str = ", ") -> str:
    """`template` for each number, which it has as `{i}`. `{before}` is one less."""
    return separator.join(template.format(i=i, before=i - 1) for i in numbers)


def training_set(features: Iterable[str]) -> str:
    return f"SELECT * FROM training_set(TABLE(SELECT k, ts FROM e), {sql_array(features)})"


def derived(levels: str, size: int) -> Script:
    """Features in `size` levels over `a0` and `b0`, created by one statement and then read."""
    base = f"CREATE FEATURES (sum(v) OVER ROLLING (1 DAY) AS a0, max(v) OVER ROLLING (1 DAY) AS b0) {SOURCE}"
    return Script([EVENTS, base], f"CREATE FEATURES ({each(levels, range(1, size + 1))}); {training_set([f'a{size}'])}")


@shape(30)
def feature_chain(size: int) -> Script:
    return derived("a{before} + 1 AS a{i}", size)


@shape(5)
def feature_diamond(size: int) -> Script:
    return derived("a{before} + b{before} AS a{i}, a{before} - b{before} AS b{i}", size)


def windows(window: str, size: int) -> str:
    return f"CREATE FEATURES ({each(f'sum(v) OVER {window} AS f{{i}}', range(1, size + 1))}) {SOURCE}"


@shape(100)
def create_features(size: int) -> Script:
    return Script([EVENTS], windows("ROLLING ({i} HOURS)", size))


@shape(100)
def wide_training_set(size: int) -> Script:
    return Script([EVENTS, windows("ROLLING ({i} HOURS)", size)], training_set(["default.*"]))


@shape(100)
def online_windows(size: int) -> Script:
    setup = [EVENTS, windows("ROLLING ({i} HOURS)", size)]
    return Script(setup, f"MATERIALIZE FEATURES (default.*) INTO m ONLINE {AS_OF}")


@shape(100)
def refreshed_windows(size: int) -> Script:
    first = online_windows(size)
    return Script([*first.setup, first.measured], "REFRESH MATERIALIZATION m AS OF '2024-01-03 00:30:00'")


@shape(100)
def online_look_up(size: int) -> Script:
    first = online_windows(size)
    look_up = "SELECT * FROM online_features(TABLE(SELECT 1 AS k), array('default.*'))"
    return Script([*first.setup, first.measured], look_up)


@shape(20)
def filtered_features(size: int) -> Script:
    feature = "CREATE FEATURE f{i} AS sum(v) OVER TUMBLING (1 DAY) FROM e WHERE v > {i} ENTITY (k) TIMESERIES ts"
    setup = [EVENTS, each(feature, range(size), ";")]
    return Script(setup, f"MATERIALIZE FEATURES (default.*) INTO m OFFLINE {AS_OF}")


@shape(40)
def offline_windows(size: int) -> Script:
    setup = [EVENTS, windows("SLIDING ({i} DAYS EVERY 12 HOURS)", size)]
    return Script(setup, f"MATERIALIZE FEATURES (default.*) INTO m OFFLINE {AS_OF}")


@shape(10)
def offline_grids(size: int) -> Script:
    setup = [EVENTS, windows("TUMBLING ({i} MINUTES)", size)]
    return Script(setup, f"MATERIALIZE FEATURES (default.*) INTO m OFFLINE {AS_OF}")


@shape(15)
def view_chain(size: int) -> Script:
    views = each("CREATE VIEW v{i} AS SELECT k, v + 1 AS v FROM v{before}", range(1, size + 1), ";")
    return Script([EVENTS, "CREATE VIEW v0 AS SELECT k, v FROM e", views], f"SELECT sum(v) FROM v{size}")


@shape(15)
def cte_chain(size: int) -> Script:
    ctes = each("v{i} AS (SELECT k, v + 1 AS v FROM v{before})", range(1, size + 1))
    return Script([EVENTS], f"WITH v0 AS (SELECT k, v FROM e), {ctes} SELECT sum(v) FROM v{size}")


@shape(10)
def create_view_chain(size: int) -> Script:
    chain = view_chain(size)
    return Script(chain.setup, f"CREATE VIEW last AS SELECT k, v + 1 AS v FROM v{size}")


@shape(10)
def reused_column_chain(size: int) -> Script:
    ctes = each("v{i} AS (SELECT CASE WHEN v > 0 THEN v + 1 ELSE v END AS v FROM v{before})", range(1, size + 1))
    return Script([EVENTS], f"WITH v0 AS (SELECT v FROM e), {ctes} SELECT sum(v) FROM v{size} WHERE v > 3")


@shape(3)
def cte_diamond(size: int) -> Script:
    both = "SELECT v FROM v{before} UNION ALL SELECT v + 1 FROM v{before}"
    ctes = each(f"v{{i}} AS (SELECT max(v) AS v FROM ({both}))", range(1, size + 1))
    return Script([EVENTS], f"WITH v0 AS (SELECT v FROM e), {ctes} SELECT v FROM v{size}")


def wide_table(name: str, size: int) -> str:
    return f"CREATE TABLE {name} AS SELECT {each('value + {i} AS c{i}', range(size))} FROM range(10)"


@shape(100)
def wide_create(size: int) -> Script:
    return Script([], wide_table("t", size))


@shape(100)
def wide_select(size: int) -> Script:
    return Script([wide_table("t", size)], "SELECT * FROM t WHERE c0 > 3")


@shape(100)
def wide_insert(size: int) -> Script:
    return Script([wide_table("t", size)], "INSERT INTO t SELECT * FROM t")


@shape(100)
def wide_update(size: int) -> Script:
    return Script([wide_table("t", size)], "UPDATE t SET c1 = 0 WHERE c0 = 3")


@shape(100)
def wide_merge(size: int) -> Script:
    merge = "MERGE INTO t USING s ON t.c0 = s.c0 + 5 WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    return Script([wide_table("t", size), wide_table("s", size)], merge)


@shape(50)
def long_union(size: int) -> Script:
    return Script([EVENTS], each("SELECT v + {i} AS v FROM e WHERE k = 1", range(size), " UNION ALL "))


@shape(200)
def long_case(size: int) -> Script:
    return Script([EVENTS], f"SELECT CASE {each('WHEN v < {i} THEN {i}', range(size), ' ')} END AS c FROM e")


@shape(100)
def long_or(size: int) -> Script:
    return Script([EVENTS], f"SELECT * FROM e WHERE {each('(k = {i} AND v > {i})', range(size), ' OR ')}")


@shape(1000)
def long_in_list(size: int) -> Script:
    return Script([EVENTS], f"SELECT * FROM e WHERE k IN ({each('{i}', range(size))})")


@shape(1000)
def long_values(size: int) -> Script:
    return Script([EVENTS], f"INSERT INTO e (k, v) VALUES {each('({i}, {i}.5)', range(size))}")


@shape(20)
def many_tables(size: int) -> Script:
    tables = each("CREATE TABLE t{i} (k INT, v DOUBLE)", range(size), ";")
    return Script([], f"{tables}; SHOW TABLES; SELECT count(*) FROM information_schema.columns")


def cpu_seconds(folder: str, sql: str, limit: float) -> float:
    """The CPU time of a process that runs `sql`, or infinity if it fails or is ended at `limit` seconds."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def set_limit() -> None:
        # With the soft limit at the hard one, the system kills the process and writes no core file.
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(limit), math.ceil(limit)))

    before = used()
    command = [str(BINARY), "--warehouse", "warehouse", "--format", "csv"]
    done = subprocess.run(command, input=sql, cwd=folder, capture_output=True, text=True, preexec_fn=set_limit)
    if done.returncode == -signal.SIGKILL:
        return math.inf
    if done.returncode != 0:
        print(f"Tarn failed on {sql:.200}\n{done.stderr:.2000}", file=sys.stderr)
        return math.inf
    return used() - before


def cost(script: Script, limit: float) -> float:
    """The CPU time of the measured statements, in a new warehouse."""
    with tempfile.TemporaryDirectory(prefix="tarn-bench-") as folder:
        setup = cpu_seconds(folder, ";\n".join(script.setup), PATIENCE)
        return cpu_seconds(folder, script.measured, limit) if math.isfinite(setup) else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="$TARN names the binary to measure.")
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)}; default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="the quickest run counts; default: %(default)s")
    options = parser.parse_args()
    require(BINARY.is_file(), f"{BINARY} does not exist; run `cargo build --release`, or set TARN")
    unknown = [name for name in options.shapes if name not in SHAPES]
    require(not unknown, f"there is no shape called {', '.join(unknown)}")

    too_steep = []
    for name in options.shapes or SHAPES:
        script, base = SHAPES[name]
        size = math.ceil(base * options.scale)
        small = min(cost(script(size), PATIENCE) for _ in range(options.runs))
        require(math.isfinite(small), f"{name} fails or takes more than {PATIENCE} s at the size {size}")
        large = min(cost(script(GROWTH * size), GIVE_UP_RATIO * small) for _ in range(options.runs))
        ratio = f"{large / small:.1f}" if math.isfinite(large) else f"> {GIVE_UP_RATIO}"
        print(f"{name:19} {size:6,}: {small:7.3f} s {GROWTH * size:7,}: {large:7.3f} s  ratio {ratio:>5}", flush=True)
        if large > MAX_RATIO * small:
            too_steep.append(name)
    require(not too_steep, f"the ratio is above {MAX_RATIO} for {', '.join(too_steep)}")


if __name__ == "__main__":
    main()
