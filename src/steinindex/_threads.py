"""How many threads BLAS may use."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from steinindex._design import Design

_controller = cache(ThreadpoolController)


def blas_threads_for(design: Design) -> AbstractContextManager[Any]:
    return _controller().limit(limits=1, user_api="blas")
