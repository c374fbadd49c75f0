"""Which library an array belongs to."""

from contextvars import ContextVar
from typing import Any, cast

import array_api_compat as compat
import numpy as np

from .._config import settings
from .typing import NUMPY, Array, Namespace

# Set while CuPy traces a formula, on variables that no library would recognise as its arrays.
traced_namespace: ContextVar[Any] = ContextVar("traced_namespace", default=None)


def namespace(array: Array) -> Namespace:
    # NumPy 2 follows the standard, and its compatibility wrapper takes 0.2 s to import.
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    return cast(Namespace, traced_namespace.get() or compat.array_namespace(array))


def is_host(array: Array) -> bool:
    """Whether its values can be looked at without waiting for a device."""
    return isinstance(array, np.ndarray)


def is_cupy(array: Array) -> bool:
    return not isinstance(array, np.ndarray) and bool(compat.is_cupy_array(array))


def compiles(array: Array) -> bool:
    """Whether our own kernels may work on `array`."""
    return is_cupy(array) and settings.get().compiled is not False
