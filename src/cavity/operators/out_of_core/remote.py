"""The tasks that run on Dask's workers.

The scheduler opens every task that it passes on. So this module imports nothing slow, and arguments
travel sealed.
"""

import pickle
from typing import Any

from cavity.numerics.threads import serial_blas, using_threads


class Sealed:
    """A value that Dask does not look into."""

    def __init__(self, value: Any) -> None:
        from distributed.protocol.pickle import dumps

        self._pickled = dumps(value)

    def opened(self) -> Any:
        return pickle.loads(self._pickled)


class Held:
    """A matrix on a worker, with the size by which Dask decides what to move."""

    def __init__(self, matrix: Any, nbytes: int = 0) -> None:
        self.matrix, self.nbytes = matrix, nbytes

    def __sizeof__(self) -> int:
        return self.nbytes


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()


def hold(x: Any) -> Held:
    from cavity.operators.local import local_matrix

    matrix = local_matrix(x)
    return Held(matrix, matrix.nbytes)


def load(share: Sealed) -> Held:
    """`share` is a function of the worker's memory limit that opens its part of a file."""
    return hold(share.opened()(_worker().memory_manager.memory_limit))


def is_sparse(held: Held) -> bool:
    return bool(held.matrix.is_sparse)


def invoke(data: Held, view: Held, arguments: Sealed, method: str, keep: bool) -> Any:
    """`data` is named only so that the task runs where the bytes behind `view` are."""
    with using_threads(_worker().state.nthreads), serial_blas():
        result = getattr(view.matrix, method)(*arguments.opened())
    return Held(result) if keep else result
