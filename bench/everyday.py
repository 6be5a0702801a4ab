"""Tarn against a peer on everyday jobs, as a Markdown table. Fails if an answer differs or a target is missed."""

import argparse
import sys

import harness
from everyday_jobs import JOBS
from everyday_jobs.contest import Data
from harness import measure, require

HEADER = "| Job | Work | Tarn | Peer | Peer's time | Ratio | Target |\n|---|---|---|---|---|---|---|"


def race(name: str, data: Data, runs: int) -> None:
    """Prints the job's row, unless the answers differ: the time of a wrong answer means nothing."""
    job = JOBS[name]
    with harness.throwaway_folder():
        contest = job.prepare(data)
        costs = measure({"tarn": contest.tarn, "peer": contest.peer}, runs)
        contest.check()

    ours = costs["tarn"].seconds
    theirs = costs["peer"].seconds
    ratio = theirs / ours
    cells = [f"`{name}`", contest.work, f"{ours:.2f} s", job.peer, f"{theirs:.2f} s", f"{ratio:.2f}", f"{job.target:g}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    require(ratio >= job.target, f"the ratio of {ratio:.3f} is below the target of {job.target:g}")


def main() -> None:
    harness.restart_without_openblas_settings()
    parser = argparse.ArgumentParser(description=__doc__, epilog="$TARN names the binary to measure.")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; default: all")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; the targets are set for 1")
    parser.add_argument("--runs", type=int, default=3, help="the median counts; default: %(default)s")
    options = parser.parse_args()
    unknown = [name for name in options.jobs if name not in JOBS]
    require(not unknown, f"there is no job called {', '.join(unknown)}; --help lists the jobs")
    require(options.scale > 0 and options.runs > 0, "--scale and --runs must be above 0")
    harness.require_binary()

    print(HEADER, flush=True)
    failures = []
    for name in options.jobs or JOBS:
        try:
            race(name, Data(options.scale, options.seed), options.runs)
        except SystemExit as failure:
            # `require` exits. The other jobs still run, and the complaints wait, so that the table stays in one piece.
            failures.append(f"{name}: {failure}")
    if failures:
        sys.exit("\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
