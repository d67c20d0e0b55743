"""Measures the most memory that the program holds."""

import subprocess
import sys

import pytest
from program import BUILD, PIPELINE, ROOT

unsanitized = pytest.mark.skipif(
    BUILD != ROOT / "build", reason="sanitizers are slow, and hold on to memory"
)

# A child inherits its parent's peak memory, so a small Python process starts the job. It kills a
# job that grows past 2 GB.
LAUNCHER = """import os, sys, time
pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
while not (ended := os.wait4(pid, os.WNOHANG))[0]:
    if int(open(f"/proc/{pid}/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") > 2 << 30:
        os.kill(pid, 9)
    time.sleep(0.01)
print(ended[2].ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(ended[1]))
"""


def measure_peak_megabytes(*arguments, status=0):
    command = [sys.executable, "-c", LAUNCHER, PIPELINE, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    assert done.returncode == status
    return int(done.stdout) / 1024
