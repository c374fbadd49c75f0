"""Separable Gaussian filtering as banded matrix products."""
