"""Progress bars. They are drawn only where the caller, such as the command line, has asked for them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
_shown = ContextVar("shown", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw progress bars for the calls within, if standard error is a terminal."""
    token = _shown.set(True)
    try:
        yield
    finally:
        _shown.reset(token)


def track(items: Iterable[Item], what: str, total: int) -> Iterable[Item]:
    if not (_shown.get() and total):
        return items
    from tqdm import tqdm

    return tqdm(items, what, total, leave=False, disable=None, delay=0.5, unit="")
