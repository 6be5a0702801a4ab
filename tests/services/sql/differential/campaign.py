"""Compares the statements of many seeds, and collects the failures."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice

from .case import Case, cases
from .compare import Comparison, Disagreement, Verdict
from .shrink import shrink
from .tree.expressions import Aggregate, Call
from .tree.queries import Item, Scan


class Campaign:
    def __init__(self, binary: str, shrink_seconds: float) -> None:
        self.binary = binary
        self.shrink_seconds = shrink_seconds
        self.verdicts: Counter[Verdict] = Counter()
        self.failures: Counter[str] = Counter()
        """How many there were in each group of like failures."""
        self.streak = 0
        """How many statements have agreed since the last failure."""

    def run_seed(self, seed: int, statements: int) -> Iterator[str]:
        """Yields a report for each failure that is unlike the earlier ones."""
        for number, report in self.run(list(islice(cases(seed), statements))):
            yield f"-- Seed {seed}, statement {number + 1}\n{report}"

    def run(self, cases: list[Case]) -> Iterator[tuple[int, str]]:
        with closing(Comparison(self.binary, cases[0].settings)) as comparison:
            for number, case in enumerate(cases):
                outcome = comparison.check(case)
                if isinstance(outcome, Verdict):
                    self.verdicts[outcome] += 1
                    self.streak += outcome is Verdict.AGREED
                    continue
                self.streak = 0
                # An error's message says which group it is in. Wrong rows show that only once they are shrunk.
                if outcome.symptom not in self.failures:
                    outcome = shrunk(outcome, comparison, self.shrink_seconds)
                group = group_of(outcome)
                self.failures[group] += 1
                if self.failures[group] == 1:
                    yield number, outcome.report()

    def counts(self) -> str:
        verdicts = ", ".join(f"{self.verdicts[verdict]} {verdict.value}" for verdict in Verdict)
        return f"{verdicts}, {self.failures.total()} failed; the last {self.streak} agreed"


def shrunk(failure: Disagreement, comparison: Comparison, seconds: float) -> Disagreement:
    smallest = failure

    def still_fails(case: Case) -> bool:
        nonlocal smallest
        outcome = comparison.recheck(case, failure.settings)
        if isinstance(outcome, Disagreement) and outcome.symptom == failure.symptom:
            smallest = outcome
            return True
        return False

    shrink(failure.case, still_fails, seconds)
    return smallest


def group_of(failure: Disagreement) -> str:
    """Errors are alike if their messages are, and wrong answers if their statements have the same ingredients."""
    if isinstance(failure.got, str):
        return failure.symptom
    return f"{failure.symptom} from {', '.join(sorted(set(ingredients(failure.case))))}"


def ingredients(case: Case) -> Iterable[str]:
    for node in case.statement.walk():
        if isinstance(node, Call | Aggregate):
            yield node.template.tarn.format(*"____", distinct="", order="", tail="")
        elif not isinstance(node, Item | Scan):
            yield type(node).__name__
