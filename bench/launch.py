"""Runs a command, then prints its wall time in seconds and its peak resident memory in bytes.

A child's peak starts at that of the process it was forked from. A benchmark holds gigabytes, so it
starts Tarn through this one, which holds about 10 MB.
"""

import os
import sys
import time

if __name__ == "__main__":
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence), 0)
    print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    sys.exit(os.waitstatus_to_exitcode(status))
