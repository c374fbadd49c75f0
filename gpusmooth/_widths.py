"""Conversion between the two usual measures of a Gaussian's width."""

import math
from typing import Any

import numpy as np

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def sigma_to_fwhm(sigma: Any) -> Any:
    """Return the full width at half maximum of Gaussians with standard deviation `sigma`.

    Examples
    --------
    >>> sigma_to_fwhm(1)
    2.3548200450309493
    """
    return _scalable(sigma) * FWHM_PER_SIGMA


def fwhm_to_sigma(fwhm: Any) -> Any:
    """Return the standard deviation of Gaussians with full width at half maximum `fwhm`.

    Examples
    --------
    >>> fwhm_to_sigma([4, 8]).round(3)
    array([1.699, 3.397])
    """
    return _scalable(fwhm) / FWHM_PER_SIGMA


def _scalable(width: Any) -> Any:
    if isinstance(width, list | tuple):
        width = np.asarray(width)
    if isinstance(width, np.ndarray | np.timedelta64) and width.dtype.kind == "m":
        # A time delta is rounded to its unit, so 3 days must not stay in days.
        return width + np.timedelta64(0, "us")
    return width
