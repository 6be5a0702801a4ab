"""Runs a case on every engine, and judges the answers."""

import re
from dataclasses import dataclass
from enum import Enum

from .case import Case, Settings
from .engines import DuckDB, Failed, Tarn
from .results import Rows, agree
from .tree.tables import DUCKDB

UNOPTIMIZED = Settings(threads=1, statements=("SET tarn.optimize = false",))
MOST_ROWS = 2000

# What no message may show: a panic, a request to report a bug, a plan, or a Rust value's debug form.
INTERNALS = re.compile(
    r"panicked|[Ii]nternal error|bug report|file an issue|TableScan:|Projection:|\w+Exec\b|\b[A-Z]\w+ \{ \w+: "
)


class Verdict(Enum):
    AGREED = "agreed"
    NO_REFERENCE = "not answered by DuckDB"
    DUCKDB_WRONG = "answered wrongly by DuckDB's optimizer"


@dataclass(frozen=True)
class Disagreement:
    case: Case
    settings: Settings
    """Those of the session that went wrong."""
    symptom: str
    """What went wrong, without the details that shrinking changes."""
    got: Rows | str
    expected: Rows | str

    def report(self) -> str:
        notes = [("got", self.got), ("expected", self.expected), ("DuckDB ran", self.case.statement.sql(DUCKDB))]
        comments = "".join(f"-- {label}: {' '.join(str(note).splitlines())[:1500]}\n" for label, note in notes)
        return f"-- {self.symptom}\n{self.case.script(self.settings)}{comments}"


def symptom_of(message: str) -> str:
    """The start of an error, without its names, numbers and quotations."""
    lines = message.splitlines() or [""]
    if lines[0].startswith("panicked"):
        return lines[0]
    if lines[0].startswith("error: Plan: "):
        return "error: a plan"
    words = re.sub(r"""`.*?`|".*?"|'.*?'|\S*[\d(.]\S*""", "", lines[0]).split()
    return " ".join(words[:9])


class Comparison:
    """The engines of one seed."""

    def __init__(self, binary: str, settings: Settings) -> None:
        self.duckdb = DuckDB()
        self.optimized = Tarn(binary, settings)
        self.unoptimized = Tarn(binary, UNOPTIMIZED)

    def check(self, case: Case) -> Verdict | Disagreement:
        try:
            expected = self.duckdb.run(case)
        except Failed as refusal:
            return self.check_message(case, str(refusal))
        if len(expected) > MOST_ROWS:
            return Verdict.NO_REFERENCE
        verdict = self.check_session(self.optimized, case, expected)
        return self.check_session(self.unoptimized, case, expected) if verdict is Verdict.AGREED else verdict

    def recheck(self, case: Case, settings: Settings) -> Verdict | Disagreement:
        """Checks only the session that has these settings."""
        session = self.unoptimized if settings == self.unoptimized.settings else self.optimized
        try:
            return self.check_session(session, case, self.duckdb.run(case))
        except Failed:
            return Verdict.NO_REFERENCE

    def check_session(self, session: Tarn, case: Case, expected: Rows) -> Verdict | Disagreement:
        prefix = "unoptimized: " if session is self.unoptimized else ""
        try:
            got = session.run(case)
        except Failed as error:
            return Disagreement(case, session.settings, prefix + symptom_of(str(error)), str(error), expected)
        if agree(got, expected, case.result_types(), case.is_sorted()):
            return Verdict.AGREED
        if self.agrees_with_unoptimized_duckdb(case, got):
            return Verdict.DUCKDB_WRONG
        return Disagreement(case, session.settings, prefix + "wrong rows", got, expected)

    def agrees_with_unoptimized_duckdb(self, case: Case, got: Rows) -> bool:
        try:
            return agree(got, self.duckdb.run(case, optimize=False), case.result_types(), case.is_sorted())
        except Failed:
            return False

    def check_message(self, case: Case, refusal: str) -> Verdict | Disagreement:
        """Tarn may refuse what DuckDB refuses, but in words that are meant for a user."""
        try:
            self.optimized.run(case)
        except Failed as error:
            message = str(error)
            if INTERNALS.search(message) or message.startswith("ended with"):
                return Disagreement(case, self.optimized.settings, symptom_of(message), message, refusal)
        return Verdict.NO_REFERENCE

    def close(self) -> None:
        self.duckdb.close()
        self.optimized.close()
        self.unoptimized.close()
