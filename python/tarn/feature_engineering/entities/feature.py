"""A feature's definition."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...names import join_name, quote_name
from .functions import ColumnSelection, Expression, Function
from .sources import RequestSource, Source


@dataclass(frozen=True, init=False)
class Feature:
    """A function of a source's rows for one `entity`, in the order of `timeseries_column` and then of `then_by`.

    One that is built here is local: it can be read, and has to be registered to be stored or served.
    A feature of a `RequestSource`, or an `Expression` over other features, has neither entity nor time.
    """

    name: str
    source: Source | None
    function: Function
    entity: tuple[str, ...]
    timeseries_column: str | None
    then_by: str | None
    description: str | None
    catalog_name: str | None
    schema_name: str | None

    def __init__(
        self,
        *,
        function: Function,
        source: Source | None = None,
        entity: str | Sequence[str] | None = None,
        timeseries_column: str | None = None,
        name: str | None = None,
        then_by: str | None = None,
        description: str | None = None,
        catalog_name: str | None = None,
        schema_name: str | None = None,
    ):
        if not isinstance(function, Function):
            raise TypeError(f"function is an AggregationFunction, a ColumnSelection or an Expression, not {function!r}")
        if (catalog_name is None) != (schema_name is None):
            raise ValueError("catalog_name and schema_name go together")
        # The class is frozen, so its fields cannot be assigned.
        vars(self).update(
            source=source,
            function=function,
            entity=(entity,) if isinstance(entity, str) else tuple(entity or ()),
            timeseries_column=timeseries_column,
            then_by=then_by,
            description=description,
            catalog_name=catalog_name,
            schema_name=schema_name,
        )
        # Writing the SQL checks the definition, so that a mistake is reported where it was made.
        self.to_sql()
        if name is None:
            name = source.field(self._request_column()).name if isinstance(source, RequestSource) else function.label()
        if not name:
            raise ValueError("a feature with an Expression needs a name" if name is None else "the name is empty")
        vars(self).update(name=name)

    @property
    def is_registered(self) -> bool:
        return self.schema_name is not None

    @property
    def full_name(self) -> str:
        """`catalog.schema.name`; for a local feature, just its name."""
        return join_name(part for part in (self.catalog_name, self.schema_name, self.name) if part is not None)

    def _request_column(self) -> str:
        if isinstance(self.function, ColumnSelection) and isinstance(self.function.column, str):
            return self.function.column
        raise ValueError("a RequestSource has no history, so its function is a ColumnSelection of one field")

    def to_sql(self) -> str:
        """What follows `AS` in CREATE FEATURE."""
        if isinstance(self.source, RequestSource):
            return self.source.field(self._request_column()).to_sql()
        if isinstance(self.function, Expression):
            if self.source is not None:
                raise ValueError("an Expression over other features takes no source")
            return self.function.to_sql()
        if self.source is None or not self.entity or self.timeseries_column is None:
            raise ValueError("the feature needs a source, an entity and a timeseries_column")
        keys = f"ENTITY ({', '.join(map(quote_name, self.entity))}) TIMESERIES {quote_name(self.timeseries_column)}"
        ties = "" if self.then_by is None else f" THEN BY {quote_name(self.then_by)}"
        return f"{self.function.to_sql()} FROM {self.source.to_sql()}\n{keys}{ties}"
