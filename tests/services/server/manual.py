"""Runs the shell commands of a page of the manual, as a reader would."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from dataclasses import dataclass

from contract import ROOT
from served import PATIENCE

# An `sh` block, and the block right after it that shows its output, if there is one.
BLOCKS = re.compile(r"```sh\n(.*?)```\n(?:\n```(?:json|text)\n(.*?)```)?", re.DOTALL)


@dataclass
class Step:
    script: str
    shown: str
    printed: str


def read_page(name):
    """The page's text, with a free port in place of the server's default one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        return (ROOT / "docs" / name).read_text().replace(":8642", f":{free.getsockname()[1]}")


def follow(page, home, *, with_messages=False):
    """Runs the page's `sh` blocks in one shell, in `home`, with `home/bin` first on the PATH and `tarn` in it.

    A step's `printed` is its standard output, together with its standard error if `with_messages`.
    """
    blocks = BLOCKS.findall(page)
    programs = home / "bin"
    programs.mkdir(exist_ok=True)
    (programs / "tarn").symlink_to(os.environ["TARN"])
    environment = {"HOME": str(home), "PATH": f"{programs}:{os.environ['PATH']}"}

    # A NUL marks where the output of one block ends and that of the next begins.
    command = ["bash", "-e", "-o", "pipefail", "-c", "printf '\\0'\n".join(script for script, _ in blocks)]
    streams = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT if with_messages else subprocess.PIPE,
    }
    with subprocess.Popen(command, cwd=home, env=environment, text=True, start_new_session=True, **streams) as shell:
        try:
            shell.wait(3 * PATIENCE)
        finally:
            if shell.returncode != 0:
                # The page did not get as far as stopping its server, if it had started one.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output, messages = shell.communicate()
    assert shell.returncode == 0, output + (messages or "")
    return [Step(*block, printed) for block, printed in zip(blocks, output.split("\0"), strict=True)]
