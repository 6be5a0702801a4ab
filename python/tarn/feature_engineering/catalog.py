"""The features of one connection: those in the catalog, and local ones that exist only in Python."""

import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..connection import Connection
from ..errors import Error
from ..names import join_name, quote_identifier, quote_name, quote_text, split_name
from .described import to_feature
from .entities import Feature

Features = Sequence[Feature | str]
"""A string is a stored feature's name, or `schema.*` for all in a schema."""


@dataclasses.dataclass
class _Session:
    """What the clients of one connection share."""

    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)
    """Held while local features exist as TEMP features, since two threads may use the same name."""

    homes: dict[Feature, tuple[str, str]] = dataclasses.field(default_factory=dict)
    """The catalog and schema in which each local feature was last registered."""


_sessions: weakref.WeakKeyDictionary[Connection, _Session] = weakref.WeakKeyDictionary()


def scope(catalog_name: str | None, schema_name: str | None) -> str:
    """The IN clause of a SHOW statement, which is empty for the session's schema."""
    if schema_name is None and catalog_name is not None:
        raise ValueError("catalog_name needs a schema_name")
    parts = [part for part in (catalog_name, schema_name) if part is not None]
    return f" IN {quote_identifier(*parts)}" if parts else ""


def reference(feature: Feature | str) -> str:
    """A feature's name, or a `schema.*` pattern, as SQL."""
    if isinstance(feature, Feature):
        return quote_name(feature.full_name)
    return quote_name(feature[:-2]) + ".*" if feature.endswith(".*") else quote_name(feature)


def name_of(row: Mapping[str, Any]) -> str:
    """The full name of the object in a row that has a `schema` and a `name`. A TEMP object has no schema."""
    qualifier = split_name(row["schema"]) if row["schema"] else []
    return join_name([*qualifier, row["name"]])


def listed(features: Features) -> list[Feature | str]:
    """Checks a `features` argument, and removes its duplicates."""
    if isinstance(features, str | Feature):
        raise TypeError("features is a list; write [feature] for one")
    if not (unique := list(dict.fromkeys(features))):
        raise ValueError("the list names no feature")
    return unique


class Catalog:
    def __init__(self, connection: Connection):
        self.connection = connection
        self._session = _sessions.setdefault(connection, _Session())

    @contextlib.contextmanager
    def readable(self, features: Features) -> Iterator[list[str]]:
        """Yields the features' names as SQL.

        Local features are created as TEMP ones, and dropped after the block so that they hide no stored feature.
        """
        features = listed(features)
        created = []
        local = [feature for feature in features if isinstance(feature, Feature) and not feature.is_registered]
        with self._session.lock if local else contextlib.nullcontext():
            try:
                for feature in local:
                    comment = "" if feature.description is None else f" COMMENT {quote_text(feature.description)}"
                    # Record the name first: if Ctrl-C interrupts the statement, it may still have run.
                    created.append(reference(feature))
                    try:
                        self.connection.sql(f"CREATE TEMP FEATURE {created[-1]}{comment} AS {feature.to_sql()}")
                    except Error:
                        created.pop()
                        raise
                yield [reference(feature) for feature in features]
            finally:
                if created:
                    with contextlib.suppress(Error):
                        self._drop_temporary(created)

    def _drop_temporary(self, names: list[str]) -> None:
        """Drops only those that exist, since the name of a missing one could resolve to a stored feature."""
        rows = self.connection.sql("SHOW FEATURES")
        temporary = {quote_identifier(row["name"]) for row in rows if row["schema"] is None}
        if present := [name for name in names if name in temporary]:
            self.connection.sql(f"DROP TEMP FEATURE {', '.join(present)}")

    def register(self, homes: Mapping[Feature, tuple[str, str]]) -> list[Feature]:
        """Stores each in its catalog and schema, in order, so that one may be derived from those before it."""
        # REGISTER FEATURE stores a TEMP feature, so each is made local first.
        local = {dataclasses.replace(each, catalog_name=None, schema_name=None): home for each, home in homes.items()}
        with self.readable(list(local)):
            for feature, home in local.items():
                self.connection.sql(f"REGISTER FEATURE {reference(feature)} IN {quote_identifier(*home)}")
                self._session.homes[feature] = home
        return [dataclasses.replace(each, catalog_name=home[0], schema_name=home[1]) for each, home in local.items()]

    def stored(self, features: Features, otherwise: tuple[str, str] | None = None) -> list[Feature | str]:
        """Replaces each local feature by its registered copy. One that has none is registered in `otherwise`."""
        features = listed(features)
        homes = {}
        for feature in features:
            if isinstance(feature, Feature) and not feature.is_registered:
                if not (home := self._session.homes.get(feature, otherwise)):
                    raise ValueError(f"feature {feature.name} is local; call register_feature first")
                homes[feature] = home
        # Registering again changes nothing, but fails if the name now has another definition.
        copies = dict(zip(homes, self.register(homes), strict=True)) if homes else {}
        return [copies.get(feature, feature) if isinstance(feature, Feature) else feature for feature in features]

    def describe(self, feature: Feature | str) -> dict[str, Any]:
        """Its row of `information_schema.features`. Querying that table would plan the source of every feature."""
        return self.connection.sql(f"DESCRIBE FEATURE EXTENDED {reference(feature)}").to_pylist()[0]

    def get(self, full_name: str) -> Feature:
        return to_feature(self.describe(full_name), self._stream_names())

    def all(self, catalog_name: str | None, schema_name: str | None) -> list[Feature]:
        """The features of a schema, without the session's TEMP ones."""
        rows = self.connection.sql(f"SHOW FEATURES{scope(catalog_name, schema_name)}")
        schema = next((row["schema"] for row in rows if row["schema"] is not None), None)
        if schema is None:
            return []
        described = self.connection.sql("SELECT * FROM information_schema.features WHERE `schema` = ?", [schema])
        streams = self._stream_names()
        ordered = sorted(described.to_pylist(), key=lambda row: row["name"].lower())
        return [to_feature(row, streams) for row in ordered]

    def _stream_names(self) -> set[str]:
        """Full names, in lower case."""
        query = "SELECT table_catalog, table_schema, table_name FROM information_schema.tables WHERE table_type = ?"
        return {join_name(row.values()).lower() for row in self.connection.sql(query, ["STREAM"])}

    def delete(self, full_name: str, cascade: bool) -> None:
        deleted = name_of(self.describe(full_name)).lower()
        self.connection.sql(f"DROP FEATURE {quote_name(full_name)}{' CASCADE' if cascade else ''}")
        # Forget where its local copies were registered, or `stored` would register them again.
        with self._session.lock:
            for local, home in list(self._session.homes.items()):
                if join_name([*home, local.name]).lower() == deleted:
                    del self._session.homes[local]
