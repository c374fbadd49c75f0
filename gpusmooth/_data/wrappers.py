"""Objects that carry more than numbers: masks, units, gradients and names.

NumPy would drop these without a word, so each is kept or refused here. They are recognised by the
attributes that libraries have in common, which also covers libraries that we do not know.
"""

import datetime
import sys
from collections.abc import Sized
from typing import Any

import array_api_compat as compat
import numpy as np

from .kinds import is_labelled

# These carry nothing. The `unit` of pandas' times is only their resolution.
PLAIN = (float, int, str, type(None), np.generic, datetime.date, datetime.timedelta, range)
DIMENSIONLESS = ("", "1", "dimensionless", "None")


def unwrapped(value: Any, name: str) -> Any:
    """`value` with any mask as NumPy's. Raises if it carries something that the result would lack."""
    if isinstance(value, PLAIN) or type(value) is np.ndarray:
        return value
    if isinstance(value, list | tuple):
        return _unwrapped_items(value, name)
    if is_labelled(value):
        # Their attributes may be columns or metadata, so only the values are looked at.
        from .labels import unlabelled

        return unwrapped(unlabelled(value, name), name)
    refuse_units(value, name)
    value = getattr(value, "magnitude", value)
    return _with_numpy_mask(_without_gradient(value, name), name)


def _unwrapped_items(items: list[Any] | tuple[Any, ...], name: str) -> Any:
    if all(issubclass(kind, PLAIN) or kind is np.ndarray for kind in set(map(type, items))):
        return items
    plain = [unwrapped(item, name) for item in items]
    if any(map(np.ma.isMaskedArray, plain)):
        return np.ma.stack(plain)
    return plain


def refuse_units(value: Any, name: str) -> None:
    """`value` is an array, or the dtype of a pandas column."""
    for attribute in ("units", "unit"):
        unit = getattr(value, attribute, None)
        if str(unit) in DIMENSIONLESS or (callable(unit) and hasattr(unit, "__name__")):
            continue
        how = ""
        for method in ("to_value", "m_as"):
            if hasattr(value, method):
                how = f", such as {name}.{method}({str(unit)!r})"
        raise TypeError(
            f"{name} has units ({unit}), which would be lost. Pass its plain numbers{how}, "
            "with x, the targets and any width all in one unit"
        )


def needs_gradient(value: Any) -> bool:
    """Whether torch is recording what is done to it, for a backward pass."""
    return bool(
        compat.is_torch_array(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled()
    )


def _without_gradient(value: Any, name: str) -> Any:
    if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise TypeError(
            f"{name} is a JAX tracer, but gpusmooth needs concrete values and gives JAX no gradient. "
            "Call it outside jit, grad and vmap, or through jax.pure_callback"
        )
    tracked = getattr(value, "requires_grad", False)
    is_tensor = compat.is_torch_array(value)
    if is_tensor:
        torch = sys.modules["torch"]
        has_tangent = torch.autograd.forward_ad.unpack_dual(value).tangent is not None
        tracked = needs_gradient(value) or has_tangent
    if tracked:
        raise TypeError(
            f"{name} requires a gradient, which this call would lose. If none is needed, pass {name}.detach()"
        )
    return value.detach() if is_tensor else value


def _with_numpy_mask(value: Any, name: str) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        refuse_units(value.data, name)
        return value if type(value) is np.ma.MaskedArray else np.ma.MaskedArray(np.asarray(value), value.mask)
    mask = value.get_mask() if hasattr(value, "get_mask") else getattr(value, "mask", None)
    if mask is None or callable(mask):
        return value
    if any(kind.__module__.startswith("astropy.") for kind in type(value).__mro__):
        data = np.asarray(getattr(value, "unmasked", value))
        return np.ma.MaskedArray(data, mask) if data.dtype.kind in "biufmM" else value
    if mask is np.ma.nomask or isinstance(mask, bool):
        return value  # a switch, by which a file's variable is read as a masked array
    # Libraries disagree on whether True marks the cells to keep or those to leave out.
    raise TypeError(
        f"{name} is a {type(value).__name__} with a mask, which would be lost. "
        "Pass a numpy.ma.MaskedArray, or put NaN in the cells to leave out"
    )


def refuse_names(y: Any) -> None:
    """For a `y` whose container is none of those that we can put a result in."""
    kind = type(y)
    if kind is np.ndarray:
        return
    if hasattr(kind, "columns") or hasattr(kind, "column_names") or "columns" in getattr(y, "__dict__", ()):
        lost = "column names"
    elif isinstance(getattr(y, "dims", None), tuple):
        lost = "dimension names"
    elif isinstance(getattr(y, "index", None), Sized):
        lost = "row labels"
    else:
        return
    raise TypeError(
        f"y is a {kind.__module__.partition('.')[0]} {kind.__name__}, whose {lost} would be lost. "
        "Convert it to pandas, polars or a DataArray, or pass its plain values"
    )
