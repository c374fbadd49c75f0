"""Conversion between the two usual measures of a Gaussian's width."""

from typing import Any

import numpy as np

from .._backend.cuda import own_card
from .._data.arrays import as_array
from .._local.kernels import FWHM_PER_SIGMA
from .hints import Container, Widths


def sigma_to_fwhm(sigma: Widths) -> Container:
    """Return the full width at half maximum of Gaussians with standard deviation `sigma`.

    Parameters
    ----------
    sigma : float, time delta or array
        Of any shape, in any container.

    Returns
    -------
    float, time delta or array
        `sigma` times √(8 ln 2), with its shape and labels.

    Examples
    --------
    >>> sigma_to_fwhm(1)
    2.3548200450309493
    """
    with own_card(sigma):
        return _scalable(sigma) * FWHM_PER_SIGMA


def fwhm_to_sigma(fwhm: Widths) -> Container:
    """Return the standard deviation of Gaussians with full width at half maximum `fwhm`.

    Parameters
    ----------
    fwhm : float, time delta or array
        Of any shape, in any container.

    Returns
    -------
    float, time delta or array
        `fwhm` divided by √(8 ln 2), with its shape and labels.

    Examples
    --------
    >>> fwhm_to_sigma([4, 8]).round(3)
    array([1.699, 3.397])
    """
    with own_card(fwhm):
        return _scalable(fwhm) / FWHM_PER_SIGMA


def _scalable(width: Any) -> Any:
    if isinstance(width, list | tuple | str):
        width = as_array(width, "the width", dates=True)
    if hasattr(width, "as_unit") and width.unit != "ns":  # pandas' Timedelta
        return width.as_unit("us")
    if getattr(getattr(width, "dtype", None), "kind", "") == "m":
        # A time delta is rounded to its unit, so 3 days must not stay in days.
        return width + np.timedelta64(0, "us")
    return width
