"""Asking where a call would run."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._execute.device import Estimate, choose_device


class DeviceChoice(NamedTuple):
    """Where a call runs, such as ``"cpu"`` or ``"cuda:0"``, and why."""

    device: str
    reason: str


def which_device(function: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any) -> DeviceChoice:
    """Say where ``function(*args, **kwargs)`` would run and why, without running it.

    Parameters
    ----------
    function : one of this package's functions, or a `functools.partial` of one, optional
        Without it, the answer is for a host array in a job long enough to repay any transfer.
    *args, **kwargs
        The arguments of the call.

    Returns
    -------
    DeviceChoice
        A named tuple of two strings, `device` and `reason`.

    Examples
    --------
    >>> import gpusmooth as gs
    >>> which_device(gs.loess, range(20), range(20), device="cpu")
    DeviceChoice(device='cpu', reason="device='cpu'")
    """
    if function is None:
        context, reason = choose_device(np.empty(0, int), "auto", lambda: Estimate(math.inf, 0.0))
        return DeviceChoice(context.name, reason)
    if isinstance(function, partial):
        return which_device(function.func, *function.args, *args, **(function.keywords | kwargs))
    plan = function.plan(*args, **kwargs) if hasattr(function, "plan") else None
    if plan is None or plan.reason is None:
        raise ValueError(
            f"{function!r} chose no device: it is lazy for this input, or not a gpusmooth function"
        )
    return DeviceChoice(plan.context.name, plan.reason)
