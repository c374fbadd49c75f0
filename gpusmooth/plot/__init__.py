"""Pictures of results. Each function draws on the matplotlib axes given, or on new ones, and returns them."""

from .._data.extras import needs_extra

with needs_extra("plot"):
    from ._drift import drift, drift_rsd
    from ._drift_overview import drift_overview
    from ._fits import fit, residuals, spans
    from ._heatmap import heatmap
    from ._images import images
    from ._scores import scores

__all__ = ["drift", "drift_overview", "drift_rsd", "fit", "heatmap", "images", "residuals", "scores", "spans"]
