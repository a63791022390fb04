"""Run a command on some cores, and print its CPU time, wall time and peak memory.

python launch.py 0,1 COMMAND ...

Linux starts a child's peak memory at its parent's, so the parent has to be a process as small as this one.
"""

import os
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    os.sched_setaffinity(0, map(int, sys.argv[1].split(",")))
    start = time.perf_counter()
    status = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, 1024 * usage.ru_maxrss)
    sys.exit(f"Ended by signal {-status}" if status < 0 else status)
