"""Which weights make a row present, and which are an error."""

from .._backend.arrays import Array, namespace


def positive(weights: Array) -> Array:
    return (weights > 0) & namespace(weights).isfinite(weights)


def lowest_weight(weights: Array) -> Array:
    xp = namespace(weights)
    return xp.min(xp.where(xp.isfinite(weights), weights, 0.0))


def refuse_negative(lowest: float) -> None:
    if lowest < 0:
        raise ValueError(f"weights must not be negative; got {lowest}. Use 0 to leave a row out")
