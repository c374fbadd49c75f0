"""Gradients for torch. A linear smoother's backward pass is its transposed operator."""

from typing import Any

import torch

from .._backend.cuda import own_card
from .plan import Plan


def with_gradient(plan: Plan[Any], y: torch.Tensor) -> Any:
    """Execute the plan that was made for ``y.detach()``, as a step in y's graph."""
    if plan.transposed is None:
        raise TypeError(
            "y requires a gradient, but a fit with robust iterations, a family or an automatic width is not "
            "linear in y, and has none. Leave those out or, if no gradient is needed, pass y.detach()"
        )
    return _Smooth.apply(y, plan)


class _Smooth(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, y: torch.Tensor, plan: Plan[Any]) -> Any:
        result = plan.execute()
        ctx.plan, ctx.has_value = plan, torch.isfinite(result)
        ctx.save_for_backward(y)  # its gaps are read again, so torch must refuse a y that has changed
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        (y,), plan = ctx.saved_tensors, ctx.plan
        upstream = torch.where(ctx.has_value, upstream, 0.0)
        with own_card(y):
            return plan._replace(job=lambda context: plan.transposed(upstream, context)).execute(), None
