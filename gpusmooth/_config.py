"""Settings that change how a result is computed, never what it is."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

MIB = 2**20
LEAST_MEMORY = MIB
HOST_MEMORY = 256 * MIB

Switch = bool | Literal["auto"]


@dataclass(frozen=True)
class Settings:
    memory: int | None = None
    compiled: Switch = "auto"
    progress: Switch = "auto"
    engines: tuple[str, ...] = ()


settings: ContextVar[Settings] = ContextVar("gpusmooth_settings", default=Settings())  # noqa: B039 (frozen)


def _switch(value: Switch, name: str) -> Switch:
    if not isinstance(value, bool) and value != "auto":
        raise ValueError(f"{name} must be True, False or 'auto'; got {value!r}")
    return value


@contextmanager
def config(
    *, memory: float | None = None, compiled: Switch | None = None, progress: Switch | None = None
) -> Iterator[None]:
    """Change settings inside a ``with`` block, for the current thread only.

    Parameters
    ----------
    memory : int, optional
        Bytes of working memory beyond input and output, at least 1 MiB.
        The default is 256 MiB on the CPU and half the free memory on a GPU.
    compiled : bool or "auto", optional
        Whether to use our compiled loops. ``"auto"``, the default, uses them on a GPU, and for
        large jobs if numba is installed. ``True`` uses numba for small jobs too.
    progress : bool or "auto", optional
        Whether a job shows a bar after two seconds. By default it does in a terminal or notebook.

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
        chosen = replace(chosen, compiled=_switch(compiled, "compiled"))
    if progress is not None:
        chosen = replace(chosen, progress=_switch(progress, "progress"))
    with _using(chosen):
        yield


def use_engines(*names: str) -> AbstractContextManager[None]:
    """For tests and benchmarks: take the first of these engines that supports a job, whatever its cost."""
    return _using(replace(settings.get(), engines=names))


def host_memory() -> int:
    return settings.get().memory or HOST_MEMORY


@contextmanager
def _using(chosen: Settings) -> Iterator[None]:
    token = settings.set(chosen)
    try:
        yield
    finally:
        settings.reset(token)
