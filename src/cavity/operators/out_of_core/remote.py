"""What runs on Dask's workers.

The scheduler opens every task that it passes on. So this module imports nothing slow, and arguments
travel sealed.
"""

import asyncio
import ctypes
import os
import pickle
import platform
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary, finalize

from cavity.numerics.threads import serial_blas, using_threads

# The options of glibc's `mallopt`: its number, its variable and its value during a job.
_MALLOC = ((-1, "MALLOC_TRIM_THRESHOLD_", 2**26), (-3, "MALLOC_MMAP_THRESHOLD_", 2**25))
_MALLOC_DEFAULT = 2**17


class _Reuse:
    """Dask tells glibc to return freed memory at once, and faulting in each tile doubles a pass.

    While an object of this class lives, freed memory is used again.
    """

    def __init__(self) -> None:
        if _MALLOC[0][1] in os.environ and platform.libc_ver()[0] == "glibc":
            for option, variable, value in _MALLOC:
                (mallopt := ctypes.CDLL(None).mallopt)(option, value)
                before = int(os.environ.get(variable) or _MALLOC_DEFAULT)
                finalize(self, mallopt, option, min(before, 2**31 - 1))


_reuse: WeakValueDictionary[None, _Reuse] = WeakValueDictionary()


def _reusing_memory() -> _Reuse:
    return _reuse.get(None) or _reuse.setdefault(None, _Reuse())


def sealed(value: Any) -> bytes:
    """A value that Dask does not look into."""
    return pickle.dumps(value, protocol=5)


class Step(NamedTuple):
    """A call of a method. Where that makes a view, `number` is the view's name."""

    number: int
    method: str
    arguments: bytes


class Request(NamedTuple):
    """Apply `steps` in turn to view `start`, and then forget all views but those `wanted`."""

    start: int
    steps: Sequence[Step]
    wanted: set[int]


class Reply(NamedTuple):
    """Without `views`, the worker no longer has what the request starts from."""

    views: set[int] | None = None
    result: Any = None
    error: Exception | None = None


class Held:
    """A part on a worker. It is view 0, and the only one that Dask weighs, spills or moves."""

    def __init__(self, matrix: Any) -> None:
        self.views = {0: matrix}

    def __sizeof__(self) -> int:
        return int(self.views[0].nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.views[0],)

    def answer(self, request: Request, threads: int) -> bytes:
        for number in self.views.keys() - request.wanted - {0, request.start}:
            del self.views[number]
        if (result := self.views.get(request.start)) is None:
            return sealed(Reply())
        try:
            with using_threads(threads), serial_blas():
                for number, method, arguments in request.steps:
                    result = getattr(result, method)(*pickle.loads(arguments))
                    if number in request.wanted:
                        self.views[number] = result
        except Exception as error:
            return sealed(Reply(set(self.views), error=error))
        return sealed(Reply(set(self.views), result))


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()


def hold(x: Any) -> Held:
    from cavity.operators.local import local_matrix

    return Held(local_matrix(x))


def load(share: bytes) -> Held:
    """`share` is a function of the worker's memory limit that opens its part of a file."""
    return hold(pickle.loads(share)(_worker().memory_manager.memory_limit))


def is_sparse(held: Held) -> bool:
    return bool(held.views[0].is_sparse)


class Agent:
    """A Dask actor beside a part. A call to it needs no task, and no turn of the scheduler."""

    def __init__(self, key: bytes, _: Held) -> None:
        # The part is named so that the actor starts where it is. Held here, it could not spill.
        self.key, self.worker, self.reuse = pickle.loads(key), _worker(), _reusing_memory()

    async def answer(self, request: bytes) -> bytes:
        worker = self.worker
        if self.key not in worker.data:
            return sealed(Reply())
        work = worker.data[self.key].answer, pickle.loads(request), worker.state.nthreads
        # The parts of one worker take turns, each on all of its threads.
        loop = asyncio.get_running_loop()
        reply: bytes = await loop.run_in_executor(worker.executors["actor"], *work)
        return reply
