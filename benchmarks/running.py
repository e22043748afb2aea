"""Running a command, and measuring it with all of its processes."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from benchmarks import PEERS


def measured(*arguments, python=sys.executable, **options):
    """Wall seconds, and the peak of the processes' summed resident memory in GB."""
    start, peak = time.time(), 0
    process = psutil.Popen([python, *map(str, arguments)], stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed.")
    return time.time() - start, peak / 1e9


def pmjump(*arguments, **options):
    return measured("-m", "pmjump", *arguments, **options)


def peer_output(script, *arguments):
    """The line of JSON that a peer's script ends with."""
    command = [sys.executable, "-B", script, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=PEERS, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads(output.splitlines()[-1])
