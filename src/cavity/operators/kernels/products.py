"""Products with a panel of stored entries, one cache-sized strip at a time."""

from typing import Any

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.simd import VECTOR_BYTES
from cavity.numerics.types import Array
from cavity.operators.kernels.loops import combine, dots, dots_of_one
from cavity.operators.kernels.registers import DEPTH, LEAD

# An int32 holds twice this many steps of two products of 255 and 32,767.
_STEPS = 64
_MAX_INT16 = 32767.0


def vectors(count: int, length: int, dtype: Any) -> Array:
    """Zeroed rows with the padding that the register loops reach into."""
    # An odd number of cache lines keeps the rows out of each other's cache sets.
    shape = (count + 3) // 4 * 4 if count > 2 else count, (length + 63) // 64 * 64 + 32
    return aligned(shape, dtype)


def aligned(shape: tuple[int, int], dtype: Any, make: Any = np.zeros) -> Array:
    """An array that starts on a cache line, since a load that straddles two costs double."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = make(size + 64, dtype=np.uint8)
    start = -raw.ctypes.data % 64
    return np.reshape(raw[start : start + size].view(dtype), shape)


@lean_kernel
def pack(block: Array, factors: Array, first: int, length: int, out: Array, scales: Array) -> None:
    """Write a span of factors · block to the rows of `out`, each divided by its scale."""
    whole = out.itemsize == 2
    for c in range(block.shape[1]):
        largest, poison = 0.0, 0.0
        for i in range(first, first + length):
            size = abs(block[i, c] * factors[i])
            largest = size if size > largest else largest
            poison += 0.0 * size
        scale = largest / _MAX_INT16 if whole else largest
        inverse = 1 / scale if scale > 1e-300 else 0.0
        # Rounding to integers would hide a NaN or an infinity.
        scales[c] = scale + poison
        for i in range(length):
            value = block[first + i, c] * factors[first + i] * inverse
            out[c, i] = np.rint(value) if whole else value
        for i in range(length, length + DEPTH):
            out[c, i] = 0


@inlined
def _onto_lines(tile: Any, count: int, product: Any, per_cache_line: int) -> None:
    lines, width, itemsize = tile[6], tile[7], product[0].itemsize
    # A narrow block waits on memory, and does best with whole lines, fetched a little way ahead. A
    # wide one keeps a span in the cache, and fetches the next lines over all of its groups of four.
    narrow, slower = count <= 4, (count > 4) + (count > 12) + (count > 28)
    span = _STEPS * VECTOR_BYTES // itemsize * (2 if narrow else 1)
    turns = (lines + DEPTH - 1) // DEPTH
    height = 1 if narrow else max(turns, 1)
    for top in range(0, turns, height):
        for start in range(0, width, span):
            stop = min(start + span, width)
            for turn in range(top, top + height):
                for c in range(0, count, 4):
                    if narrow:
                        ahead = (start + min(LEAD * per_cache_line, width), 0)
                    else:
                        ahead = (width + start + (c // 4 * (stop - start) >> slower), slower)
                    dots((count, c, tile, product, turn, (start, stop), ahead))


@inlined
def _onto_positions(tile: Any, count: int, product: Any, per_cache_line: int) -> None:
    lines, width, itemsize = tile[6], tile[7], product[0].itemsize
    span = DEPTH * VECTOR_BYTES // max(itemsize, 4)
    group = (64 if itemsize == 2 else 32) * (1 if count <= 4 and per_cache_line <= 64 else 2)
    lead = max(2 * span, 4 * per_cache_line)
    for start in range(0, lines, group):
        stop = min(start + group, lines)
        for position in range(0, width, span):
            for c in range(0, count, 4):
                combine((count, c, tile, product, position, start, stop, position + lead))


@lean_kernel
def sweep(
    panel: Any,
    centres: Any,
    per_cache_line: int,
    of_lines: bool,
    step: int,
    diagonal: int,
    outward: Any,
    inward: Any,
    scratch: Any,
) -> None:
    """Walk over strips of `step` lines (or positions), with up to two products on each.

    Outward, image[strip] += factors · (strip @ block). Inward, back += stripᵀ @ (weights · source),
    where `source` may be the image just made. An empty image or source leaves that product out. If
    `diagonal` is not negative, the first line meets the diagonal there, and one triangle is read.
    """
    flat, stride, lines, width = panel
    block, scales, factors, image = outward
    source, weights, back = inward
    strip_image, strip_block, strip_scales = scratch
    length, count = lines if of_lines else width, image.shape[1]
    for first in range(0, length, step):
        size = min(step, length - first)
        stages = 2 if len(source) else 1
        # One vector leaves time to make both of a triangle's products from each load.
        mirrored = diagonal >= 0 and count == 1 and block.itemsize > 2
        if mirrored:
            pack(source, weights, first, size, strip_block, strip_scales)
        for stage in range(0 if len(image) else 1, 1 if mirrored else stages):
            if stage:
                pack(source, weights, first, size, strip_block, strip_scales)
                own, own_scales, out = strip_block, strip_scales, back
            else:
                own, own_scales, out = block, scales, strip_image
            if of_lines:
                reach = width if diagonal < 0 else diagonal + first + (0 if stage else size)
                tile = (flat, stride, centres[0], centres[1], first, 0, size, reach)
            else:
                tile = (flat, stride, centres[0], centres[1], 0, first, lines, size)
            if mirrored:
                product, mirror = (own, own_scales, out), (strip_block, strip_scales, back)
                edge = diagonal + first
                for turn in range((size + DEPTH - 1) // DEPTH):
                    dots_of_one((0, tile, product, turn, (0, edge), (), mirror))
                    dots_of_one((0, tile, product, turn, (edge, edge + size), ()))
            elif of_lines != (stage == 1):
                _onto_lines(tile, count, (own, own_scales, out), per_cache_line)
            else:
                _onto_positions(tile, count, (own, own_scales, out), per_cache_line)
            if not stage:
                for i in range(size):
                    for c in range(count):
                        image[first + i, c] += factors[first + i] * strip_image[c, i]
                        strip_image[c, i] = 0.0
