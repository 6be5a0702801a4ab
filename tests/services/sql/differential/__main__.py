"""Compares Tarn with DuckDB on random statements, and prints each new kind of failure as a script."""

import argparse
import os
import sys
from contextlib import suppress

from .campaign import Campaign


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/services/sql/fuzz", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=10, help="how many seeds, each with its own tables and settings")
    parser.add_argument("--statements", type=int, default=200, help="how many statements for each seed")
    parser.add_argument("--shrink-seconds", type=float, default=30, help="the most time to spend on one failure")
    options = parser.parse_args()
    if "TARN" not in os.environ:
        parser.error("set TARN to the binary to test")

    campaign = Campaign(os.environ["TARN"], options.shrink_seconds)
    with suppress(KeyboardInterrupt):
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            for report in campaign.run_seed(seed, options.statements):
                print(report, flush=True)
            print(f"after seed {seed}: {campaign.counts()}", file=sys.stderr)
    for group, count in campaign.failures.most_common():
        print(f"-- {count:5} of: {group}")
    print(f"-- {campaign.counts()}")
    return 1 if campaign.failures else 0


if __name__ == "__main__":
    sys.exit(main())
