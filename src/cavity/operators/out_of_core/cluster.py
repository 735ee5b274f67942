"""Matrices whose parts stay on the workers of a Dask cluster. Only thin factors travel."""

import sys
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cavity.numerics.memory import budget
from cavity.numerics.optional import is_instance
from cavity.numerics.spans import spans
from cavity.operators import streaming
from cavity.operators.indexing import positions, size
from cavity.operators.local import local_matrix
from cavity.operators.out_of_core import remote
from cavity.operators.out_of_core.partitioned import Partitioned
from cavity.operators.out_of_core.workers import OnWorkers, result_of
from cavity.operators.protocol import DataMatrix

# Each part sends back a whole factor on each pass, so parts are few, yet small enough to spill.
_MAX_PART = 2**31
_REACH_SECONDS = 1.0


def _shifted(read: streaming.Read, first: int, start: int, stop: int) -> Any:
    return read(first + start, first + stop)


def _open_share(
    read: streaming.Read,
    cut: slice,
    shape: tuple[int, int],
    axis: int,
    line_bytes: float,
    memory: float | None,
    chunk: int,
    limit: float | None,
) -> Any:
    # A worker needs room for a second part, should another worker be lost.
    allowed = memory or min((limit or np.inf) / 4, budget())
    if streaming.fits(size(cut) * line_bytes, allowed):
        return read(cut.start, cut.stop)
    own = (shape[0], size(cut)) if axis else (size(cut), shape[1])
    return streaming.stream(
        partial(_shifted, read, cut.start), own, axis, line_bytes, allowed, chunk
    )


def _gathered(
    client: Any, futures: list[Any], cuts: list[slice], shape: tuple[int, int], axis: int
) -> DataMatrix:
    parts, sparse = OnWorkers.of(futures), result_of(client.submit(remote.is_sparse, futures[0]))
    return Partitioned(parts, [positions(cut) for cut in cuts], shape, axis, sparse)


def _cuts(client: Any, length: int, least: int = 1) -> list[slice]:
    workers = len(client.nthreads())
    if not workers:
        raise ValueError(
            f"The scheduler at {client.scheduler.address} has no workers. Start some with "
            "`dask worker ADDRESS`."
        )
    count = -(-least // workers) * workers
    return spans(length, max(-(-length // count), 1)) or [slice(0, 0)]


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            "A scheduler needs Dask. In your clone of Cavity, run: pip install '.[cluster]'"
        ) from None
    client = Client(address, set_as_default=False, timeout=10)
    # Behind a tunnel or a firewall, factors have to go through the scheduler.
    with suppress(OSError):
        for worker in client.nthreads():
            client.sync(client.rpc(worker).identity, callback_timeout=_REACH_SECONDS)
        client.direct_to_workers = True
    return client


def distribute(
    read: streaming.Read,
    shape: tuple[int, int],
    axis: int,
    line_bytes: float,
    scheduler: Any,
    memory: float | None = None,
    chunk: int = 1,
) -> DataMatrix:
    """As `streaming.stream`, but each worker reads its own share, within `memory` bytes.

    `scheduler` is an address or a `distributed.Client`.
    """
    client = scheduler if is_instance(scheduler, "distributed", "Client") else _connect(scheduler)
    # It comes with Dask, and can send a function that a script defines.
    import cloudpickle

    cuts = _cuts(client, shape[axis])
    shares = (
        partial(_open_share, read, cut, shape, axis, line_bytes, memory, chunk) for cut in cuts
    )
    futures = [client.submit(remote.load, cloudpickle.dumps(share), pure=False) for share in shares]
    return _gathered(client, futures, cuts, shape, axis)


def _current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


def _band(array: Any, axis: int, start: int, stop: int) -> Any:
    return (array[:, start:stop] if axis else array[start:stop]).compute()


def from_dask(array: Any) -> DataMatrix:
    """A Dask array on the current client's workers, or computed here where there is no client."""
    import dask

    if np.isnan(array.shape).any():
        raise ValueError("The Dask array's shape is unknown. Call its compute_chunk_sizes() first.")
    shape: tuple[int, int] = array.shape
    axis, client = int(shape[1] > shape[0]), _current_client()
    if client is None:
        if streaming.fits(2 * array.nbytes):
            return local_matrix(array.compute())
        # A band across chunks would compute each of them whole, again and again.
        axis = axis if array.numblocks[axis] > 1 else 1 - axis
        line_bytes = shape[1 - axis] * array.dtype.itemsize
        return streaming.stream(partial(_band, array, axis), shape, axis, line_bytes)
    cuts = _cuts(client, shape[axis], max(-(-array.nbytes // _MAX_PART), 1))
    bands = array.rechunk({axis: tuple(cut.stop - cut.start for cut in cuts), 1 - axis: -1})
    # Two matrices must not share a part, since each numbers its own views of it.
    hold = dask.delayed(remote.hold, pure=False)
    futures = client.compute([hold(band) for band in bands.to_delayed().ravel()])
    return _gathered(client, futures, cuts, shape, axis)
