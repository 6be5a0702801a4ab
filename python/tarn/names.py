"""Names and texts on their way into SQL, and out of what Tarn shows."""

import re
from collections.abc import Iterable

_PART = re.compile(r"`((?:[^`]|``)+)`|([^.`]+)")

SHOWN_NAME = r"(?:`(?:[^`]|``)+`|\w+)(?:\.(?:`(?:[^`]|``)+`|\w+))*"
"""Matches a dotted name as Tarn's own reports write it."""


def quote_text(text: str) -> str:
    """A string literal, for statements that store their SQL and so take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(*parts: str) -> str:
    """The name with these parts, each of which stands for itself, dots and backticks included."""
    for part in parts:
        if not isinstance(part, str) or not part:
            raise ValueError(f"{part!r} is not a name")
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def quote_name(name: str) -> str:
    """A dotted name, such as `main.sales.order lines`. A part with a dot or a backtick in it comes in backticks."""
    return quote_identifier(*split_name(name))


def split_name(name: str) -> list[str]:
    """The parts of a dotted name, without their backticks."""
    found = list(_PART.finditer(name))
    if not found or ".".join(part[0] for part in found) != name:
        raise ValueError(f"{name!r} is not a name; put a part that has a dot or a backtick in backticks")
    return [part[2] or part[1].replace("``", "`") for part in found]


def join_name(parts: Iterable[str]) -> str:
    """The shortest text that `split_name` takes back to `parts`."""
    return ".".join(quote_identifier(part) if {".", "`"} & set(part) else part for part in parts)


def shown_names(text: str | None) -> tuple[str, ...]:
    """The names in a report's comma-separated list."""
    return tuple(join_name(split_name(name)) for name in re.findall(SHOWN_NAME, text or ""))
