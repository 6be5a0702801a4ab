"""Storing features ahead of time."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from ..connection import Connection
from ..errors import DeniedError, MissingError
from ..names import join_name, normalize_name, quote_identifier, quote_name, split_name
from .catalog import Catalog, Features, name_of, reference, scope
from .entities import Feature, OfflineStoreConfig, OnlineStoreConfig
from .entities.stores import Trigger


@dataclass(frozen=True)
class Materialization:
    """A row of `information_schema.materializations`."""

    full_name: str
    features: tuple[str, ...]
    offline_tables: tuple[str, ...]
    is_online: bool
    online_store_name: str | None
    """None for the embedded store."""
    trigger: str | None
    paused: bool
    as_of: datetime | None
    """The time as of which the values were computed; None for a streaming materialization."""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        return cls(
            full_name=name_of(row),
            features=tuple(join_name(split_name(name)[-1:]) for name in row["feature_names"]),
            offline_tables=tuple(normalize_name(name) for name in row["offline_table_names"]),
            is_online=row["online"],
            online_store_name=row["store"],
            trigger=row["trigger"],
            paused=row["paused"],
            as_of=row["as_of"],
        )


def _list(connection: Connection, in_clause: str) -> list[Materialization]:
    # SHOW resolves the schema's name in this session, and fails if there is no such schema.
    shown = connection.sql(f"SHOW MATERIALIZATIONS{in_clause}").to_pylist()
    if not shown:
        return []
    query = "SELECT * FROM information_schema.materializations WHERE `schema` = ? ORDER BY lower(name)"
    return [Materialization.of(row) for row in connection.sql(query, [shown[0]["schema"]])]


def in_schema(connection: Connection, catalog_name: str | None, schema_name: str | None) -> list[Materialization]:
    return _list(connection, scope(catalog_name, schema_name))


def find(connection: Connection, full_name: str) -> Materialization:
    *qualifier, name = split_name(full_name)
    for materialization in _list(connection, f" IN {quote_identifier(*qualifier)}" if qualifier else ""):
        if split_name(materialization.full_name)[-1].lower() == name.lower():
            return materialization
    raise MissingError(f"materialization {full_name} does not exist")


def holders(row: Mapping[str, Any]) -> list[str]:
    """The full names of the materializations that use a feature, given its row of `information_schema.features`."""
    # An object that the user may not see has no name.
    used_by = [each for each in row["used_by"] if each["name"] is not None]
    return [normalize_name(each["name"]) for each in used_by if each["kind"] == "materialization"]


def _as_of(time: datetime | None) -> tuple[str, list[datetime]]:
    """The AS OF clause, and its parameters."""
    return ("", []) if time is None else (" AS OF ?", [time])


def refresh(connection: Connection, full_name: str, full: bool, as_of: datetime | None) -> Materialization:
    clause, parameters = _as_of(as_of)
    connection.sql(f"REFRESH MATERIALIZATION {quote_name(full_name)}{' FULL' if full else ''}{clause}", parameters)
    return find(connection, full_name)


def _shared_store(connection: Connection, config: OnlineStoreConfig | None) -> str | None:
    """The store's name, or None for the embedded store.

    In a warehouse without shared stores any name means the embedded one, so that code for Databricks runs as it is.
    """
    if config is None or not config.online_store_name:
        return None
    # SHOW ONLINE STORES would leave out a store that the user may not use.
    (warehouse,) = connection.sql("SELECT has_online_stores FROM information_schema.warehouse")
    if not warehouse["has_online_stores"]:
        return None

    # Look the name up, so that the error for a mistyped one can say how to get the embedded store.
    try:
        connection.sql(f"SHOW GRANTS ON ONLINE STORE {quote_identifier(config.online_store_name)}")
    except MissingError as error:
        advice = [error.help, "for the embedded store, leave out online_store_name"]
        raise MissingError(error.message, "; ".join(filter(None, advice))) from None
    except DeniedError:
        # The store exists. MATERIALIZE checks whether the user may use it.
        pass
    return config.online_store_name


def _holds_exactly(catalog: Catalog, known: Materialization, features: list[Feature | str]) -> bool:
    """Whether a materialization stores these features and no others."""
    rows = []
    for feature in features:
        if isinstance(feature, str) and feature.endswith(".*"):
            members = catalog.connection.sql(f"SHOW FEATURES IN {quote_name(feature[:-2])}")
            rows += [catalog.describe(quote_name(name_of(member))) for member in members]
        else:
            rows.append(catalog.describe(feature))
    # Request and derived features are never stored.
    stored = {name_of(row): holders(row) for row in rows if row["kind"] == "aggregate"}
    return len(stored) == len(known.features) and all(known.full_name in names for names in stored.values())


def materialize(
    catalog: Catalog,
    features: Features,
    offline: OfflineStoreConfig | None,
    online: OnlineStoreConfig | None,
    trigger: Trigger | None,
    as_of: datetime | None,
) -> Materialization:
    # The offline tables are named after the materialization, and the online store has no tables.
    if not (config := offline or online):
        raise ValueError("give an offline_config, an online_config or both")
    connection = catalog.connection
    stored = catalog.stored(features)
    store = _shared_store(connection, online)
    trigger_sql = trigger and trigger.to_sql()
    prefix = config.table_name_prefix

    # Reuse the materialization of an earlier, identical call, so that a notebook can run twice.
    existing = in_schema(connection, config.catalog_name, config.schema_name)
    taken = {split_name(known.full_name)[-1].lower(): known for known in existing}
    for name, known in taken.items():
        has_same_settings = (
            re.fullmatch(rf"{re.escape(prefix.lower())}(_\d+)?", name)
            and (bool(known.offline_tables), known.is_online, known.trigger)
            == (bool(offline), bool(online), trigger_sql)
            and (known.online_store_name or "").lower() == (store or "").lower()
        )
        if has_same_settings and _holds_exactly(catalog, known, stored):
            # A streaming materialization has no `as_of`, and needs no refresh.
            return known if known.as_of is None else refresh(connection, known.full_name, False, as_of)

    # Otherwise create one, under the first free name of prefix, prefix_2, prefix_3 and so on.
    names = itertools.chain([prefix], (f"{prefix}_{number}" for number in itertools.count(2)))
    name = join_name([config.catalog_name, config.schema_name, next(n for n in names if n.lower() not in taken)])
    clause, parameters = _as_of(as_of)
    words = [
        f"MATERIALIZE FEATURES ({', '.join(map(reference, stored))}) INTO {quote_name(name)}",
        offline and "OFFLINE",
        online and "ONLINE",
        store and f"STORE {quote_identifier(store)}",
        trigger_sql and f"TRIGGER {trigger_sql}",
    ]
    connection.sql(" ".join(word for word in words if isinstance(word, str)) + clause, parameters)
    return find(connection, name)
