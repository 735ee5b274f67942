"""Calling the parts of a matrix on Dask's workers.

A part is the result of a task, so Dask makes it again if its worker is lost. A view is a list of
steps, which go to the worker with the first call that needs them, and again after a loss.
"""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import finalize

from cavity.operators.out_of_core.partitioned import Arguments, Parts
from cavity.operators.out_of_core.remote import Agent, Reply, Request, Step, sealed

# A worker that its nanny restarts is back within a few seconds.
_GRACE_SECONDS = 20.0
# As many as Dask gives a task whose workers die.
_ATTEMPTS = 4


def _lost(client: Any) -> ConnectionError:
    if client.scheduler is None:
        return ConnectionError("The Dask client has closed, and the matrix was on its workers.")
    return ConnectionError(
        f"A task was lost: the scheduler at {client.scheduler.address} has closed, or its workers "
        "die as they run it. Their logs give the cause, often a lack of memory."
    )


def result_of(future: Any) -> Any:
    """Wait for a task. Dask itself would wait for ever for a worker to run it."""
    from distributed import KilledWorker

    client, deserted = future.client, 0.0
    while deserted < _GRACE_SECONDS:
        try:
            # An actor belongs to the client that is current when it arrives.
            with client.as_current():
                return future.result(timeout=_GRACE_SECONDS / 20)
        except TimeoutError:
            # The task itself may have timed out, as in reading from a remote store.
            if future.status == "error" and isinstance(future.exception(), TimeoutError):
                raise future.exception() from None
            has_workers = client.status == "running" and client.nthreads()
            deserted = 0 if has_workers else deserted + _GRACE_SECONDS / 20
        except (CancelledError, KilledWorker):
            raise _lost(client) from None
    raise ConnectionError(
        f"Every worker of the scheduler at {client.scheduler.address} is gone, and none came back "
        f"in {_GRACE_SECONDS:g} seconds. Their logs give the cause, often a lack of memory."
    )


class _Part:
    """The client's end of a part: the way to its worker, and which views are there."""

    def __init__(self, held: Any) -> None:
        self.held, self.numbers = held, count(1)
        self.in_use: set[int] = set()
        self.connect()

    def connect(self) -> None:
        submit = self.held.client.submit
        self.placed = submit(Agent, sealed(self.held.key), self.held, actor=True)
        self.agent: Any = None
        self.there = {0}

    def send(self, steps: Sequence[Step]) -> Any:
        """The future of a `Reply`, or None if the worker is known to be lost."""
        done = max(
            (at + 1 for at, step in enumerate(steps) if step.number in self.there), default=0
        )
        request = Request(steps[done - 1].number if done else 0, steps[done:], set(self.in_use))
        try:
            self.agent = self.agent or result_of(self.placed)
            return self.agent.answer(sealed(request))
        except (RuntimeError, ValueError) as error:
            # Dask has no class of its own for this, and its releases differ.
            if "Actor was lost" in str(error):
                return None
            raise

    def _reply(self, coming: Any) -> Reply:
        while coming is not None and (coming.done() or self.placed.status == "finished"):
            try:
                reply: Reply = pickle.loads(coming.result(timeout=_GRACE_SECONDS / 20))
                return reply
            except TimeoutError:
                continue
            except OSError:
                break
        return Reply()

    def receive(self, steps: Sequence[Step], coming: Any) -> Any:
        attempts = 1
        while (reply := self._reply(coming)).views is None:
            if attempts == _ATTEMPTS or self.held.client.status != "running":
                raise _lost(self.held.client)
            self.connect()
            coming, attempts = self.send(steps), attempts + 1
        self.there = reply.views
        if reply.error is not None:
            raise reply.error
        return reply.result


@dataclass(eq=False)
class _View:
    part: _Part
    steps: tuple[Step, ...] = ()

    def then(self, method: str, arguments: tuple[Any, ...]) -> tuple[Step, ...]:
        return *self.steps, Step(next(self.part.numbers), method, sealed(arguments))


class OnWorkers(Parts):
    is_local = False

    def __init__(self, views: Sequence[_View]) -> None:
        self.views = views

    @staticmethod
    def of(futures: Sequence[Any]) -> "OnWorkers":
        """From the future of each part's `Held`."""
        return OnWorkers([_View(_Part(future)) for future in futures])

    def _then(self, method: str, arguments: Arguments) -> Iterator[tuple[_Part, tuple[Step, ...]]]:
        for view, own in zip(self.views, arguments, strict=True):
            yield view.part, view.then(method, own)

    def call(self, method: str, arguments: Arguments) -> Iterator[Any]:
        sent = [(part, steps, part.send(steps)) for part, steps in self._then(method, arguments)]
        while sent:
            part, steps, coming = sent.pop(0)
            yield part.receive(steps, coming)

    def view(self, method: str, arguments: Arguments) -> Parts:
        views = [_View(part, steps) for part, steps in self._then(method, arguments)]
        for view in views:
            view.part.in_use.add(number := view.steps[-1].number)
            finalize(view, view.part.in_use.discard, number)
        return OnWorkers(views)

    def subset(self, numbers: Sequence[int]) -> Parts:
        return OnWorkers([self.views[number] for number in numbers])
