"""A bar for long jobs. Each step claims a share of the step around it, so none needs to know the whole."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .._config import settings

QUIET_SECONDS = 2.0


class _Bar:
    def __init__(self) -> None:
        self.lock, self._start = threading.Lock(), time.monotonic()
        self._shown: Any = None

    def show(self, done: float) -> None:
        if self._shown is None and time.monotonic() - self._start >= QUIET_SECONDS:
            from tqdm import tqdm

            layout = "gpusmooth {percentage:3.0f}%|{bar}| {remaining} left"
            self._shown = tqdm(total=1.0, initial=done, leave=False, bar_format=layout, miniters=0)
        if self._shown is not None:
            self._shown.update(min(max(done, 0.0), 1.0) - self._shown.n)

    def close(self) -> None:
        if self._shown is not None:
            self._shown.close()


@dataclass
class _Step:
    bar: _Bar
    outer: "_Step | None"
    size: float
    repeats: int = 1
    done: float = 0.0


_step: ContextVar[_Step | None] = ContextVar("gpusmooth_step", default=None)
_UNWATCHED = nullcontext()


def watched() -> AbstractContextManager[None]:
    """Around a whole job. A scheduler's threads get no bar, since they would all draw at once."""
    wanted = settings.get().progress
    if wanted == "auto":
        visible = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        wanted = visible and threading.current_thread() is threading.main_thread()
    return _whole() if wanted and _step.get() is None else _UNWATCHED


def is_watched() -> bool:
    return _step.get() is not None


def share(fraction: float, repeats: int = 1) -> AbstractContextManager[None]:
    """Around a step that is this `fraction` of the one it is in. Its own steps are taken `repeats` times."""
    if (outer := _step.get()) is None:
        return _UNWATCHED
    return _taken(_Step(outer.bar, outer, fraction * outer.size / outer.repeats, repeats))


def left(fraction: float) -> None:
    """Say that this `fraction` of the current step is still to do, although it was counted as done."""
    if (step := _step.get()) is not None:
        _credit(step, min((1 - fraction) * step.size - step.done, 0.0))


@contextmanager
def _whole() -> Iterator[None]:
    bar = _Bar()
    token = _step.set(_Step(bar, None, 1.0))
    try:
        yield
    finally:
        _step.reset(token)
        bar.close()


@contextmanager
def _taken(step: _Step) -> Iterator[None]:
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)
    _credit(step, step.size)


def _credit(step: _Step, most: float) -> None:
    chain = [step]
    while chain[-1].outer is not None:
        chain.append(chain[-1].outer)
    with step.bar.lock:
        # Work that is done twice must not take a step past its share.
        gain = min(most, *(each.size - each.done for each in chain))
        for each in chain:
            each.done += gain
        step.bar.show(chain[-1].done)
