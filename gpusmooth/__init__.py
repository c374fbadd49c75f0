"""Smooth thousands of features at once: LOESS, kernel regression and Gaussian filters."""

from ._config import config
from ._gaussian_smooth import gaussian_smooth
from ._kernel_smooth import kernel_smooth
from ._loess import loess
from ._widths import fwhm_to_sigma, sigma_to_fwhm

__all__ = ["config", "fwhm_to_sigma", "gaussian_smooth", "kernel_smooth", "loess", "sigma_to_fwhm"]
