"""Time each job beside its fastest peer, with and without numba, and compare the results.

python benchmarks/speed.py [job ...] [--plot docs/speed.png]
"""

import argparse

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from jobs import JOBS

import gpusmooth as gs


def difference(ours, theirs):
    """The largest difference where the peer has a value, as a share of the result's range."""
    ours = ours[..., : theirs.shape[-1]]
    return np.nanmax(np.abs(ours - theirs)) / np.ptp(ours)


def plot(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    names, (fast, plain) = list(ratios), np.array(list(ratios.values())).T
    axes.axvline(1, color="0.6", linewidth=1)
    axes.plot(fast, names, "o", markersize=8, label="with numba")
    axes.plot(plain, names, "x", label="without")
    axes.set(xscale="log", xlabel="times faster than its peer")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="y", color="0.92")
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--plot", help="save the speed-ups as a picture")
    arguments = parser.parse_args()
    print("| Job | Peer | Its time | Ours | Ratio | Goal | Without numba | Ratio | Difference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for name in arguments.jobs:
        job = JOBS[name](1)
        ours, seconds = timed(job.ours)
        with gs.config(compiled=False):
            _, plain_seconds = timed(job.ours)
        try:
            theirs, peer_seconds = job.peer()
        except ModuleNotFoundError as error:
            print(f"| {name} | {error} | | {duration(seconds)} | | | {duration(plain_seconds)} | | |")
            continue
        ratio, plain_ratio = ratios[name] = peer_seconds / seconds, peer_seconds / plain_seconds
        print(
            f"| {name} | {job.peer_name} | {duration(peer_seconds)} | {duration(seconds)} | {ratio:.1f}× "
            f"| {job.goal}×{' missed' * (ratio < job.goal)} | {duration(plain_seconds)} | {plain_ratio:.1f}× "
            f"| {difference(ours, theirs):.0e} |",
            flush=True,
        )
    if arguments.plot:
        plot(ratios, arguments.plot)


if __name__ == "__main__":
    main()
