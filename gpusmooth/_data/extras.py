"""Saying how to install an optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

# The module that each extra provides.
MODULES = {"plot": "matplotlib", "sklearn": "sklearn"}


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of the submodule that has the extra's name."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != MODULES[extra]:
            raise
        raise ModuleNotFoundError(
            f'gpusmooth.{extra} needs the {extra} extra. In your clone, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
