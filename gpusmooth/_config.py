"""Settings that change how a result is computed, never what it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

MIB = 2**20
LEAST_MEMORY = MIB


@dataclass(frozen=True)
class Settings:
    memory: int | None = None
    compiled: bool | Literal["auto"] = "auto"


settings: ContextVar[Settings] = ContextVar("gpusmooth_settings", default=Settings())  # noqa: B039 (frozen)


@contextmanager
def config(*, memory: float | None = None, compiled: bool | Literal["auto"] | None = None) -> Iterator[None]:
    """Change settings inside a ``with`` block, for the current thread only.

    Parameters
    ----------
    memory : int, optional
        Bytes of working memory beyond input and output, at least 1 MiB.
        The default is 256 MiB on the CPU and half the free memory on a GPU.
    compiled : bool or "auto", optional
        Whether to use the loops compiled by numba. ``"auto"``, the default, uses them for
        large jobs if numba is installed. ``True`` uses them for small jobs too.

    Examples
    --------
    >>> import gpusmooth as gs
    >>> with gs.config(memory=64 * 2**20, compiled=False):
    ...     gs.loess([0, 1, 2, 3], [1, 3, 5, 7], span=1).round(6)
    array([1., 3., 5., 7.])
    """
    chosen = settings.get()
    if memory is not None:
        if not (isinstance(memory, Real) and LEAST_MEMORY <= float(memory) < float("inf")):
            raise ValueError(f"memory must be a number of bytes, at least {LEAST_MEMORY}; got {memory!r}")
        chosen = replace(chosen, memory=int(memory))
    if compiled is not None:
        if not isinstance(compiled, bool) and compiled != "auto":
            raise ValueError(f"compiled must be True, False or 'auto'; got {compiled!r}")
        chosen = replace(chosen, compiled=compiled)
    token = settings.set(chosen)
    try:
        yield
    finally:
        settings.reset(token)
