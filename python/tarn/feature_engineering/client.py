"""One method for each statement about features."""

import threading
from collections.abc import Sequence
from datetime import datetime
from types import ModuleType
from typing import Any

from ..connection import Connection, Place, connect, locate
from ..names import join_name, quote_name
from ..result import Result
from . import materializations, models
from .catalog import Catalog, Features, reference, scope
from .entities import Feature, OfflineStoreConfig, OnlineStoreConfig
from .entities.functions import Function
from .entities.sources import Source
from .entities.stores import Trigger
from .materializations import Materialization
from .models import LoggedModel
from .training_set import Rows, TrainingSet, call, table_argument

_shared: dict[str, Connection] = {}
_sharing = threading.Lock()


def _shared_connection(warehouse_or_url: Place | None) -> Connection:
    """Lasts as long as the process, so that triggers keep running after the client is garbage collected."""
    place, _ = locate(warehouse_or_url)
    with _sharing:
        if place not in _shared or _shared[place].closed:
            _shared[place] = connect(place)
        return _shared[place]


class FeatureEngineeringClient:
    """Works through a `Connection`, or through the process's shared one to a warehouse (default: `$TARN_WAREHOUSE`)."""

    def __init__(self, connection: Connection | Place | None = None):
        self.connection = connection if isinstance(connection, Connection) else _shared_connection(connection)
        self._catalog = Catalog(self.connection)

    def create_feature(
        self,
        *,
        catalog_name: str,
        schema_name: str,
        function: Function,
        source: Source | None = None,
        entity: str | Sequence[str] | None = None,
        timeseries_column: str | None = None,
        name: str | None = None,
        then_by: str | None = None,
        description: str | None = None,
    ) -> Feature:
        """Defines a feature and registers it."""
        feature = Feature(
            function=function,
            source=source,
            entity=entity,
            timeseries_column=timeseries_column,
            name=name,
            then_by=then_by,
            description=description,
        )
        return self.register_feature(feature, catalog_name=catalog_name, schema_name=schema_name)

    def register_feature(self, feature: Feature, *, catalog_name: str, schema_name: str) -> Feature:
        """Stores a feature, and returns the stored one. The same definition may be registered again."""
        return self._catalog.register({feature: (catalog_name, schema_name)})[0]

    def get_feature(self, full_name: str) -> Feature:
        return self._catalog.get(full_name)

    def list_features(self, *, catalog_name: str | None = None, schema_name: str | None = None) -> list[Feature]:
        """The features of a schema, by default the session's."""
        return self._catalog.all(catalog_name, schema_name)

    def delete_feature(self, full_name: str, *, cascade: bool = False) -> None:
        """Refused while something depends on it, unless `cascade` deletes that too."""
        self._catalog.delete(full_name, cascade)

    def compute_features(self, features: Features, *, as_of: datetime | None = None) -> Result:
        """The values for each entity and time in the source, or with `as_of` for each entity at that time."""
        with self._catalog.readable(features) as names:
            return self.connection.sql(*call("compute_features", features=names, as_of=as_of))

    def create_training_set(
        self,
        df: Rows,
        features: Features,
        label: str | None = None,
        *,
        exclude_columns: Sequence[str] | None = None,
        timeseries_column: str | None = None,
    ) -> TrainingSet:
        """`df` has the features' entity and time columns, or one `timeseries_column` to use for all."""
        return TrainingSet(self._catalog, df, features, label, exclude_columns, timeseries_column)

    def materialize_features(
        self,
        features: Features,
        *,
        offline_config: OfflineStoreConfig | None = None,
        online_config: OnlineStoreConfig | None = None,
        trigger: Trigger | None = None,
        as_of: datetime | None = None,
    ) -> Materialization:
        """Stores registered features before it returns, and again whenever the trigger fires.

        The materialization is named after the offline prefix, else the online one, with `_2` and so on if that
        is taken. The same call again refreshes it.
        """
        return materializations.materialize(self._catalog, features, offline_config, online_config, trigger, as_of)

    def refresh_materialization(
        self, full_name: str, *, full: bool = False, as_of: datetime | None = None
    ) -> Materialization:
        return materializations.refresh(self.connection, full_name, full, as_of)

    def list_materializations(
        self, *, catalog_name: str | None = None, schema_name: str | None = None, feature_name: str | None = None
    ) -> list[Materialization]:
        """The materializations of a schema, by default the session's, or those that hold `feature_name`."""
        if feature_name is None:
            return materializations.in_schema(self.connection, catalog_name, schema_name)
        if catalog_name is not None or schema_name is not None:
            raise ValueError("give a schema or a feature_name, not both")
        names = materializations.holders(self._catalog.describe(feature_name))
        return [materializations.find(self.connection, name) for name in names]

    def delete_materialization(self, full_name: str, *, cascade: bool = False) -> None:
        """Deletes it with its stored values. The features stay."""
        self._drop("MATERIALIZATION", full_name, cascade)

    def online_features(self, df: Rows, features: Features) -> Result:
        """Each row of keys with its values from the online store."""
        names = [reference(feature) for feature in self._catalog.stored(features)]
        with table_argument(self.connection, df) as table:
            return self.connection.sql(*call("online_features", table, features=names))

    def log_model(
        self,
        *,
        model: Any,
        artifact_path: str,
        flavor: ModuleType,
        training_set: TrainingSet,
        registered_model_name: str | None = None,
        **options: Any,
    ) -> LoggedModel:
        """Logs a model to the active MLflow run, and adds it to the catalog with the training set's features.

        It is the next version of `registered_model_name` (default: the artifact's name). If that is given in full,
        local features that were never registered go into its schema. Other options go to `flavor.log_model`.
        """
        name = registered_model_name or join_name([artifact_path])
        return models.log(self._catalog, model, artifact_path, flavor, training_set, name, options)

    def score_batch(self, model_uri: str, df: Rows, *, timeseries_column: str | None = None) -> Result:
        """Each row of keys and times with the model's features and `prediction`.

        `model_uri` is `models:/name/version`, `runs:/id/artifact_path`, or for the latest version the name.
        """
        name, version = models.resolve(model_uri)
        with table_argument(self.connection, df) as table:
            query = call("score_batch", table, model=name, version=version, timeseries_column=timeseries_column)
            return self.connection.sql(*query)

    def list_models(self, *, catalog_name: str | None = None, schema_name: str | None = None) -> Result:
        """A row for each version."""
        return self.connection.sql(f"SHOW MODELS{scope(catalog_name, schema_name)}")

    def delete_model(self, full_name: str, *, cascade: bool = False) -> None:
        """Deletes all its versions from the catalog. MLflow keeps its copies."""
        self._drop("MODEL", full_name, cascade)

    def create_endpoint(
        self, name: str, *, model_uri: str | None = None, features: Features | None = None, replace: bool = False
    ) -> None:
        """Serves a model's predictions, or features, from the online stores. `Connection.invoke` calls it."""
        if model_uri is not None and features is None:
            model, version = models.resolve(model_uri)
            served = f"MODEL {model}" + ("" if version is None else f" VERSION {version}")
        elif features is not None and model_uri is None:
            served = f"FEATURES ({', '.join(map(reference, self._catalog.stored(features)))})"
        else:
            raise ValueError("give either a model_uri or features")
        self.connection.sql(f"CREATE {'OR REPLACE ' if replace else ''}ENDPOINT {quote_name(name)} FOR {served}")

    def list_endpoints(self, *, catalog_name: str | None = None, schema_name: str | None = None) -> Result:
        return self.connection.sql(f"SHOW ENDPOINTS{scope(catalog_name, schema_name)}")

    def delete_endpoint(self, full_name: str) -> None:
        self._drop("ENDPOINT", full_name, cascade=False)

    def _drop(self, kind: str, full_name: str, cascade: bool) -> None:
        self.connection.sql(f"DROP {kind} {quote_name(full_name)}{' CASCADE' if cascade else ''}")
