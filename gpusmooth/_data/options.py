"""Checks of single options. Each error names the argument, the value seen and what would do."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from .._backend.arrays import HostArray, to_host
from .arrays import as_array, as_floats

Text = TypeVar("Text", bound=str)


def one_of(value: Text, name: str, choices: Collection[str]) -> Text:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def whole_number(value: Any, name: str, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if int(value) < least or (most is not None and int(value) > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}; got {value}")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def positive_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be positive and finite; got {value}")
    return float(value)


def positive_numbers(value: Any, name: str, or_zero: bool = False) -> HostArray:
    """A NumPy array of any shape."""
    numbers = np.asarray(as_floats(to_host(as_array(value, name))))
    good = np.isfinite(numbers) & (numbers >= 0 if or_zero else numbers > 0)
    if not good.all():
        wanted = "zero or positive" if or_zero else "positive"
        raise ValueError(f"{name} must be {wanted} and finite; got {numbers[~good][0]}")
    return numbers


def one_per(numbers: HostArray, name: str, count: int, thing: str) -> tuple[float, ...]:
    if numbers.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one number, or one per {thing} ({count}); got shape {numbers.shape}"
        )
    return tuple(np.broadcast_to(numbers, count).tolist())


def axis_of(value: Any, name: str, dimensions: int) -> int:
    if type(value) is int and -dimensions <= value < dimensions:
        return value % dimensions  # without the cost of wording an error
    return (
        whole_number(value, f"{name}, for y with {dimensions} dimensions,", -dimensions, dimensions - 1)
        % dimensions
    )


def given_width(name: str, width: Any, fwhm: Any) -> tuple[str, Any]:
    """The name and value of whichever was given, of a width and its alternative `fwhm`."""
    if (width is None) == (fwhm is None):
        raise ValueError(f"give exactly one of {name} and fwhm; got {name}={width!r} and fwhm={fwhm!r}")
    return (name, width) if fwhm is None else ("fwhm", fwhm)
