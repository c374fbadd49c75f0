"""Count what the GPU jobs of gpu.py launch, on the tests' imitation of an H100. It needs no card.

python benchmarks/launches.py [--share 0.1] [JOB ...]

The imitation runs every kernel on one core, so tables of over 1,000 features keep only a share of them.
It reports the free memory of a card with 80 GB, scaled by the same share, which leaves as many blocks.
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import imitation_gpu

import gpusmooth as gs

GOAL = 300
CARD_BYTES = 80e9
KINDS = ("launches", "products", "sorts", "waits")


def main():
    imitation_gpu.install()
    from gpu_jobs import JOBS

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--share", type=float, default=0.1)
    arguments = parser.parse_args()
    gs.which_device(gs.gaussian_smooth, [0], sigma=1, device="cuda")  # the self-test
    print(f"| Job | Size | Launches (goal {GOAL}) | Products | Sorts | Waits |\n|---|---|--:|--:|--:|--:|")
    for name in arguments.jobs:
        rows, features = JOBS[name].shape
        share = arguments.share if features > 1000 else 1.0
        shape = rows, round(share * features)
        call = JOBS[name].call(shape)
        imitation_gpu.CARDS[0].memory = int(share * CARD_BYTES)
        imitation_gpu.counts.clear()
        call()
        counts = " | ".join(str(imitation_gpu.counts[kind]) for kind in KINDS)
        print(f"| {name} | {shape[0]:,} × {shape[1]:,} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
