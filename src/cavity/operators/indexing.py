"""Slices and positions along an axis."""

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.protocol import Index


def checked(index: Index, length: int) -> Index:
    """A slice with explicit ends and unit step, or an array of positions in 0..length-1."""
    if isinstance(index, slice):
        start, stop, step = index.indices(length)
        return slice(start, max(start, stop)) if step == 1 else np.arange(start, stop, step)
    index = np.asarray(index)
    if index.dtype == bool and index.shape == (length,):
        return np.flatnonzero(index)
    if index.ndim != 1 or (index.size and index.dtype.kind not in "iu"):
        raise ValueError(
            f"Cannot select with {index.dtype} values of shape {index.shape}. "
            f"Give a list of positions, or one boolean for each of the {length:,}."
        )
    outside = (index < -length) | (index >= length)
    if outside.any():
        raise ValueError(f"Position {index[outside][0]} is outside 0 to {length - 1}.")
    index = index.astype(np.intp)
    return np.where(index < 0, index + length, index)


def size(index: Index) -> int:
    return int(index.stop - index.start) if isinstance(index, slice) else len(index)


def positions(index: Index) -> Array:
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index


def compose(outer: Index, inner: Index) -> Index:
    """The index that has the effect of `outer` and then `inner`."""
    if not isinstance(outer, slice):
        return outer[inner]
    if isinstance(inner, slice):
        return slice(outer.start + inner.start, outer.start + inner.stop)
    return inner + int(outer.start)
