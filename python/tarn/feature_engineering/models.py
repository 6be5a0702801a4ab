"""Models: logged with MLflow, and registered with Tarn."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from ..names import quote_name, split_name
from ..result import optional
from .catalog import Catalog, name_of, reference
from .training_set import TrainingSet

TAG = "tarn.model."
"""The prefix of a run's tag `tarn.model.<artifact path>`, whose value is the model's URI in Tarn."""


@dataclass(frozen=True)
class LoggedModel:
    full_name: str
    version: int
    mlflow_info: Any
    """What the flavor's `log_model` returned."""

    @property
    def model_uri(self) -> str:
        return f"models:/{self.full_name}/{self.version}"


def resolve(model_uri: str) -> tuple[str, int | None]:
    """A model's name as SQL, and its version unless that is the latest."""
    # `log` has tagged the run with the model's `models:/` URI.
    if run := re.fullmatch(r"runs:/([^/]+)/(.+)", model_uri):
        tags = optional("mlflow").MlflowClient().get_run(run[1]).data.tags
        if TAG + run[2] not in tags:
            raise ValueError(f"FeatureEngineeringClient.log_model logged no {run[2]!r} in run {run[1]}")
        model_uri = tags[TAG + run[2]]
    if found := re.fullmatch(r"models:/(.+?)(?:/(\d+)|/latest)?", model_uri, re.DOTALL):
        return quote_name(found[1]), None if found[2] is None else int(found[2])
    if re.match(r"\w+:/", model_uri):
        raise ValueError(f"{model_uri!r} is not models:/name/version, runs:/id/path or a model's name")
    return quote_name(model_uri), None


def _files(folder: Path) -> pa.Table:
    """A row for each file, as `USING mlflow(TABLE(...))` takes them."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return pa.table(
        {
            "path": [path.relative_to(folder).as_posix() for path in paths],
            "content": pa.array([path.read_bytes() for path in paths], pa.binary()),
        }
    )


def log(
    catalog: Catalog,
    model: Any,
    artifact_path: str,
    flavor: ModuleType,
    training_set: TrainingSet,
    name: str,
    options: dict[str, Any],
) -> LoggedModel:
    mlflow = optional("mlflow")
    connection = catalog.connection

    # A model refers to stored features. If its name is a full one, local features are registered in its schema.
    parts = split_name(name)
    features = catalog.stored(training_set.features, otherwise=(parts[0], parts[1]) if len(parts) == 3 else None)

    if flavor.__name__ == "mlflow.sklearn" and "skops_trusted_types" not in options:
        # MLflow's own default, skops, refuses every tree model. Tarn trusts a model as code, whatever its format.
        options = {"serialization_format": "cloudpickle", **options}
    if flavor.__name__ == "mlflow.pyfunc":
        info = flavor.log_model(python_model=model, name=artifact_path, **options)
    else:
        info = flavor.log_model(model, name=artifact_path, **options)

    # The files go over the connection, so the server needs no access to MLflow's store.
    with tempfile.TemporaryDirectory() as folder:
        files = _files(Path(mlflow.artifacts.download_artifacts(info.model_uri, dst_path=folder)))
    with connection.temporary(files) as table:
        head = f"CREATE OR REPLACE MODEL {quote_name(name)}"
        connection.sql(f"{head} FEATURES ({', '.join(map(reference, features))}) USING mlflow(TABLE({table}))")

    # Find the new version by its MLflow id. The latest version may be another client's by now.
    query = "SELECT * FROM information_schema.models WHERE mlflow_model_uuid = ? ORDER BY version"
    row = connection.sql(query, [info.model_uuid]).to_pylist()[-1]
    logged = LoggedModel(name_of(row), row["version"], info)
    if info.run_id:
        mlflow.MlflowClient().set_tag(info.run_id, TAG + artifact_path, logged.model_uri)
    return logged
