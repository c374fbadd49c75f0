"""Which cells count as present, and which weights are an error."""

from .._backend.arrays import Array, namespace


def is_present(y: Array | None = None, x: Array | None = None, *, weights: Array | None = None) -> Array:
    """Where all that is given is finite, and the weight above 0. Masks and NaT have become NaN by now."""
    first, *others = (namespace(array).isfinite(array) for array in (y, x, weights) if array is not None)
    present: Array = first
    for other in others:
        present = present & other
    return present if weights is None else present & (weights > 0)


def filled(x: Array, known: Array) -> Array:
    """Give (g, n) rows without a known x that of the highest row, where they disturb no range."""
    xp = namespace(x)
    highest = xp.max(xp.where(known, x, -xp.inf), axis=1, keepdims=True)
    return xp.where(known, x, xp.where(xp.isfinite(highest), highest, 0.0))


def lowest_weight(weights: Array) -> Array:
    xp = namespace(weights)
    return xp.min(xp.where(xp.isfinite(weights), weights, 0.0))


def refuse_negative(lowest: float) -> None:
    if lowest < 0:
        raise ValueError(f"weights must not be negative; got {lowest}. Use 0 to leave a row out")
