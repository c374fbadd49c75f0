"""Run the GPU tests, then time the GPU jobs beside their peers.

python benchmarks/gpu.py [--no-tests]
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import cupy as cp
import cupyx
import dense_cupy
import numpy as np
from cupyx.scipy.ndimage import gaussian_filter

import gpusmooth as gs

SAMPLED_FEATURES = 10


def run_tests():
    # The benchmark plugin, where installed, warns about parallel runs, and warnings are errors.
    options = ["-q", "-n", "auto", "-p", "no:benchmark", "--tb=short", "-k", "cupy or torch or jax"]
    command = [sys.executable, "-m", "pytest", *options]
    # Many processes share the card and the cores.
    modest = {"OMP_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | modest).returncode


def synchronised(call, fewest=3):
    def finished():
        result = call()
        cp.cuda.Device().synchronize()
        return result

    finished()
    return timed(finished, 0.2, fewest)


def table(rows, features, missing=0.0):
    rng = cp.random.default_rng(rows)
    x, y = rng.random(rows), 0.3 * rng.standard_normal((rows, features))
    y += cp.sin(6 * x)[:, None]
    return x, cp.where(rng.random(y.shape) < missing, cp.nan, y)


def jobs():
    """Yield the name, data, our call, the dense one, the share of the data that it takes, and the goal."""
    x, y = table(2000, 50_000)
    yield "shared", y, partial(gs.loess, x), partial(dense_cupy.loess, x, y), 1, 0.006
    yield (
        "robust",
        y,
        partial(gs.loess, x, iterations=3),
        partial(dense_cupy.loess, x, y, iterations=3),
        1,
        0.1,
    )
    x, y = table(2000, 50_000, 0.1)
    dense = partial(dense_cupy.loess_with_gaps, x, y[:, :SAMPLED_FEATURES], iterations=3)
    yield "missing", y, partial(gs.loess, x, iterations=3), dense, SAMPLED_FEATURES / y.shape[1], 0.35
    y, sigma = cp.random.default_rng(0).random((256, 1024, 1024), cp.float32), gs.fwhm_to_sigma(12)
    ours = partial(gs.gaussian_smooth, sigma=sigma, axes=(1, 2), mode="reflect", truncate=4)
    _, peer = synchronised(partial(gaussian_filter, y, (0, sigma, sigma)))
    print(f"cupyx.scipy.ndimage.gaussian_filter takes {duration(peer)} for the images.")
    yield "images", y, ours, partial(dense_cupy.gaussian, y, sigma), 1, peer / 2


def verdict(met):
    return "" if met else " missed"


def from_the_host(name, y, ours, seconds):
    host, pinned = y.get(), cupyx.empty_pinned(y.shape, y.dtype)
    _, plain = synchronised(lambda: cp.asarray(host).get(), 2)
    _, link = synchronised(lambda: (y.get(out=pinned), y.set(pinned)))
    _, streamed = synchronised(partial(ours, host, device="cuda"))
    ratio = streamed / max(plain, seconds)
    return (
        f"| {name} | {duration(streamed)} | {duration(plain)} | {ratio:.2f}{verdict(ratio <= 1.3)} "
        f"| {duration(link)} | {streamed / max(link, seconds):.2f} |"
    )


def other_jobs():
    """Shapes and options without a goal, to show the gaps between neighbours."""
    for rows, features, missing, options in (
        (100, 1, 0, {}),
        (777, 7000, 0, {}),
        (2000, 50_000, 0.1, {}),
        (30, 1_000_000, 0.05, {"span": 0.75, "iterations": 3}),
        (20_000, 5000, 0, {"degree": 2}),
        (1_000_000, 1, 0, {}),
        (200_000, 20, 0.1, {"kernel": "gaussian"}),
    ):
        x, y = table(rows, features, missing)
        label = ", ".join(f"{name}={value!r}" for name, value in options.items())
        yield f"{rows:,} × {features:,}, {missing:.0%} missing {label}", partial(gs.loess, x, y, **options)
    x, y = table(2000, 50_000)
    yield "shared, float32", partial(gs.loess, x, y.astype(np.float32))
    yield "shared, axis=1", partial(gs.loess, x, y.T.copy(), axis=1)
    yield "kernel_smooth, the same table, σ 1%", partial(gs.kernel_smooth, x, y, bandwidth=0.01)
    yield "select_span, the same table", partial(gs.select_span, x, y)
    yield "fit_loess and interval, the same table", lambda: gs.fit_loess(x, y).interval()
    order, intensities = np.arange(1000), cp.exp(table(1000, 20_000, 0.05)[1])
    sequence = order, order % 100 % 9 == 0, order // 100
    yield "correct_drift, 1,000 × 20,000", partial(gs.correct_drift, intensities, *sequence, log_base=None)
    expression = table(20_000, 100)[1] + cp.linspace(2, 14, 20_000)[:, None]
    yield "normalize_cyclic, 20,000 × 100", partial(gs.normalize_cyclic, expression)
    x, y = table(20_000, 500)
    paired = {"paired": True, "iterations": 3, "surface": "interpolate"}
    yield "paired, 20,000 × 500", partial(gs.loess, y[::-1].copy(), y, **paired)
    yield "surface, 4,000 × 500", partial(gs.loess, y[:4000, :2], y[:4000], degree=2)
    volumes = cp.random.default_rng(1).random((200, 91, 109, 91), cp.float32)
    yield "200 volumes of 91 × 109 × 91, FWHM 4", partial(gs.gaussian_smooth, volumes, fwhm=4, axes=(1, 2, 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-tests", action="store_true")
    arguments = parser.parse_args()
    gs.which_device(gs.gaussian_smooth, [0], sigma=1, device="cuda")  # says why, if there is no GPU
    failed = 0 if arguments.no_tests else run_tests()

    resident = [
        "| Job | Ours | Goal | Dense CuPy | Ratio, goal 2× | Difference |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    hosted = ["| Job | From the host | Plain copies | Ratio, goal 1.3 | Pinned copies | Ratio |"]
    hosted.append(resident[1])
    for name, y, ours, dense, share, goal in jobs():
        fit, seconds = synchronised(partial(ours, y))
        theirs, dense_seconds = synchronised(dense, 2)
        difference = float(cp.abs(fit[..., : theirs.shape[-1]] - theirs).max() / cp.ptp(theirs))
        ratio = dense_seconds / share / seconds
        resident.append(
            f"| {name} | {duration(seconds)} | {duration(goal)}{verdict(seconds <= goal)} "
            f"| {duration(dense_seconds / share)} | {ratio:.1f}×{verdict(ratio >= 2)} | {difference:.0e} |"
        )
        hosted.append(from_the_host(name, y, ours, seconds))
    others = ["| Job | Ours |", "|---|--:|"]
    others += [f"| {name.strip()} | {duration(synchronised(call, 2)[1])} |" for name, call in other_jobs()]

    card = cp.cuda.runtime.getDeviceProperties(cp.cuda.Device().id)["name"].decode()
    print(f"\n{card}, CuPy {cp.__version__}, {os.cpu_count()} host cores")
    for lines in (resident, hosted, others):
        print("", *lines, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
