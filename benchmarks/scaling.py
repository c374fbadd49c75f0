"""Each job's first call in a new process, and its time and working memory at ten times the size.

python benchmarks/scaling.py [job ...]
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

from jobs import JOBS

FIRST_CALL = """
import time, timing, jobs
job = jobs.JOBS[{name!r}](1)
start = time.perf_counter(); job.ours(); print(time.perf_counter() - start)
"""
IMPORT = "import time; start = time.perf_counter(); import gpusmooth; print(time.perf_counter() - start)"


def in_new_process(code, **variables):
    options = {"cwd": Path(__file__).parent, "env": {**os.environ, **variables}, "capture_output": True}
    return float(subprocess.run([sys.executable, "-c", code], check=True, **options).stdout)


def working_memory(call):
    tracemalloc.start()
    result = call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return (peak - result.nbytes) / 2**20


def main():
    print(f"import gpusmooth, NumPy included: {duration(min(in_new_process(IMPORT) for _ in range(5)))}\n")
    print("| Job | First call ever | First in a process | Warm | At 10× the size | Working memory at 10× |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as cache:
            times = [in_new_process(FIRST_CALL.format(name=name), NUMBA_CACHE_DIR=cache) for _ in range(2)]
        large = JOBS[name](10).ours
        times += [timed(JOBS[name](1).ours, 0.5, 2)[1], timed(large, 1, 1)[1]]
        print(
            f"| {name} | {' | '.join(map(duration, times))} | {working_memory(large):.0f} MiB |", flush=True
        )


if __name__ == "__main__":
    main()
