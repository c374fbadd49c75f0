"""How the benchmarks measure. Import this before NumPy."""

import os
import time

# These pin OpenBLAS to older kernels, and are read when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)


def timed(call, budget=1.5, fewest=3, rest=0.2):
    """The result of a call and its best time, over repeats that fill `budget` seconds."""
    # Idle BLAS threads spin for a while after a product, and would slow whatever is timed next.
    time.sleep(rest)
    times, spent = [], 0.0
    while len(times) < fewest or spent < budget:
        result = None  # freed outside the timing
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return result, min(times)


def duration(seconds):
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
