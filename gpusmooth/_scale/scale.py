"""How a table's values relate to natural logarithms of intensities."""

import math
from typing import Any, NamedTuple

from .._backend.arrays import Array, namespace
from .._data.options import positive_number


class Scale(NamedTuple):
    log_base: float | None  # None for linear values
    zeros_missing: bool = True  # always so for linear values

    @property
    def unit(self) -> float:
        """Natural logarithms per unit of a logged value."""
        return math.log(self.log_base or math.e)

    def logs(self, y: Array) -> Array:
        """Natural logarithms in a new array, not finite where a value is missing."""
        xp = namespace(y)
        if self.log_base is None:
            return xp.log(y)
        if self.zeros_missing:
            return xp.where(y == 0, math.nan, y * self.unit)
        return y * self.unit

    def values(self, logs: Array) -> Array:
        """The inverse of `logs`."""
        if self.log_base is None:
            return namespace(logs).exp(logs)
        return logs / self.unit


def checked_log_base(log_base: Any) -> float | str | None:
    if log_base is None:
        return None
    if isinstance(log_base, str):
        if log_base != "auto":
            raise ValueError(
                f"log_base must be a number, None for linear values, or 'auto'; got {log_base!r}"
            )
        return log_base
    base = positive_number(log_base, "log_base")
    if base <= 1:
        raise ValueError(f"log_base must be above 1, such as 2 or 10; got {base:g}")
    return base


def refuse_negative_values(count: int) -> None:
    """For a linear table that holds `count` of them."""
    if count:
        raise ValueError(
            f"y holds negative intensities ({count} of them), which have no logarithm. "
            "If y is already logged, pass its log_base; otherwise set them to 0 or NaN"
        )
