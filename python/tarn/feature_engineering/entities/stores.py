"""Where values are stored, and when."""

from dataclasses import dataclass

from ...names import quote_text


@dataclass(frozen=True)
class OfflineStoreConfig:
    """Delta tables in this schema, whose names start with the prefix."""

    catalog_name: str
    schema_name: str
    table_name_prefix: str


@dataclass(frozen=True)
class OnlineStoreConfig:
    """The store that CREATE ONLINE STORE made under `online_store_name`, or without a name the embedded one.

    An unknown name is an error, unless the warehouse has only the embedded store.
    """

    catalog_name: str
    schema_name: str
    table_name_prefix: str
    online_store_name: str | None = None


@dataclass(frozen=True)
class CronSchedule:
    """At the times of a Quartz expression: seconds first, and Sunday is 1."""

    quartz_cron_expression: str
    timezone_id: str = "UTC"

    def to_sql(self) -> str:
        return f"CRON {quote_text(self.quartz_cron_expression)} TIME ZONE {quote_text(self.timezone_id)}"


@dataclass(frozen=True)
class TableTrigger:
    """Whenever a source changes, or a window ends."""

    def to_sql(self) -> str:
        return "ON TABLE UPDATE"


@dataclass(frozen=True)
class StreamingMode:
    """Row by row, as they arrive."""

    def to_sql(self) -> str:
        return "STREAMING"


Trigger = CronSchedule | TableTrigger | StreamingMode
