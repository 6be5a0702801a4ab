"""What the benchmarks share: the command line, running Tarn, timing and failing."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

BINARY = Path(os.environ.get("TARN", Path(__file__).parent.parent / "target/release/tarn")).resolve()
LAUNCHER = Path(__file__).resolve().with_name("launch.py")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int = 0
    """Known only for Tarn."""

    def __str__(self) -> str:
        return f"{self.seconds:8.3f} s" + (f"  peak RSS {self.peak_bytes / 2**20:,.0f} MiB" if self.peak_bytes else "")


Job = Callable[[], Cost]
Benchmark = Callable[[argparse.Namespace], None]


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"error: {complaint}")


def tarn(sql: str, *options: str) -> Cost:
    """One whole process, from its start to its exit."""
    command = [sys.executable, "-I", "-S", str(LAUNCHER), str(BINARY), "--warehouse", "warehouse", *options, "-c", sql]
    done = subprocess.run(command, capture_output=True, text=True, env={"TARN_PYTHON": sys.executable, **os.environ})
    require(done.returncode == 0, f"Tarn failed on {sql:.200}\n{done.stderr}")
    seconds, peak = done.stdout.split()
    return Cost(float(seconds), int(peak))


def export(source: str, file: str, *options: str) -> Job:
    """Tarn writing all rows of `source` to a file."""
    return lambda: tarn(f"COPY (SELECT * FROM {source}) TO '{file}'", *options)


def in_process(work: Callable[[], object]) -> Job:
    """A peer, which pays neither for starting Python nor for its imports."""

    def job() -> Cost:
        start = time.perf_counter()
        work()
        return Cost(time.perf_counter() - start)

    return job


def measure(jobs: Mapping[str, Job], runs: int) -> dict[str, Cost]:
    """Each job's median time and highest peak. They take turns, so that a slow spell hits them all."""
    rounds = [[job() for job in jobs.values()] for _ in range(runs)]
    return {
        name: Cost(statistics.median(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))
        for name, costs in zip(jobs, zip(*rounds, strict=True), strict=True)
    }


def report(title: str, costs: Mapping[str, Cost], notes: Mapping[str, str] | None = None) -> None:
    print(title)
    names, figures = max(map(len, costs)), max(len(str(cost)) for cost in costs.values())
    for name, cost in costs.items():
        print(f"  {name:{names}} {cost!s:{figures}}  {(notes or {}).get(name, '')}".rstrip(), flush=True)


def sql_array(texts: Iterable[str]) -> str:
    return "array(" + ", ".join(f"'{text}'" for text in texts) + ")"


def restart_without_openblas_settings() -> None:
    if "OPENBLAS_CORETYPE" in os.environ or "OPENBLAS_L2_SIZE" in os.environ:
        # These can hold the peers to slow kernels, and OpenBLAS has read them by now.
        kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        os.execve(sys.executable, [sys.executable, *sys.argv], kept)


def require_binary() -> None:
    require(BINARY.is_file(), f"{BINARY} does not exist; run `cargo build --release`, or set TARN")


@contextlib.contextmanager
def throwaway_folder() -> Iterator[None]:
    """Works in an empty folder, and deletes it afterwards."""
    with tempfile.TemporaryDirectory(prefix="tarn-bench-") as folder, contextlib.chdir(folder):
        yield


def main(description: str, benchmarks: Mapping[Benchmark, Mapping[str, float]]) -> None:
    """Runs the benchmark that the command line names, in a throwaway folder. Each comes with its options' defaults."""
    restart_without_openblas_settings()
    parser = argparse.ArgumentParser(description=description, epilog="$TARN names the binary to measure.")
    commands = parser.add_subparsers(required=True)
    for benchmark, options in benchmarks.items():
        about = benchmark.__doc__
        command = commands.add_parser(benchmark.__name__.replace("_", "-"), help=about, description=about)
        command.set_defaults(benchmark=benchmark)
        for name, default in {"runs": 3, "seed": 1, **options}.items():
            if default is False:
                command.add_argument(f"--{name}", action="store_true")
            else:
                command.add_argument(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    arguments = parser.parse_args()
    require_binary()
    with throwaway_folder():
        arguments.benchmark(arguments)
