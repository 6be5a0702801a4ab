"""Runs a command whose standard error is a terminal, and copies that to standard output until standard input ends."""

import os
import subprocess
import sys
import threading

ours, theirs = os.openpty()
command = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stderr=theirs)


def relay() -> None:
    while True:
        os.write(1, os.read(ours, 4096))


threading.Thread(target=relay, daemon=True).start()
sys.stdin.read()
command.terminate()
command.wait()
