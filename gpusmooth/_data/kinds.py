"""Telling containers apart without importing their libraries: an unloaded library has no objects."""

import sys
from typing import Any

CLASSES: dict[str, dict[str, tuple[str, ...]]] = {
    "pandas": {"pandas": ("Series", "DataFrame", "Index"), "pandas.api.extensions": ("ExtensionArray",)},
    "polars": {"polars": ("Series", "DataFrame")},
    "lazy polars": {"polars": ("LazyFrame",)},
    "xarray": {"xarray": ("DataArray",)},
    "dataset": {"xarray": ("Dataset",)},
    "dask": {"dask.array": ("Array",)},
    "dask frame": {"dask.dataframe": ("Series", "DataFrame")},
    "sparse": dict.fromkeys(("scipy.sparse", "cupyx.scipy.sparse"), ("spmatrix", "sparray")),
}


class _Kinds(dict[type, str | None]):
    """The kind of each type met so far, since a small call asks some thirty times."""

    def __missing__(self, cls: type) -> str | None:
        found = (
            kind
            for kind, modules in CLASSES.items()
            for module, names in modules.items()
            if issubclass(cls, tuple(getattr(sys.modules.get(module), name, ()) for name in names))
        )
        return self.setdefault(cls, next(found, None))


_KINDS = _Kinds()


def is_labelled(value: Any) -> bool:
    return _KINDS[type(value)] in ("pandas", "polars", "xarray")


def is_pandas(value: Any) -> bool:
    """Whether it is a Series, a DataFrame, an index or a column's bare values."""
    return _KINDS[type(value)] == "pandas"


def is_xarray(value: Any) -> bool:
    return _KINDS[type(value)] == "xarray"


def is_dataset(value: Any) -> bool:
    return _KINDS[type(value)] == "dataset"


def is_polars(value: Any) -> bool:
    return _KINDS[type(value)] == "polars"


def is_lazy_polars(value: Any) -> bool:
    return _KINDS[type(value)] == "lazy polars"


def is_dask(value: Any) -> bool:
    return _KINDS[type(value)] == "dask"


def is_dask_frame(value: Any) -> bool:
    return _KINDS[type(value)] == "dask frame"


def is_sparse(value: Any) -> bool:
    return _KINDS[type(value)] == "sparse"
