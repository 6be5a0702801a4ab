"""The walk-through in examples/ prints what it says."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from broker import free_addresses
from clients import PATIENCE

ROOT = Path(__file__).parents[3]


def test_the_walk_through(broker, tmp_path):
    page = (ROOT / "examples/streaming.md").read_text()
    script, shown = ("".join(re.findall(f"^```{kind}\n(.*?)^```", page, re.M | re.S)) for kind in ["sh", "text"])
    for written, own in {"localhost:9092": broker.address, "127.0.0.1:8642": free_addresses(1)[0]}.items():
        assert script.count(written) == 1
        script = script.replace(written, own)

    (tmp_path / "tarn").symlink_to(os.environ["TARN"])
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "TMPDIR": str(tmp_path), "no_proxy": "127.0.0.1"}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, start_new_session=True, **pipes) as shell:
        try:
            status = shell.wait(3 * PATIENCE)
        finally:
            # A script that fails leaves its server behind.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        assert (status, shell.stdout.read()) == (0, shown)
