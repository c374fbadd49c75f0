"""The types in the public signatures."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

import numpy as np

from .._local.kernels import KernelName
from .._local.method import Extrapolation


class Shaped(Protocol):
    """An array of any library, a sparse matrix, or an object of pandas, polars or xarray."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


class Dataset(Protocol):
    """xarray's."""

    @property
    def data_vars(self) -> Mapping[Any, Any]: ...


ArrayLike: TypeAlias = Shaped | Sequence[Any]
# The y of the functions that return a table like it.
Values: TypeAlias = ArrayLike | Dataset
# A single target drops the axis of targets. A date may be text.
Targets: TypeAlias = ArrayLike | float | datetime.date | datetime.timedelta
# A result. Its type follows that of y, except that lists and sparse matrices give arrays.
Container: TypeAlias = Any

Axis: TypeAlias = int | str
Auto: TypeAlias = Literal["auto"]
Degree: TypeAlias = Literal[0, 1, 2]
Surface: TypeAlias = Literal["exact", "interpolate"]
Width: TypeAlias = float | datetime.timedelta | np.timedelta64 | str  # text is a duration, such as "3D"
# A plain `Sequence` would let any text through.
Spans: TypeAlias = float | Shaped | Sequence[float]
Widths: TypeAlias = Width | Shaped | Sequence[Width]
Period: TypeAlias = Width | Shaped | Sequence[Width | None]
WidthsByAxis: TypeAlias = Widths | Mapping[Any, Width]


class LoessOptions(TypedDict, total=False):
    """For functions that pass options on to `fit_loess`."""

    min_bandwidth: Width | None
    degree: Degree
    kernel: KernelName
    sigma_ratio: float
    iterations: int
    period: Period | None
    normalize: bool
    extrapolate: Extrapolation
    surface: Surface
    device: str
