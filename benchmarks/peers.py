"""Other tools doing the same jobs. Each returns its result and the seconds that the whole job takes."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import timed


def looped(fit_one, x, y, sample):
    """Fit the first `sample` features one by one, without their gaps, and scale the time up."""
    table = y.reshape(len(y), -1)
    sample = min(sample, table.shape[1])
    present = [np.isfinite(table[:, f]) for f in range(sample)]
    inputs = [((x[:, f] if x.ndim == 2 else x)[rows], table[rows, f]) for f, rows in enumerate(present)]
    fits, seconds = timed(lambda: [fit_one(*pair) for pair in inputs], fewest=2)
    result = np.full((len(table), sample), np.nan)
    for f, (rows, fit) in enumerate(zip(present, fits, strict=True)):
        result[rows, f] = fit
    return result.reshape(len(y), *[-1] * (y.ndim - 1)), seconds * table.shape[1] / sample


def fastlowess(x, y, span=0.3, iterations=0, delta=0.0, sample=200):
    """The classic method, with whichever of its serial and parallel modes is faster."""
    from fastlowess import Lowess

    def run(parallel):
        options = {"boundary_policy": "noboundary", "scaling_method": "mar", "parallel": parallel}
        model = Lowess(fraction=span, iterations=iterations, delta=delta, **options)
        return looped(lambda a, b: model.fit(a, b).y, x, y, sample)

    return min(run(True), run(False), key=lambda outcome: outcome[1])


def statsmodels(x, y, span=0.3):
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return looped(lambda a, b: lowess(b, a, frac=span, it=0, return_sorted=False), x, y, 20)


R_LOESS = """
data <- as.matrix(read.table("in.txt")); x <- data[, 1:2]
seconds <- system.time(fits <- apply(data[, -(1:2)], 2, function(y)
    fitted(loess(y ~ x, span = 0.3, degree = 2, surface = "direct", statistics = "none"))))[["elapsed"]]
write.table(format(fits, digits = 17), "out.txt", quote = FALSE, row.names = FALSE, col.names = FALSE)
cat(seconds)
"""


def r_loess(x, y, sample=4):
    if shutil.which("Rscript") is None:
        raise ModuleNotFoundError("R is not installed")
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "in.txt"), np.hstack([x, y[:, :sample]]))
        Path(folder, "fit.R").write_text(R_LOESS)
        seconds = subprocess.run(["Rscript", "fit.R"], cwd=folder, capture_output=True, check=True).stdout
        return np.loadtxt(Path(folder, "out.txt")), float(seconds) * y.shape[1] / sample


def dense_numpy(x, y, bandwidth, most_pairs=16_000_000):
    """Where all of W would take gigabytes, this makes its first rows and scales the time up."""
    at = x[: most_pairs // len(x)]

    def smooth():
        weights = np.exp(-0.5 * ((at[:, None] - x) / bandwidth) ** 2)
        return weights @ y / weights.sum(axis=1, keepdims=True)

    result = np.full(y.shape, np.nan)
    result[: len(at)], seconds = timed(smooth)
    return result, seconds * len(x) / len(at)


def opencv(images, sigma):
    import cv2

    side = 2 * int(4 * sigma + 0.5) + 1

    def smooth():
        result = np.empty_like(images)
        for image, out in zip(images, result, strict=True):
            cv2.GaussianBlur(image, (side, side), sigma, dst=out, borderType=cv2.BORDER_REFLECT)
        return result

    return timed(smooth)


def scipy_ndimage(volumes, sigma):
    from scipy.ndimage import gaussian_filter

    return timed(lambda: gaussian_filter(volumes, sigma, axes=(1, 2, 3), truncate=4))
