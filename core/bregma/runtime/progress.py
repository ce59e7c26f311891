"""Progress reporting for long computations, through a context-local callback."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar


def _ignore_progress(fraction: float) -> None:
    pass


_progress_callback: ContextVar[Callable[[float], None]] = ContextVar(
    "progress", default=_ignore_progress
)
_NULL_CONTEXT = nullcontext()


@contextmanager
def watch_progress(watcher: Callable[[float], None]) -> Iterator[None]:
    """Return a context manager that reports the progress of the computations inside it.

    Parameters
    ----------
    watcher : callable
        Called with the completed fraction, from 0 to 1. It may raise to cancel the computation.
    """
    token = _progress_callback.set(watcher)
    try:
        yield
    finally:
        _progress_callback.reset(token)


def report_progress(fraction: float) -> None:
    """Report the completed `fraction` of the current stage."""
    _progress_callback.get()(fraction)


def suppress_progress() -> AbstractContextManager[None]:
    """Return a context in which progress reports are discarded."""
    return watch_progress(_ignore_progress)


def track_stage(start: float, stop: float) -> AbstractContextManager[None]:
    """Return a context that maps its progress to [`start`, `stop`] of the enclosing stage."""
    parent_callback = _progress_callback.get()
    if parent_callback is _ignore_progress:
        return _NULL_CONTEXT
    return watch_progress(lambda fraction: parent_callback(start + fraction * (stop - start)))
