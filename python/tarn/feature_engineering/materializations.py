"""Storing features ahead of time."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from ..connection import Connection
from ..errors import DeniedError, MissingError
from ..names import SHOWN_NAME, join_name, quote_identifier, quote_name, shown_names, split_name
from .catalog import Catalog, Features, reference, scope
from .entities import Feature, OfflineStoreConfig, OnlineStoreConfig
from .entities.stores import Trigger


@dataclass(frozen=True)
class Materialization:
    """A row of SHOW MATERIALIZATIONS."""

    full_name: str
    features: tuple[str, ...]
    offline_tables: tuple[str, ...]
    is_online: bool
    online_store_name: str | None
    """None for the embedded store."""
    trigger: str | None
    paused: bool
    as_of: datetime | None
    """The time that the values stand for; None while they stream."""

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        name = join_name([*split_name(row["schema"]), row["name"]])
        features, tables = shown_names(row["features"]), shown_names(row["offline_tables"])
        return cls(name, features, tables, row["online"], row["store"], row["trigger"], row["paused"], row["as_of"])


def in_schema(connection: Connection, catalog_name: str | None, schema_name: str | None) -> list[Materialization]:
    return [
        Materialization.of(row) for row in connection.sql(f"SHOW MATERIALIZATIONS{scope(catalog_name, schema_name)}")
    ]


def find(connection: Connection, full_name: str) -> Materialization:
    *qualifier, name = split_name(full_name)
    for row in connection.sql("SHOW MATERIALIZATIONS" + (f" IN {quote_identifier(*qualifier)}" if qualifier else "")):
        if row["name"].lower() == name.lower():
            return Materialization.of(row)
    raise MissingError(f"materialization {full_name} does not exist")


def holders(row: Mapping[str, Any]) -> list[str]:
    """The materializations among the dependants in a row of DESCRIBE FEATURE."""
    dependants = re.findall(rf"(?:^|, )(\w+) ({SHOWN_NAME})", row["dependants"] or "")
    return [join_name(split_name(name)) for kind, name in dependants if kind == "materialization"]


def _as_of(time: datetime | None) -> tuple[str, list[datetime]]:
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
    try:
        # SHOW ONLINE STORES would leave out a store that the user may not use.
        connection.sql(f"SHOW GRANTS ON ONLINE STORE {quote_identifier(config.online_store_name)}")
    except MissingError as error:
        # The engine adds help if the warehouse has any store, even one that this user cannot see.
        if not error.help and len(connection.sql("SHOW ONLINE STORES")) == 0:
            return None
        advice = [error.help, "for the embedded store, leave out online_store_name"]
        raise MissingError(error.message, "; ".join(filter(None, advice))) from None
    except DeniedError:
        pass
    return config.online_store_name


def _holds_just(catalog: Catalog, known: Materialization, features: list[Feature | str]) -> bool:
    rows = []
    for feature in features:
        if isinstance(feature, str) and feature.endswith(".*"):
            members = catalog.connection.sql(f"SHOW FEATURES IN {quote_name(feature[:-2])}")
            rows += [catalog.describe(f"{row['schema']}.{quote_identifier(row['name'])}")[0] for row in members]
        else:
            rows += catalog.describe(feature)
    # Request and derived features are never stored.
    stored = {(row["schema"], row["name"]): holders(row) for row in rows if row["source"] is not None}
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
    connection, stored = catalog.connection, catalog.stored(features)
    store, when, prefix = _shared_store(connection, online), trigger and trigger.to_sql(), config.table_name_prefix

    existing = in_schema(connection, config.catalog_name, config.schema_name)
    taken = {split_name(known.full_name)[-1].lower(): known for known in existing}
    for name, known in taken.items():
        is_alike = (
            re.fullmatch(rf"{re.escape(prefix.lower())}(_\d+)?", name)
            and (bool(known.offline_tables), known.is_online, known.trigger) == (bool(offline), bool(online), when)
            and (known.online_store_name or "").lower() == (store or "").lower()
        )
        # So that a notebook can run twice.
        if is_alike and _holds_just(catalog, known, stored):
            return known if known.as_of is None else refresh(connection, known.full_name, False, as_of)

    names = itertools.chain([prefix], (f"{prefix}_{number}" for number in itertools.count(2)))
    name = join_name([config.catalog_name, config.schema_name, next(n for n in names if n.lower() not in taken)])
    clause, parameters = _as_of(as_of)
    words = [
        f"MATERIALIZE FEATURES ({', '.join(map(reference, stored))}) INTO {quote_name(name)}",
        offline and "OFFLINE",
        online and "ONLINE",
        store and f"STORE {quote_identifier(store)}",
        when and f"TRIGGER {when}",
    ]
    connection.sql(" ".join(word for word in words if isinstance(word, str)) + clause, parameters)
    return find(connection, name)
