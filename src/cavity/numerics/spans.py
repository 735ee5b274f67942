"""Cutting an axis into pieces."""

import numpy as np

from cavity.numerics.types import Array

# A temporary of this length stays in the cache. One of 10⁷ entries costs fresh pages each time.
CACHED_LENGTH = 2**16


def spans(whole: int | slice, step: int = CACHED_LENGTH) -> list[slice]:
    """A length, or a slice with explicit ends, cut into slices of at most `step`."""
    start, stop = (whole.start, whole.stop) if isinstance(whole, slice) else (0, whole)
    return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]


def members_of(labels: Array) -> dict[int, Array]:
    """The positions of each number that occurs, in rising order."""
    order = np.argsort(labels, kind="stable")
    numbers, starts = np.unique(labels[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))


def scattered(length: int, most: int) -> Array:
    """At most `most` sorted positions, one from each of as many equal stretches.

    A fixed stride would see only some of the groups in a table whose rows take turns.
    """
    if length <= most:
        return np.arange(length)
    edges = np.arange(most + 1) * length // most
    return np.asarray(np.random.default_rng(0).integers(edges[:-1], edges[1:]))
