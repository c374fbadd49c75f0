"""Pictures of results. Each function draws on the matplotlib axes given, or on new ones, and returns them."""

from ._drift import drift, drift_rsd

__all__ = ["drift", "drift_rsd"]
