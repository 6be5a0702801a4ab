"""The peer: a Feast repository with a SQLite online store, and its feature server."""

import contextlib
import gc
import math
import multiprocessing
import os
import shutil
import sqlite3
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

os.environ["FEAST_USAGE"] = "False"

import feast  # type: ignore[import-not-found, unused-ignore]

VERSION = feast.__version__
VIEW = "shopper"
TABLE = f"bench_{VIEW}"
CONFIG = """project: bench
provider: local
registry: registry.db
online_store: {type: sqlite, path: online.db}
entity_key_serialization_version: 3
"""
CHUNK = 5000


def fill(folder: Path, source: Path, first: int, count: int) -> None:
    """Makes a repository, and writes some of the rows of `source` to its online store."""
    folder.mkdir(exist_ok=True)
    (folder / "feature_store.yaml").write_text(CONFIG)
    rows = pq.read_table(source).slice(first, count)
    types = {pa.int64(): feast.types.Int64, pa.float64(): feast.types.Float64}
    user = feast.Entity(name="user", join_keys=["user_id"], value_type=feast.ValueType.STRING)
    view = feast.FeatureView(
        name=VIEW,
        entities=[user],
        schema=[feast.Field(name=field.name, dtype=types[field.type]) for field in rows.schema if field.type in types],
        source=feast.FileSource(path=str(source), timestamp_field="ts"),
    )
    store = feast.FeatureStore(repo_path=str(folder))
    store.apply([user, view])
    gc.freeze()
    for start in range(0, len(rows), CHUNK):
        store.write_to_online_store(VIEW, rows.slice(start, CHUNK).to_pandas())


def load(folder: Path, rows: pa.Table) -> None:
    """Makes the repository, unless `folder` has a whole one. `rows` has user_id, ts and the features.

    `feast materialize` ends in the same writes, after a pass over the offline store that this leaves out. They take
    minutes and SQLite has one writer, so Feast fills a store on each core, and their rows are then put together.
    """
    if (folder / "complete").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    source, share = folder / "rows.parquet", math.ceil(len(rows) / min(os.cpu_count() or 1, 8))
    pq.write_table(rows, source)
    parts = {first: folder / f"part-{first}" for first in range(share, len(rows), share)}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(fill, part, source, first, share) for first, part in {0: folder, **parts}.items()]:
            job.result()
    with contextlib.closing(sqlite3.connect(folder / "online.db", isolation_level=None)) as whole:
        for part in parts.values():
            whole.execute("ATTACH ? AS part", [str(part / "online.db")])
            whole.executescript(f"INSERT INTO main.{TABLE} SELECT * FROM part.{TABLE}; DETACH part")
            shutil.rmtree(part)
    (folder / "complete").touch()


def command(folder: Path, port: int, workers: int) -> list[str]:
    """The server at its quickest: no log, and no pauses for the registry, the collector or a worker's restart."""
    quick = ["--no-access-log", "--gc-freeze", "--max-requests", "0", "--registry_ttl_sec", "3600"]
    place = ["--host", "127.0.0.1", "--port", str(port), "--workers", str(workers)]
    return [str(Path(sys.executable).with_name("feast")), "--chdir", str(folder), "serve", *place, *quick]
