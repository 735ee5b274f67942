"""Letting go of the pages of a mapped file, which otherwise all count as this process's memory."""

import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

from cavity.numerics.types import Array

# Mapping the pages again costs a tenth of a pass. Below this range they do not matter, and above it
# they are nearly all that a job holds.
_SIZES = range(2**27, 2**32)


def release(array: Array) -> None:
    """Unmap the pages of an array that lies in a file opened for reading. They stay cached."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not (
        isinstance(owner, mmap.mmap) and len(owner) in _SIZES and hasattr(mmap, "MADV_DONTNEED")
    ):
        return
    whole = np.frombuffer(owner, np.uint8)
    # A private map that can be written to would lose its changes.
    if array.size and not whole.flags.writeable:
        start, stop = (bound - whole.ctypes.data for bound in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, stop - start)
