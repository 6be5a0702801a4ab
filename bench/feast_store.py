"""The peer: a Feast repository with a SQLite online store, and its feature server."""

import os
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

os.environ["FEAST_USAGE"] = "False"

import feast  # type: ignore[import-not-found, unused-ignore]

VERSION = feast.__version__
VIEW = "shopper"
CONFIG = """project: bench
provider: local
registry: registry.db
online_store: {type: sqlite, path: online.db}
entity_key_serialization_version: 3
"""
CHUNK = 20_000


def load(folder: Path, rows: pa.Table) -> None:
    """Makes the repository, unless `folder` has a whole one. `rows` has user_id, ts and the features.

    `feast materialize` ends in the same writes, after a pass over the offline store that this leaves out. The
    keys are in order, which spares SQLite's indexes.
    """
    if (folder / "complete").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "feature_store.yaml").write_text(CONFIG)
    pq.write_table(rows, folder / "rows.parquet")
    types = {pa.int64(): feast.types.Int64, pa.float64(): feast.types.Float64}
    user = feast.Entity(name="user", join_keys=["user_id"], value_type=feast.ValueType.STRING)
    view = feast.FeatureView(
        name=VIEW,
        entities=[user],
        schema=[feast.Field(name=field.name, dtype=types[field.type]) for field in rows.schema if field.type in types],
        source=feast.FileSource(path=str(folder / "rows.parquet"), timestamp_field="ts"),
    )
    store = feast.FeatureStore(repo_path=str(folder))
    store.apply([user, view])
    for first in range(0, len(rows), CHUNK):
        store.write_to_online_store(VIEW, rows.slice(first, CHUNK).to_pandas())
    (folder / "complete").touch()


def command(folder: Path, port: int, workers: int) -> list[str]:
    """The server at its quickest: no log, and no pauses for the registry, the collector or a worker's restart."""
    quick = ["--no-access-log", "--gc-freeze", "--max-requests", "0", "--registry_ttl_sec", "3600"]
    place = ["--host", "127.0.0.1", "--port", str(port), "--workers", str(workers)]
    return [str(Path(sys.executable).with_name("feast")), "--chdir", str(folder), "serve", *place, *quick]
