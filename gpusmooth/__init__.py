"""Smooth thousands of features at once: LOESS, kernel regression and Gaussian filters."""

from ._backend.device import DeviceChoice, which_device
from ._config import config
from ._correct_drift import DriftCorrection, DriftReport, correct_drift
from ._drift.removal import DriftStatus
from ._gaussian_smooth import gaussian_smooth
from ._kernel_smooth import kernel_smooth
from ._loess import loess
from ._normalize_cyclic import normalize_cyclic
from ._widths import fwhm_to_sigma, sigma_to_fwhm

__all__ = [
    "DeviceChoice",
    "DriftCorrection",
    "DriftReport",
    "DriftStatus",
    "config",
    "correct_drift",
    "fwhm_to_sigma",
    "gaussian_smooth",
    "kernel_smooth",
    "loess",
    "normalize_cyclic",
    "sigma_to_fwhm",
    "which_device",
]
