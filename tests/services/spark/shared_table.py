"""A Delta table that both engines know as `t`, and the edits to its files that no statement makes."""

import json
import os
import shutil
from pathlib import Path

DAY = 86_400
TIME_FIELDS = {"commitInfo": "timestamp", "add": "modificationTime", "remove": "deletionTimestamp"}


def tblproperties(properties):
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    return f"TBLPROPERTIES ({pairs})" if properties else ""


def backdate(paths, days):
    for path in paths:
        modified = path.stat().st_mtime - days * DAY
        os.utime(path, (modified, modified))


class SharedTable:
    def __init__(self, spark, tarn, location, templates):
        self.spark = spark
        self.tarn = tarn
        self.engines = [tarn, spark]
        self.location = location
        self.templates = templates

    def create_in_tarn(self, definition, *statements):
        """A managed table."""
        self.tarn(f"CREATE TABLE t {definition}", *statements)
        self.location = Path(self.tarn.shell.location("t").removeprefix("file://"))
        self.spark.attach(self.location)

    def create_in_spark(self, definition, *statements):
        """Spark is slow, so a table that an earlier test built with the same statements is copied."""
        template = self.templates(definition, *statements)
        if template.exists():
            shutil.copytree(template, self.location)
            self.spark.attach(self.location)
        else:
            self.spark(f"CREATE TABLE t {definition} LOCATION {self.spark.text(self.location)}", *statements)
            shutil.copytree(self.location, template)
        self.tarn.attach(self.location)

    def create_with_generated(self, columns, generated, partitions=(), properties=None):
        """In Spark. `columns` gives each column's type, and `generated` the expressions of some."""
        definition = {"columns": columns, "generated": generated, "partitions": partitions}
        self.spark.shell.request(kind="create", location=str(self.location), properties=properties or {}, **definition)
        self.tarn.attach(self.location)

    def assert_reads(self, query, expected):
        for engine in self.engines:
            assert engine(query) == expected, f"{engine} reads {query}"

    def assert_ids(self, expected, version=None):
        source = "t" if version is None else f"t VERSION AS OF {version}"
        self.assert_reads(f"SELECT id FROM {source} ORDER BY id", [(each,) for each in expected])

    def assert_refused(self, statement, *words):
        """Tarn fails with all these words, commits nothing and deletes nothing."""
        version, files = self.version(), self.files()
        message = self.tarn.error(statement)
        assert all(word.lower() in message.lower() for word in words), f"{statement}\n{message}"
        assert self.version() == version, statement
        assert files <= self.files(), statement

    def files(self, pattern="**/*"):
        """Without Hadoop's hidden checksums."""
        return {path for path in self.location.glob(pattern) if path.is_file() and not path.name.startswith(".")}

    def data_files(self):
        return {path for path in self.files() if not path.relative_to(self.location).parts[0].startswith("_")}

    def checkpoints(self):
        """Their versions."""
        return sorted({int(path.name[:20]) for path in self.files("_delta_log/*.checkpoint.*")})

    def commits(self):
        """Their versions."""
        return sorted(int(path.stem) for path in self.files("_delta_log/*.json") if path.stem.isdigit())

    def version(self):
        return self.commits()[-1]

    def commit_file(self, version):
        return self.location / "_delta_log" / f"{version:020}.json"

    def actions(self, version):
        return [json.loads(line) for line in self.commit_file(version).read_bytes().splitlines()]

    def edit_log(self, edit):
        """Calls `edit(kind, fields)` on every action of every commit. Checkpoints are left as they are."""
        for version in self.commits():
            actions, path = self.actions(version), self.commit_file(version)
            for action in actions:
                [(kind, fields)] = action.items()
                edit(kind, fields)
            modified = path.stat().st_mtime
            path.write_text("".join(json.dumps(action) + "\n" for action in actions))
            os.utime(path, (modified, modified))
        self.reopen()

    def force_property(self, key, value):
        """As if the table had always had it, whether or not an engine would accept it."""

        def edit(kind, fields):
            if kind == "metaData":
                fields["configuration"][key] = value

        self.edit_log(edit)

    def age(self, days):
        """Moves all that has happened so far into the past."""

        def edit(kind, fields):
            if kind in TIME_FIELDS:
                fields[TIME_FIELDS[kind]] -= days * DAY * 1000

        self.edit_log(edit)
        backdate(self.location.rglob("*"), days)

    def keep_only_last_checkpoint(self):
        """Deletes the log before it, as expiry would, so that nothing can be read from there instead."""
        last = self.checkpoints()[-1]
        for path in self.files("_delta_log/0*"):
            if int(path.name[:20]) < last:
                path.unlink()
        self.reopen()

    def reopen(self):
        """Drops what describes the log as it was: Spark's and Hadoop's checksums, and both engines' caches."""
        for path in list(self.location.glob("_delta_log/*.crc")):
            path.unlink()
        for engine in self.engines:
            engine.clear_cache()
