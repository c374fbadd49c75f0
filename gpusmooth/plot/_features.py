"""Picking one feature out of a table, to draw it."""

import math
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._backend.arrays import HostArray, to_host
from .._backend.context import Context
from .._config import HOST_MEMORY
from .._data.arrays import as_array, as_floats
from .._data.columns import Columns
from .._data.groups import Groups
from .._data.labels import Labels, unlabelled
from .._data.options import whole_number
from .._data.presence import is_present
from .._data.table import Table

HOST = Context.host(HOST_MEMORY)


class Feature(NamedTuple):
    """Host vectors over all rows. An absent one has a y of NaN, and the x of another."""

    x: HostArray
    y: HostArray
    weights: HostArray | None
    number: int  # among the fits
    name: str
    x_name: str
    zone: Any  # of dates in x, which are in UTC


def require(value: Any, name: str, source: str, *kinds: type) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be what {source} returns; got a {type(value).__name__}")


def panels(axes: Any, count: int) -> list[Axes]:
    """The caller's axes, in whatever grid they came."""
    flat = list(np.ravel(axes))
    if len(flat) != count:
        raise ValueError(f"axes must hold one for each of the {count} panels; got {len(flat)}")
    for ax in flat:
        require(ax, "each of axes", "Figure.add_subplot", Axes)
    return flat


def one_panel(ax: Any) -> Axes:
    """The caller's axes, or new ones."""
    if ax is None:
        return plt.subplots(figsize=(6.5, 4), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes; got a {type(ax).__name__}")
    return ax


def numbers(array: Any, name: str) -> HostArray:
    return to_host(as_floats(to_host(as_array(unlabelled(array, name, predictors=False), name))))


def find(feature: Any, labels: Labels) -> tuple[int, str]:
    """The flat position and the name of a feature that is given by position or, if that cannot be, label."""
    shape = [size for axis, size in enumerate(labels.y.shape) if axis != labels.axis]
    index, count = labels.feature_index(), math.prod(shape)
    is_position = isinstance(feature, int | np.integer) and -count <= int(feature) < count
    if index is not None and not is_position:
        matches = [number for number, label in enumerate(index) if label == feature]
        if len(matches) != 1:
            raise ValueError(
                f"y has {len(matches) or 'no'} features named {feature!r}, and needs exactly one"
            )
        (feature,) = matches
    number = whole_number(feature, "feature", -count, count - 1) % count
    if not shape and getattr(labels.container, "name", None) is not None:
        return number, str(labels.container.name)
    return number, f"Feature {number}" if index is None else str(index[number])


def _group_number(groups: Groups, group: Any) -> int:
    labels = list(zip(*groups.labels, strict=True))
    wanted = group if isinstance(group, tuple) else (group,)
    if wanted not in labels:
        example = labels[0] if len(labels[0]) > 1 else labels[0][0]
        raise ValueError(
            f"group must be one of the fit's {len(labels)} labels, such as {example}; got {group!r}"
        )
    return labels.index(wanted)


def one_feature(table: Table, feature: Any, group: Any = None) -> Feature:
    if table.predictors > 1:
        raise ValueError(f"a curve can be drawn for one predictor, but x has {table.predictors}")
    number, name = find(feature, table.labels)

    def vector(columns: Columns, own: bool) -> HostArray:
        return to_host(columns.read(slice(number, number + 1) if own else slice(0, 1), HOST)[0, :, 0])

    y = vector(table.y, True)
    weights = None if table.weights is None else vector(table.weights, table.own_weights)
    rows = np.asarray(is_present(y, vector(table.x, table.paired), weights=weights))
    fit = number
    if table.groups is None and group is not None:
        raise ValueError(f"group={group!r} needs a fit that has groups")
    if table.groups is not None:
        own = _group_number(table.groups, group)
        rows &= table.groups.numbers == own
        fit, name = own * table.y.count + number, f"{name}, {group}"
    if not rows.any():
        raise ValueError(f"{name} has no data to draw")
    # Dates stay dates.
    x = vector(Columns(table.x.array, table.axis * table.paired, lambda block: block), table.paired)
    x_name = getattr(table.labels.given_x, "name", None)
    x, y = np.ma.getdata(x)[np.where(rows, np.arange(len(rows)), rows.argmax())], np.where(rows, y, np.nan)
    zone = getattr(getattr(table.labels.given_x, "dtype", None), "tz", None)
    return Feature(x, y, weights, fit, name, "x" if x_name is None else str(x_name), zone)
