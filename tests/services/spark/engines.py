"""Spark and Tarn behind one interface. Each knows the table under test as `t`."""

import re
from collections import Counter
from datetime import datetime

import pytest
from tarn_shell import Failed, literal

TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)?")


def normal(value):
    """The engines spell a time differently. This gives `2024-01-01 00:00:00.000000`, in UTC, for both."""
    if isinstance(value, dict):
        return {key: normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normal(item) for item in value]
    if isinstance(value, str) and TIME.fullmatch(value):
        return datetime.fromisoformat(value).replace(tzinfo=None).isoformat(" ", "microseconds")
    return value


def frozen(value):
    if isinstance(value, dict):
        return tuple((key, frozen(item)) for key, item in value.items())
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def bag(rows):
    """Rows in no order. The names and the order of their fields still count."""
    return Counter(map(frozen, rows))


class Engine:
    def __init__(self, shell):
        self.shell = shell

    def __repr__(self):
        return type(self).__name__

    def __call__(self, *statements):
        """The last statement's rows, as tuples."""
        return [tuple(row.values()) for row in [self.rows(statement) for statement in statements][-1]]

    def rows(self, statement):
        """Its rows, as dictionaries."""
        try:
            answer = self.shell.answer(statement)
        except Failed as failure:
            failure.add_note(f"{self} failed on {statement}")
            raise
        return normal(answer) if isinstance(answer, list) else []

    def error(self, statement):
        """The message, without the lines where Tarn quotes the statement."""
        with pytest.raises(Failed) as failure:
            self(statement)
        return "\n".join(line for line in str(failure.value).splitlines() if not line.startswith("   | "))

    def history(self):
        """Each version and its operation, the earliest first."""
        return [(row["version"], row["operation"]) for row in reversed(self.rows("DESCRIBE HISTORY t"))]


class Spark(Engine):
    def attach(self, location):
        self("DROP TABLE IF EXISTS t", f"CREATE TABLE t USING DELTA LOCATION {self.text(location)}")

    def clear_cache(self):
        self.shell.request(kind="clear_cache")

    def text(self, value):
        return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"

    def map(self, keys, values):
        return f"map_from_arrays({keys}, {values})"


class Tarn(Engine):
    def attach(self, location):
        self(f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION {self.text(location)}")

    def clear_cache(self):
        self.shell.close()

    def text(self, value):
        return literal(value)

    def map(self, keys, values):
        return f"map({keys}, {values})"
