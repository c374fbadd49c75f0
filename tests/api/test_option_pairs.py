"""Every pair of options gives the brute-force fit, or a refusal that names both."""

from itertools import combinations

import numpy as np
import pytest
import reference
from conftest import forced, library
from numpy.testing import assert_allclose

import gpusmooth as gs

ROWS, FEATURES, TARGETS = 72, 2, 5


def with_gaps(case, rng):
    case["y"] = np.where(rng.random(case["y"].shape) < 0.1, np.nan, case["y"])


def with_two_predictors(case, rng):
    case["x"] = np.column_stack([case["x"], rng.uniform(0, 1, ROWS)])
    case["at"] = np.column_stack([case["at"], rng.uniform(0.1, 0.9, TARGETS)])


def with_own_x(case, rng):
    case |= {"x": rng.uniform(0, 1, (ROWS, FEATURES)), "paired": True}


def with_totals(family, shape):
    return lambda case, rng: case.update(family=family, totals=rng.integers(40, 90, shape))


def given(**options):
    return lambda case, rng: case.update(options)


# Those with the same first word exclude each other.
COMMON = {
    "groups": lambda case, rng: case.update(groups=rng.permutation(ROWS) % 5 // 3),
    "period": given(period=0.9),
    "family poisson": given(family="poisson"),
    "family poisson totals": with_totals("poisson", ROWS),
    "family binomial": with_totals("binomial", (ROWS, FEATURES)),
    "iterations": given(iterations=1),
    "weights": lambda case, rng: case.update(weights=rng.uniform(0.5, 2, ROWS)),
    "weights own": lambda case, rng: case.update(weights=rng.uniform(0.5, 2, (ROWS, FEATURES))),
    "gaps": with_gaps,
    "x two": with_two_predictors,
    "x paired": with_own_x,
    "degree": given(degree=2),
    "extrapolate constant": given(extrapolate="constant"),
    "extrapolate nan": given(extrapolate="nan"),
    "at rows": given(at=None),
}
OPTIONS = {
    "loess": COMMON
    | {
        "min_bandwidth": given(min_bandwidth=0.33),
        "kernel": given(kernel="gaussian"),
        "span wide": given(span=1.5),
        "span neighbors": given(span=0.3, neighbors=20),
    },
    "kernel_smooth": COMMON
    | {"kernel": given(kernel="tricube", bandwidth=0.44), "truncate": given(truncate=2.2)},
}
WINDOWS = {"loess": {"span": 0.6}, "kernel_smooth": {"bandwidth": 0.2, "degree": 1}}
REFUSED = {
    ("family", "iterations"): "family=.* iterations",
    ("period", "extrapolate"): "period .* extrapolate",
    ("x two", "min_bandwidth"): "min_bandwidth .* several predictors .* normalize",
    ("kernel", "truncate"): "truncate .* kernel",
}
PAIRS = [
    (function, *pair)
    for function, options in OPTIONS.items()
    for pair in combinations(options, 2)
    if pair[0].split()[0] != pair[1].split()[0]
]


def check(xp, function, first, second):
    rng = np.random.default_rng(PAIRS.index((function, first, second)))
    x = rng.uniform(0, 1, ROWS)
    y = rng.poisson(12 + 6 * np.sin(7 * x[:, None] + np.arange(FEATURES))).astype(float)
    case = {"x": x, "y": y, "at": np.linspace(-0.02, 1.02, TARGETS), **WINDOWS[function]}
    # Other options must find a target for each predictor.
    for name in sorted((first, second), key=lambda name: name == "at rows"):
        OPTIONS[function][name](case, rng)
    x, y = case.pop("x"), case.pop("y")
    for (one, other), message in REFUSED.items():
        if first.startswith(one) and second.startswith(other):
            with pytest.raises(ValueError, match=message):
                getattr(gs, function)(x, y, **case)
            return
    expected = getattr(reference, function)(x, y, **case)
    found = xp.call(getattr(gs, function), x, y, **case)
    assert_allclose(found, expected, rtol=0, atol=1e-9 * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize(("function", "first", "second"), PAIRS)
def test_every_pair(function, first, second):
    with forced(("shared", "tiled")[PAIRS.index((function, first, second)) % 2]):
        check(library("numpy"), function, first, second)


@pytest.mark.parametrize(("function", "first", "second"), PAIRS[::11])
@pytest.mark.parametrize("name", ["strict", "cupy"])
def test_some_pairs_on_other_devices(name, function, first, second):
    check(library(name), function, first, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"period": 1, "surface": "interpolate"}, "period.* surface='interpolate'"),
        ({"totals": np.ones(20)}, "totals .* family"),
        ({"family": "symmetric"}, "family must be one of 'gaussian', 'poisson', 'binomial'"),
        ({"period": [1, 2]}, r"one per predictor \(1\)"),
        ({"period": 0}, "period must be positive"),
        ({"min_bandwidth": [1, 2]}, "min_bandwidth must be one length"),
    ],
)
def test_other_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gs.loess(np.arange(20), np.ones(20), **options)
