"""The `progress=` argument: progress bars, progress callbacks, and polling for Ctrl-C."""

import threading
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from voisin import _native
from voisin._errors import InvalidTypeError

Progress: TypeAlias = bool | Callable[[float], object] | None
"""True for a bar, or a function that gets the fraction done and may raise to cancel the call."""


def polling() -> Literal[True] | None:
    """The callback that only polls for Ctrl-C, which reaches the main thread alone."""
    return threading.get_ident() == threading.main_thread().ident or None


class ProgressScope:
    """A context manager whose value is the progress callback for one `_native` call.

    A call that has a callback waits for its GPU work. A search that should only be queued therefore
    passes `interruptible=False`, and gets a callback only if the user asked for progress."""

    __slots__ = ("_bar", "_callback")

    def __init__(self, progress: Progress, doing: str, interruptible: bool = True) -> None:
        self._bar: Any = None
        self._callback: _native.ProgressCallback = None
        if callable(progress):
            self._callback = progress
        elif progress is True:
            self._bar = _open_bar(doing)
            self._callback = self._advance
        elif progress:
            raise InvalidTypeError(f"progress is {progress!r}; give True, False or a function")
        elif interruptible:
            self._callback = polling()

    def _advance(self, done: float) -> None:
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> "_native.ProgressCallback":
        return self._callback

    def __exit__(self, failure: object, *_: object) -> None:
        if self._bar is not None:
            if failure is None:
                self._bar.n = 1
            self._bar.close()


def _open_bar(doing: str) -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True draws its bar with tqdm: pip install tqdm") from error
    return tqdm(total=1, desc=doing, bar_format="{l_bar}{bar}| {elapsed}<{remaining}")
