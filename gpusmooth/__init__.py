"""Smooth thousands of features at once: LOESS, kernel regression and Gaussian filters."""

from importlib import import_module
from types import ModuleType

from ._api.correct_drift import correct_drift
from ._api.fits import fit_kernel, fit_loess
from ._api.gaussian_smooth import gaussian_smooth
from ._api.loess_fit import LoessFit, TrendTest
from ._api.normalize_cyclic import normalize_cyclic
from ._api.select import BandwidthSelection, SpanSelection, select_bandwidth, select_span
from ._api.smoothers import kernel_smooth, loess
from ._api.which_device import DeviceChoice, which_device
from ._api.widths import fwhm_to_sigma, sigma_to_fwhm
from ._config import config
from ._drift.result import DriftCorrection, DriftReport, DriftStatus
from ._inference.tasks import FitStatus

__all__ = [
    "BandwidthSelection",
    "DeviceChoice",
    "DriftCorrection",
    "DriftReport",
    "DriftStatus",
    "FitStatus",
    "LoessFit",
    "SpanSelection",
    "TrendTest",
    "config",
    "correct_drift",
    "fit_kernel",
    "fit_loess",
    "fwhm_to_sigma",
    "gaussian_smooth",
    "kernel_smooth",
    "loess",
    "normalize_cyclic",
    "select_bandwidth",
    "select_span",
    "sigma_to_fwhm",
    "which_device",
]


def __getattr__(name: str) -> ModuleType:
    """These need an extra of the same name, and so are imported on first use."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._data.extras import needs_extra

    with needs_extra(name):
        return import_module(f".{name}", __name__)
