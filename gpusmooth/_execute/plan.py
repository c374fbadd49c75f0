"""A call that has been checked and given a device, but has not run yet."""

import inspect
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from .._backend.arrays import Array
from .._backend.context import Context
from .._backend.cuda import own_card
from .._backend.progress import watched
from .._config import LEAST_MEMORY, host_memory
from .._data.kinds import is_dataset
from .._data.wrappers import needs_gradient
from .device import Estimate, choose_device

log = logging.getLogger("gpusmooth")

# These return a table like y. So they can smooth a Dataset variable by variable, and pass on a gradient.
SMOOTHERS = ("loess", "kernel_smooth", "gaussian_smooth")

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Plan(NamedTuple, Generic[Returned]):
    """`which_device` reads it, and every other call executes it."""

    job: Callable[[Context], Returned]
    context: Context
    reason: str | None  # for that device; None if the job only builds a Dask graph, whose tasks choose theirs
    transposed: Callable[[Array, Context], Array] | None = None  # if the job is linear in y

    def execute(self) -> Returned:
        """Whenever a device runs out of memory, the job starts again in smaller blocks."""
        context = self.context
        if self.reason is None:
            return self.job(context)
        log.info("running on %s with %s (%s)", context.name, context.xp.__name__.split(".")[-1], self.reason)
        # Empty windows are meant to give 0/0, and weights that are then discarded may overflow.
        with np.errstate(all="ignore"), context.device if context.on_cupy else nullcontext(), watched():
            while True:
                try:
                    return self.job(context)
                except MemoryError as error:
                    if context.on_host:
                        raise
                    if context.memory <= LEAST_MEMORY:
                        raise MemoryError(
                            f"{context.device} ran out of memory even in the smallest blocks ({error}). Free "
                            "some, pass y as a NumPy array so that its result stays on the host, or use "
                            "device='cpu'"
                        ) from None
                context = context._replace(memory=max(context.memory // 4, LEAST_MEMORY))


def plan(
    job: Callable[[Context], Returned], y: Array, device: str, estimate: Callable[[], Estimate]
) -> Plan[Returned]:
    return Plan(job, *choose_device(y, device, estimate))


def lazy_plan(build_graph: Callable[[], Returned]) -> Plan[Returned]:
    return Plan(lambda _: build_graph(), Context.host(host_memory()), None)


def entry_point(planner: Callable[Arguments, Plan[Returned]]) -> Callable[Arguments, Returned]:
    """Make a public function from one that checks its arguments and returns their plan.

    All of it runs with the card that holds its `y` current. The planner remains as its `plan`.
    """
    signature = inspect.signature(planner)
    position = list(signature.parameters).index("y")

    def y_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[position] if position < len(args) else kwargs.get("y")

    @wraps(planner)
    def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        y = y_of(args, kwargs)
        if is_dataset(y) and planner.__name__ in SMOOTHERS:
            from .._data.dataset import smooth_variables

            return cast(Returned, smooth_variables(function, signature.bind(*args, **kwargs).arguments))
        with own_card(y):
            if planner.__name__ in SMOOTHERS and needs_gradient(y):
                from .autograd import with_gradient

                return cast(Returned, with_gradient(plan_only(*args, **kwargs), y))
            return planner(*args, **kwargs).execute()

    def plan_only(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Plan[Returned]:
        y = y_of(args, kwargs)
        with own_card(y):
            if planner.__name__ in SMOOTHERS and needs_gradient(y):
                bound = signature.bind(*args, **kwargs)
                bound.arguments["y"] = y.detach()
                return planner(*bound.args, **bound.kwargs)
            return planner(*args, **kwargs)

    (returned,) = signature.return_annotation.__args__
    vars(function).update(plan=plan_only, __signature__=signature.replace(return_annotation=returned))
    return function
