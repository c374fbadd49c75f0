"""The kernels, and the rule that turns a bandwidth into a window.

The formulas are branch-free arithmetic, so that the same source serves arrays and compiled loops.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import FunctionType
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend.arrays import NUMPY, Array, Namespace, namespace, norm, zero_unless
from .._backend.fusion import elementwise

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
# exp(-u²/2) is below float64's precision from this u² on.
GAUSSIAN_CUT = 74.0
# Distances this close to the bandwidth, relatively, are ties. Otherwise rounding, and so
# the units of x, would decide which of two equally distant rows is inside a window.
RIM = 1e-10
# Four units of float64 rounding, and the largest share of a window that is put down to rounding.
ROUNDING = 2.0**-50
MOST_ROUNDING = 1e-6

Profile = Callable[[Any], Any]
xp: Namespace = NUMPY  # in a profile, whichever library or compiler runs it
TRUNCATE = 1.0  # in a profile, its kernel's `truncate`


def _tricube(u: Any) -> Any:
    """(1 − u³)³ in place, which for arrays is a quarter faster."""
    u *= u * u
    u *= -1.0
    u += 1.0
    u *= u * u
    return u


def _truncated_gaussian(u: Any) -> Any:
    return xp.exp(u * u * (-0.5 * TRUNCATE * TRUNCATE))


# Weight against u = distance / bandwidth, falling from 1 at u = 0 and cut at u = 1. It may overwrite u.
# One entry is all that a kernel needs: the engines work out from the formula whether they can take it.
PROFILES: dict[str, Profile | None] = {
    "tricube": _tricube,
    "epanechnikov": lambda u: 1.0 - u * u,
    "biweight": lambda u: (1.0 - u * u) * (1.0 - u * u),
    "triweight": lambda u: (1.0 - u * u) * (1.0 - u * u) * (1.0 - u * u),
    "triangular": lambda u: 1.0 - u,
    "cosine": lambda u: xp.cos(0.5 * math.pi * u),
    "uniform": lambda u: 1.0 + 0.0 * u,
    "gaussian": None,  # it has no end, and is weighed by `gaussian_exponent`
}
KernelName = Literal[
    "tricube", "epanechnikov", "biweight", "triweight", "triangular", "cosine", "uniform", "gaussian"
]


def gaussian_exponent(distance: Any, nearest: Any, scale: Any) -> Any:
    """Log weight relative to the nearest row, so that far from the data nothing underflows."""
    return ((nearest - distance) * scale) * ((nearest + distance) * (0.5 * scale))


@dataclass(frozen=True)
class Kernel:
    """An entry of `PROFILES`, and what follows from its formula."""

    name: str
    truncate: float | None = None  # makes the Gaussian a compact kernel, whose bandwidth is this many σ

    @cached_property
    def compact(self) -> bool:
        return PROFILES[self.name] is not None or self.truncate is not None

    @cached_property
    def vanishes(self) -> bool:
        """Whether a row at the bandwidth has no weight."""
        return self.compact and bool(abs(self.profile(NUMPY)(1.0)) < RIM)

    @cached_property
    def polynomial(self) -> tuple[float, ...]:
        """The profile's coefficients from u⁰ up, or none if it is not a polynomial."""
        try:
            return tuple(self.profile(None)(np.polynomial.Polynomial([0.0, 1.0])).coef.tolist())
        except (AttributeError, TypeError, ValueError):  # it needs more than sums and products
            return ()

    @cached_property
    def fwhm(self) -> float:
        """The full width at half maximum, in bandwidths, by bisection."""
        if not self.compact:
            return FWHM_PER_SIGMA
        inside, outside = 0.0, 1.0
        for _ in range(60):
            middle = 0.5 * (inside + outside)
            if self.profile(NUMPY)(middle) >= 0.5:
                inside = middle
            else:
                outside = middle
        return 2.0 * inside

    def profile(self, library: Namespace | None) -> Profile:
        """The formula of a compact kernel, with `library` as its `xp`."""
        return _in_library(PROFILES[self.name] or _truncated_gaussian, library, self.truncate)


@cache
def _in_library(profile: FunctionType, library: Namespace | None, truncate: float | None) -> Profile:
    names = {**profile.__globals__, "xp": library, "TRUNCATE": truncate}
    return FunctionType(profile.__code__, names, profile.__name__)


KERNELS = {name: Kernel(name) for name in PROFILES}


class Windows(NamedTuple):
    """Where the kernel lies around each target. All have shape (g, t)."""

    nearest: Array  # the distance to the nearest row
    scale: Array  # from distance to u; 0 makes all rows within reach weigh equally
    reach: Array  # the last distance that has weight
    rounding: Array  # the difference in x that rounding could explain

    def as_columns(self) -> "Windows":
        """Shaped to broadcast against (g, t, r) distances."""
        return Windows(*(field[..., None] for field in self))


def window_rule(kernel: Kernel, adaptive: bool, where: Any, hypot: Any) -> Callable[..., Any]:
    """Make `window` from the `where` and `hypot` of arrays or of scalars."""
    compact = kernel.compact
    vanishes = kernel.vanishes
    gaussian_reach = GAUSSIAN_CUT**0.5

    def window(h: Any, nearest: Any, size: Any) -> tuple[Any, Any, Any]:
        """The scale, reach and rounding for a bandwidth h, at a target that is `size` from the origin."""
        rounding = where(ROUNDING * size < MOST_ROUNDING * h, ROUNDING * size, MOST_ROUNDING * h)
        slack = RIM * h + rounding
        flat = h <= 0.0
        if not compact:
            reach = hypot(nearest, gaussian_reach * h) + slack
        elif not vanishes:
            reach = h + slack
        elif adaptive:
            # If even the nearest row is at the bandwidth, the rows there weigh equally instead of not at all.
            flat = nearest >= h - slack
            reach = where(flat, h + slack, h - slack)
        else:
            reach = h - slack
        return where(flat, 0.0, 1.0 / h), reach, rounding

    return window


@elementwise
def windows_of(kernel: Kernel, adaptive: bool, h: Array, nearest: Array, at: Sequence[Array]) -> Windows:
    """The window rule for the (g, t) bandwidths `h` of the targets `at`."""
    xp = namespace(h)
    return Windows(nearest, *window_rule(kernel, adaptive, xp.where, xp.hypot)(h, nearest, norm(at)))


@elementwise
def kernel_weights(kernel: Kernel, distances: Array, windows: Windows) -> Array:
    """The weight at each distance, against which `windows` broadcast."""
    xp = namespace(distances)
    weights: Array
    if kernel.compact:
        weights = kernel.profile(xp)(distances * windows.scale)
    else:
        weights = xp.exp(gaussian_exponent(distances, windows.nearest, windows.scale))
    return zero_unless(distances <= windows.reach, weights)
