"""Spark with Delta, in local mode, answering one statement at a time."""

import json
import os
import subprocess
import threading
from pathlib import Path

from tarn_shell import Failed

HERE = Path(__file__).resolve().parent
PATIENCE = 300

JAVA = ["java", "-Xms1g", "-Xmx2g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:ReservedCodeCacheSize=256m"]
JAVA += ["-Duser.timezone=UTC", "-Djava.net.preferIPv4Stack=true"]
OPENED = ["java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.nio.ch", "sun.util.calendar"]

SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.log.level": "ERROR",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.sources.default": "delta",
    # The rest only save time on tables of a few rows.
    "spark.sql.shuffle.partitions": "1",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.cache.maxEntries": "5000",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
}


class SparkShell:
    def __init__(self, folder):
        jars = subprocess.check_output([HERE.parent / "jars", "spark"], text=True).strip()
        command = [*JAVA, f"-Djava.io.tmpdir={folder}", "-cp", f"{jars}/*"]
        command += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED]
        command += [f"-D{key}={value}" for key, value in SETTINGS.items()]
        command.append(HERE / "SparkShell.java")
        # Java takes the encoding of file names from the locale.
        environment = {**os.environ, "LC_ALL": "C.UTF-8", "SPARK_LOCAL_IP": "127.0.0.1"}
        self.log = folder / "spark.log"
        with self.log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(command, cwd=folder, env=environment, encoding="utf-8", **pipes)

    def answer(self, statement):
        """Its rows, as dictionaries."""
        return self.request(kind="sql", text=statement)

    def request(self, **request):
        watchdog = threading.Timer(PATIENCE, self.process.kill)
        watchdog.start()
        try:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
        finally:
            watchdog.cancel()
        assert line, f"Spark ended on {request}\n{self.log.read_text()[-5000:]}"
        answer = json.loads(line)
        if isinstance(answer, dict):
            raise Failed(answer["error"])
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
