"""Check gpusmooth on this machine's GPU: compare its results with NumPy's, then time it.

python benchmarks/gpu.py [compare | time] [--imitation]

It runs from a bare checkout, and needs only CuPy, pytest and the package's own dependencies.
Every line is printed as soon as it is known. Each half stops by itself after 220 seconds.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS_EACH = 220
START = time.monotonic()


def out_of_time():
    return time.monotonic() - START > SECONDS_EACH


class LiveFailures:
    """A pytest plugin that explains each failure at once, rather than at an end that may never come."""

    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\n{report.longreprtext}")

    def pytest_runtest_logfinish(self):
        import pytest

        if out_of_time():
            pytest.exit("out of time; a second run finds its kernels compiled, and gets further", 2)


def compare(imitation):
    import pytest

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would take most of the card
    files = sorted(
        (ROOT / "tests" / "gpu").glob("test_*.py"), key=lambda path: ("main" not in path.name, path)
    )
    options = ["-v", "-m", "gpu", "--tb=short", "-o", "filterwarnings=error::RuntimeWarning"]
    return pytest.main([*options, *["--imitation-gpu"] * imitation, *map(str, files)], [LiveFailures()])


def time_jobs(imitation):
    import timing  # noqa: F401 (it sets up BLAS before NumPy loads)

    if imitation:
        import imitation_gpu

        imitation_gpu.install()
    import gpu_jobs

    failed = False
    for name, measure in gpu_jobs.measurements(imitation):
        if out_of_time():
            print(f"{name}: not timed, out of time")
            continue
        try:
            print(f"{name}: {measure()}")
        except Exception as error:
            print(f"{name}: FAILED with {type(error).__name__}: {error}")
            failed = True
    return int(failed or out_of_time())


def main():
    halves = {"compare": compare, "time": time_jobs}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("half", nargs="?", choices=halves, help="by default both")
    parser.add_argument(
        "--imitation", action="store_true", help="rehearse, small, on the tests' imitation GPU"
    )
    arguments = parser.parse_args()
    if arguments.half is None:
        # A process each, since CUDA is lost to a process in which a kernel has failed.
        return max(abs(subprocess.call([sys.executable, __file__, half, *sys.argv[1:]])) for half in halves)
    sys.stdout.reconfigure(line_buffering=True)
    sys.path[1:1] = [str(ROOT), str(ROOT / "tests")]
    return halves[arguments.half](arguments.imitation)


if __name__ == "__main__":
    sys.exit(main())
