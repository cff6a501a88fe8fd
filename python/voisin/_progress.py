"""Progress bars, and Ctrl-C."""

import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from voisin import _native
from voisin._errors import InvalidTypeError

Progress: TypeAlias = bool | Callable[[float], object] | None
"""True for a bar, or a function that gets the part done, from 0 to 1, and may raise to stop."""


class Watch:
    """A context whose value is the watcher of one call. A watched call waits for its GPU work, so
    one that could just be queued asks not to be `interruptible`."""

    __slots__ = ("_bar", "_watcher")

    def __init__(self, progress: Progress, doing: str, interruptible: bool = True) -> None:
        self._bar: Any = None
        self._watcher: _native.Watcher = None
        if callable(progress):
            self._watcher = progress
        elif progress is True:
            self._bar = _open_bar(doing)
            self._watcher = self._advance
        elif progress:
            raise InvalidTypeError(f"progress is {progress!r}; give True, False or a function")
        elif interruptible and threading.current_thread() is threading.main_thread():
            self._watcher = True

    def _advance(self, done: float) -> None:
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> "_native.Watcher":
        return self._watcher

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
