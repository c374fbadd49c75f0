"""The jobs that gpu.py times, each beside the plain CuPy that a user would write instead."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import cupy as cp
import cupyx
import dense_cupy
import numpy as np
from cupyx.scipy.ndimage import gaussian_filter
from timing import duration, timed

import gpusmooth as gs

SAMPLED_FEATURES = 10
# Seconds on one H100, and for images the speed-up over cupyx.
GOALS = {"shared": 0.003, "robust": 0.05, "missing": 0.15, "images": 5}


def synchronised(call, fewest=3):
    """The result, and the best warm time."""

    def finished():
        result = call()
        cp.cuda.Device().synchronize()
        return result

    finished()
    return timed(finished, 0.2, fewest)


@lru_cache(2)
def table(rows, features, missing=0.0):
    """Made on the host, so that cuRAND is not needed."""
    rng = np.random.default_rng(rows)
    x, y = cp.asarray(rng.random(rows)), 0.3 * cp.asarray(rng.standard_normal((rows, features)))
    y += cp.sin(6 * x)[:, None]
    if missing:
        y = cp.where(cp.asarray(rng.random(y.shape, np.float32) < missing), cp.nan, y)
    return x, y


def grid(*shape):
    return cp.asarray(np.random.default_rng(0).random(shape, np.float32))


def difference(ours, theirs):
    return float(cp.abs(ours[..., : theirs.shape[-1]] - theirs).max() / (theirs.max() - theirs.min()))


def loess_beside_dense(size, missing, iterations, goal):
    x, y = table(*size, missing)
    fit, seconds = synchronised(partial(gs.loess, x, y, iterations=iterations))
    some, dense = (y[:, :SAMPLED_FEATURES], dense_cupy.loess_with_gaps) if missing else (y, dense_cupy.loess)
    theirs, dense_seconds = synchronised(partial(dense, x, some, iterations=iterations), 2)
    dense_seconds *= y.size / some.size
    return (
        f"{duration(seconds)} (goal {duration(goal)}); dense CuPy {duration(dense_seconds)}, "
        f"{dense_seconds / seconds:.1f}×; difference {difference(fit, theirs):.0e}"
    )


def images_beside_cupyx(shape):
    y, sigma = grid(*shape), gs.fwhm_to_sigma(12)
    ours = partial(gs.gaussian_smooth, y, sigma=sigma, axes=(1, 2), mode="reflect", truncate=4)
    fit, seconds = synchronised(ours)
    theirs, peer_seconds = synchronised(partial(gaussian_filter, y, (0, sigma, sigma)))
    _, dense_seconds = synchronised(partial(dense_cupy.gaussian, y, sigma), 2)
    return (
        f"{duration(seconds)}; cupyx {duration(peer_seconds)}, {peer_seconds / seconds:.1f}× "
        f"(goal {GOALS['images']}×); dense CuPy {duration(dense_seconds)}; "
        f"difference {difference(fit, theirs):.0e}"
    )


def from_the_host(size, missing, iterations):
    x, y = table(*size, missing)
    host, pinned = y.get(), cupyx.empty_pinned(y.shape, y.dtype)
    _, streamed = synchronised(partial(gs.loess, x, host, iterations=iterations, device="cuda"), 2)
    _, plain = synchronised(lambda: cp.asarray(host).get(), 2)
    _, link = synchronised(lambda: (y.get(out=pinned), y.set(pinned)), 2)
    return f"{duration(streamed)}; plain copies alone {duration(plain)}, pinned ones {duration(link)}"


def as_study(x, y):
    order = np.arange(len(x))
    return cp.exp(y + 10), order, order % 100 % 9 == 0, order // 100


def as_expression(x, y):
    return (y + 2 + 12 * x[:, None],)


def as_counts(x, y):
    return x, cp.asarray(np.random.default_rng(0).poisson(np.exp(1 + y.get())))


def in_space(predictors, x, y):
    return cp.asarray(np.random.default_rng(0).random((len(x), predictors))), y.astype(np.float32)


def in_groups(x, y, **options):
    return gs.loess(x, y, groups=np.random.default_rng(0).integers(0, len(x) // 45 + 1, len(x)), **options)


class Job(NamedTuple):
    function: Callable
    shape: tuple[int, int]
    options: dict | None = None
    missing: float = 0.0
    arrange: Callable = lambda x, y: (x, y)

    def call(self, shape):
        return partial(self.function, *self.arrange(*table(*shape, self.missing)), **self.options or {})


MAIN, ROBUST = (2000, 50_000), {"iterations": 3}
NEAREST = {"neighbors": 30, "degree": 0}
JOBS = {
    "shared": Job(gs.loess, MAIN),
    "robust": Job(gs.loess, MAIN, ROBUST),
    "missing": Job(gs.loess, MAIN, ROBUST, missing=0.1),
    "small": Job(gs.loess, (100, 1)),
    "odd sizes": Job(gs.loess, (777, 7000)),
    "gaps": Job(gs.loess, MAIN, missing=0.1),
    "tiny": Job(gs.loess, (30, 1_000_000), {"span": 0.75, **ROBUST}, missing=0.05),
    "tall, degree 2": Job(gs.loess, (20_000, 5000), {"degree": 2}),
    "tall, robust": Job(gs.loess, (10_000, 1000), ROBUST),
    "tall, Gaussian": Job(gs.kernel_smooth, (30_000, 600), {"bandwidth": 0.05}),
    "million": Job(gs.loess, (1_000_000, 1)),
    "long, Gaussian": Job(gs.loess, (200_000, 20), {"kernel": "gaussian"}, missing=0.1),
    "float32": Job(gs.loess, MAIN, arrange=lambda x, y: (x, y.astype(np.float32))),
    "axis=1": Job(gs.loess, MAIN, {"axis": 1}, arrange=lambda x, y: (x, y.T.copy())),
    "kernel_smooth": Job(gs.kernel_smooth, MAIN, {"bandwidth": 0.01}),
    "select_span": Job(gs.select_span, MAIN),
    "fit and band": Job(lambda x, y: gs.fit_loess(x, y).interval(), MAIN),
    "test": Job(lambda x, y: gs.fit_loess(x, y).test(), MAIN),
    "groups": Job(in_groups, (225_000, 1), ROBUST),
    "counts": Job(
        gs.loess, (1600, 3000), {"family": "poisson", "at": np.linspace(0, 1, 100)}, arrange=as_counts
    ),
    "correct_drift": Job(gs.correct_drift, (1000, 20_000), missing=0.05, arrange=as_study),
    "normalize_cyclic": Job(gs.normalize_cyclic, (20_000, 100), arrange=as_expression),
    "paired": Job(
        gs.loess,
        (20_000, 500),
        {"paired": True, "surface": "interpolate", **ROBUST},
        arrange=lambda x, y: (y[::-1].copy(), y),
    ),
    "surface": Job(gs.loess, (4000, 500), {"degree": 2}, arrange=lambda x, y: (y[:, :2], y)),
    "plane": Job(
        gs.loess, (40_000, 1), {"degree": 2, "surface": "interpolate"}, arrange=partial(in_space, 2)
    ),
    "spots": Job(gs.loess, (100_000, 500), NEAREST, arrange=partial(in_space, 2)),
    "spots, Gaussian": Job(
        gs.kernel_smooth, (100_000, 500), {"bandwidth": 0.0032, "truncate": 4}, arrange=partial(in_space, 2)
    ),
    "embedding": Job(gs.loess, (20_000, 500), NEAREST, arrange=partial(in_space, 30)),
}


def measurements(small):
    """Yield each job's name and a function that measures it. If `small`, the sizes suit a rehearsal."""

    def sized(*shape):
        return (
            tuple(min(side, 120 if axis == 0 else 12) for axis, side in enumerate(shape)) if small else shape
        )

    card = cp.cuda.runtime.getDeviceProperties(cp.cuda.Device().id)["name"].decode()
    yield "machine", lambda: f"{card}, CuPy {cp.__version__}, {os.cpu_count()} host cores"
    yield (
        "start and self-test",
        lambda: duration(
            timed(partial(gs.which_device, gs.gaussian_smooth, [0], sigma=1, device="cuda"), 0, 1)[1]
        ),
    )

    main = sized(*MAIN)
    settings = {"shared": (0.0, 0), "robust": (0.0, 3), "missing": (0.1, 3)}
    for name, setting in settings.items():
        yield f"{name} {main}", partial(loess_beside_dense, main, *setting, GOALS[name])
    images = (2, 40, 40) if small else (256, 1024, 1024)
    yield f"images {images}", partial(images_beside_cupyx, images)
    for name, setting in settings.items():
        yield f"{name}, from the host", partial(from_the_host, main, *setting)

    for name, job in JOBS.items():
        if name not in settings:
            shape = sized(*job.shape)
            yield (
                f"{name} {shape}",
                lambda job=job, shape=shape: duration(synchronised(job.call(shape), 2)[1]),
            )
    volumes = (2, 9, 11, 9) if small else (200, 91, 109, 91)
    smooth = partial(gs.gaussian_smooth, fwhm=4, axes=(1, 2, 3))
    yield f"volumes {volumes}", lambda: duration(synchronised(partial(smooth, grid(*volumes)))[1])
