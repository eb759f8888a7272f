"""How the cores are used: during a fit BLAS keeps to one thread, and large passes over X run on threads of our own.

Products on working sets are too small to gain from BLAS threads, and NumPy and SciPy each bring a pool whose idle
threads spin against the other's. A pass is mostly work entry by entry, which BLAS threads do not touch.
We use as many threads as BLAS was allowed, so limits set by joblib, threadpoolctl or OMP_NUM_THREADS hold for us too.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

MOST_THREADS = 8  # each holds a block of X, and all share one interpreter lock

Item = TypeVar("Item")
Result = TypeVar("Result")


class SharedSetting:
    """A setting of the whole process, which the first thread in makes and the last one out undoes.

    If each thread saved and restored it alone, one could save what another had set, and so leave that behind.
    """

    def __init__(self, setting: Callable[..., AbstractContextManager[Any]]) -> None:
        self._setting, self._undo, self._lock = setting, ExitStack(), threading.Lock()
        self._holders: list[int] = []
        self._value: Any = None

    @contextmanager
    def held(self, *arguments: Any) -> Iterator[tuple[Any, int]]:
        """Gives what the setting gave for the first holder's arguments, and the number of threads that hold it."""
        caller = threading.get_ident()
        with self._lock:
            if not self._holders:
                self._value = self._undo.enter_context(self._setting(*arguments))
            self._holders.append(caller)
            n_threads = len(set(self._holders))
        try:
            yield self._value, n_threads
        finally:
            with self._lock:
                self._holders.remove(caller)
                if not self._holders:
                    self._undo.close()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (the controller sees only the libraries that are already loaded)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _limited_blas(allowed: int | None) -> Iterator[int]:
    # Some packages bring a BLAS built without threads, whose count of 1 is no limit that anyone set.
    counts = [own["num_threads"] for own in _blas().info() if own.get("threading_layer") != "disabled"]
    with _blas().limit(limits=1):
        yield allowed or min(counts, default=1)


_BLAS_LIMIT = SharedSetting(_limited_blas)


@contextmanager
def one_blas_thread(allowed: int | None = None) -> Iterator[int]:
    """Hold BLAS to one thread, and give the caller's share of those that it had, or of the number `allowed`."""
    with _BLAS_LIMIT.held(allowed) as (total, n_callers):
        yield max(total // n_callers, 1)


def on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with the results in order, so that their sum does not depend on timing. Few wait in memory."""
    with one_blas_thread() as share:
        if (count := min(share, len(items), MOST_THREADS)) < 2:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(count) as pool:
            waiting: deque[Future[Result]] = deque()
            for item in items:
                waiting.append(pool.submit(copy_context().run, function, item))  # the context carries np.errstate
                if len(waiting) > count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
