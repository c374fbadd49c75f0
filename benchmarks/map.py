"""Time every shape of table beside the few lines that a user would write instead, and draw docs/map.png.

python benchmarks/map.py [--seconds 30] [--results map.json]

Each cell is saved as it is timed, so a run that has been stopped goes on where it was. Delete the results
to start again. The fit is the tricube mean, degree 0, since that is what a few lines can do in any number of
predictors. The two results are compared in every cell.
"""

import argparse
import json
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

from timing import timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from neighborhoods import by_brute_force, by_tree, nearest_means
from scipy.spatial.distance import cdist

import gpusmooth as gs

ROWS = (30, 300, 3000, 30_000, 1_000_000)
FEATURES = (1, 30, 1000, 100_000)
PREDICTORS = (1, 2, 4, 12, 50)
WINDOWS = {"narrow": "30 neighbours\n(5 of 30 rows)", "wide": "Span 0.3"}
MOST_CELLS = 3e7
TREE_PREDICTORS = 4
# Beyond about this long, a sample of the targets is fitted and the time is scaled up.
SAMPLE_SECONDS = 0.5


def dense_means(x, y, at, k):
    """A few hundred targets at a time, so that the matrix fits in memory."""
    fits = []
    for some in np.array_split(at, -(-len(at) * len(x) // 2**22)):
        distances = cdist(some, x)
        u = np.minimum(distances / np.partition(distances, k - 1, axis=1)[:, k - 1 : k], 1)
        weights = 1 - u * u * u
        weights = weights * weights * weights
        fits.append(weights / weights.sum(axis=1, keepdims=True) @ y)
    return np.concatenate(fits)


def scaled_up(fit, x, target_seconds):
    """The fit at the first targets, and the time for all. `target_seconds` is a guess of that for one."""
    best = partial(timed, budget=0.1, fewest=1, rest=0.1)
    sample = max(int(SAMPLE_SECONDS / target_seconds), 64)
    if 2 * sample > len(x):
        return best(partial(fit, None))
    setup = best(partial(fit, x[:1]))[1]
    result, seconds = best(partial(fit, x[:sample]))
    while seconds < 1.3 * setup and 6 * sample < len(x):  # the difference would be mostly noise
        sample *= 6
        result, seconds = best(partial(fit, x[:sample]))
    return result, setup + (seconds - setup) * len(x) / sample


def measure(window, predictors, rows, features):
    """Our seconds, and those of the faster peer."""
    rng = np.random.default_rng(0)
    x, y = rng.random((rows, predictors)), rng.random((rows, features))
    k = min(30, rows // 6) if window == "narrow" else int(0.3 * rows)
    dense = 1e-9 * rows * (10 + predictors / 2 + features / 50)
    searched = 1e-9 if predictors <= TREE_PREDICTORS else 1e-9 * rows * (1 + predictors / 20)

    def ours(at):
        return gs.loess(x, y, at=at, neighbors=k, degree=0, normalize=False)

    def peer(means, at):
        return means(x, y, x if at is None else at, k)

    if rows <= 3000 or (predictors == 1 and (rows <= 30_000 or features == 1)):
        ours(None)  # numba may have to compile
    fit, seconds = scaled_up(ours, x, searched if window == "narrow" or predictors == 1 else dense)
    peers = [(dense_means, dense)] if window == "wide" or rows <= 3000 else []
    if window == "narrow":
        search = by_tree if predictors <= TREE_PREDICTORS else by_brute_force
        peers.append((partial(nearest_means, search), searched))
    times = []
    for means, guess in peers:
        theirs, peer_seconds = scaled_up(partial(peer, means), x, guess)
        both = min(len(fit), len(theirs))
        np.testing.assert_allclose(fit[:both], theirs[:both], rtol=0, atol=1e-6)
        times.append(peer_seconds)
    return seconds, min(times)


def short(seconds):
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.2g} {unit}"
    return f"{float(f'{seconds * 1e3:.2g}'):g} ms"


def draw(results, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(
        2, len(PREDICTORS), figsize=(14, 6.6), sharex=True, sharey=True, layout="constrained"
    )
    for panel, (window, predictors) in zip(panels.flat, product(WINDOWS, PREDICTORS), strict=True):
        logs = np.full((len(ROWS), len(FEATURES)), np.nan)
        for (i, rows), (j, features) in product(enumerate(ROWS), enumerate(FEATURES)):
            if times := results.get(str((window, predictors, rows, features))):
                ratio = times[1] / times[0]
                logs[i, j] = np.log10(ratio)
                style = {
                    "ha": "center",
                    "va": "center",
                    "color": "white" if abs(logs[i, j]) > 0.9 else "black",
                }
                label = f"{float(f'{ratio:.2g}'):,g}×"
                panel.text(j, i + 0.15, label, fontsize=min(10, 52 / len(label)), **style)
                panel.text(j, i - 0.2, short(times[0]), fontsize=7.5, **style)
        image = panel.imshow(logs, cmap="RdBu", vmin=-1.5, vmax=1.5, origin="lower", aspect="auto")
        panel.set_xticks(range(len(FEATURES)), [f"{count:,}" for count in FEATURES])
        panel.set_yticks(range(len(ROWS)), [f"{count:,}" for count in ROWS])
        panel.set(xlabel="Features", ylabel=f"{WINDOWS[window]}\n\nRows")
        panel.label_outer()
        if window == "narrow":
            panel.set_title(f"{predictors} predictor{'s' * (predictors > 1)}")
    bar = figure.colorbar(image, ax=panels, extend="both", shrink=0.6, pad=0.01)
    bar.set_ticks([-1, 0, 1], labels=["10× slower", "equal", "10× faster"])
    figure.suptitle("Speed-up over a few lines of NumPy, SciPy or scikit-learn, and our time")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no cell after this long")
    parser.add_argument("--results", type=Path, default=Path(tempfile.gettempdir(), "gpusmooth_map.json"))
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    cells = [cell for cell in product(WINDOWS, PREDICTORS, ROWS, FEATURES) if cell[2] * cell[3] <= MOST_CELLS]
    end = time.monotonic() + arguments.seconds
    for cell in cells:
        if str(cell) in results:
            continue
        if time.monotonic() > end:
            print(f"{len(cells) - len(results)} cells are left. Run this again to go on.")
            return
        ours, theirs = results[str(cell)] = measure(*cell)
        print(f"{cell}: {short(ours)} beside {short(theirs)}, {theirs / ours:.2f}×", flush=True)
        arguments.results.write_text(json.dumps(results))
    draw(results, Path(__file__).parents[1] / "docs" / "map.png")


if __name__ == "__main__":
    main()
