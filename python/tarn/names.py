"""Quoting names and strings for SQL, and splitting dotted names."""

import re
from collections.abc import Iterable

_PART = re.compile(r"`((?:[^`]|``)+)`|([^.`]+)")
_TYPE_TOKEN = re.compile(r"`(?:[^`]|``)+`|\w+|[<>(),:]|\s+")


def quote_text(text: str) -> str:
    """A string literal, for statements that store their SQL and so take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(*parts: str) -> str:
    """Quotes each part literally, including any dots and backticks in it, and joins the parts with dots."""
    for part in parts:
        if not isinstance(part, str) or not part:
            raise ValueError(f"{part!r} is not a name")
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def quote_name(name: str) -> str:
    """A dotted name, such as `main.sales.order lines`. A part with a dot or a backtick in it comes in backticks."""
    return quote_identifier(*split_name(name))


def checked_type(text: str) -> str:
    """A SQL type, such as `DECIMAL(8, 2)`. A type cannot be quoted, so text that could inject SQL is refused."""
    tokens = _TYPE_TOKEN.findall(text)
    is_type = bool(text.strip()) and "".join(tokens) == text
    depth = 0
    for token in tokens:
        if token in ("<", "("):
            depth += 1
        elif token in (">", ")"):
            depth -= 1
        # An unmatched closing bracket or a top-level comma would end the type and start other SQL.
        if depth < 0 or (depth == 0 and token == ","):
            is_type = False
    if not is_type or depth != 0:
        raise ValueError(f"{text!r} is not a type; write one such as BIGINT, DECIMAL(8, 2) or ARRAY<STRING>")
    return text


def split_name(name: str) -> list[str]:
    """The parts of a dotted name, without their backticks."""
    found = list(_PART.finditer(name))
    # The parts must make up the whole name, with exactly one dot between them.
    if not found or ".".join(part[0] for part in found) != name:
        raise ValueError(f"{name!r} is not a name; put a part that has a dot or a backtick in backticks")
    return [part[2] or part[1].replace("``", "`") for part in found]


def join_name(parts: Iterable[str]) -> str:
    """The shortest text that `split_name` takes back to `parts`."""
    return ".".join(quote_identifier(part) if {".", "`"} & set(part) else part for part in parts)


def normalize_name(name: str) -> str:
    """A dotted name as the client reports it, with backticks only where `split_name` needs them."""
    return join_name(split_name(name))
