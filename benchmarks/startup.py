"""Wall time of whole processes, with an empty cache and then again: python -m benchmarks.startup"""

import os
import subprocess
import sys
import tempfile
import time

with tempfile.TemporaryDirectory() as folder:
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder}/cache"}
    for run in ("first", "next"):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pmjump", "demo", "--out", folder], env=environment, check=True)
        print(f"demo, {run} run: {time.perf_counter() - start:.1f} s")
