# Triton reads the annotations of a kernel itself, and they are not types.
# mypy: ignore-errors
"""The Triton kernel for products, on lines of numbers or of 2-bit codes, whole or one triangle.

All that it reads and writes beside the stored values is padded to whole tiles, and needs no mask.
"""

import triton
import triton.language as tl


@triton.jit
def _values(stored, lines, at, PACKED: tl.constexpr, RUN: tl.constexpr, SPAN: tl.constexpr):
    """Tile `at` of some lines in float32, and where it is inside the matrix and observed."""
    values, stride, line_count, width, runs = stored
    # Triton joins loads only if it can tell that the addresses and the mask come in whole runs.
    SIZE: tl.constexpr = SPAN // 4 if PACKED else SPAN
    places = (at * SIZE + tl.arange(0, SIZE))[None, :]
    rows, within = values + lines[:, None].to(tl.int64) * stride * RUN, lines[:, None] < line_count
    x = tl.load(rows + places, within & (places < runs * RUN), 0)
    inside = within & (at * SPAN + tl.arange(0, SPAN) < width)[None, :]
    if PACKED:
        codes = (x.to(tl.int32)[:, :, None] >> (2 * tl.arange(0, 4))[None, None, :]) & 3
        codes = tl.reshape(codes, (lines.shape[0], SPAN))
        y, seen = (2 - (codes + 1) // 2).to(tl.float32), inside & (codes != 1)
    else:
        y = x.to(tl.float32)
        seen = inside & (y == y)
    return y, seen


@triton.jit
def _adjusted(
    x,
    seen,
    terms,
    lines,
    positions,
    CENTRED_AXIS: tl.constexpr,
    FORM: tl.constexpr,
    RANKS: tl.constexpr,
):
    """The tile that is multiplied, with 0 where an entry is missing or outside."""
    centres, fit, ranks = terms
    if CENTRED_AXIS == 0:
        x -= tl.load(centres + lines)[:, None]
    elif CENTRED_AXIS == 1:
        x -= tl.load(centres + positions)[None, :]
    if FORM == "residuals":
        line_factors, factors, line_fit, position_fit = fit
        x *= tl.load(line_factors + lines)[:, None] * tl.load(factors + positions)[None, :]
        for some in range(ranks):
            own = (tl.arange(0, RANKS) + some * RANKS)[None, :]
            left = tl.load(line_fit + lines[:, None].to(tl.int64) * ranks * RANKS + own)
            right = tl.load(position_fit + positions[:, None].to(tl.int64) * ranks * RANKS + own)
            x -= tl.dot(left, tl.trans(right), input_precision="tf32x3")
    return seen.to(tl.float32) if FORM == "presence" else tl.where(seen, x, 0.0)


@triton.jit
def _cells(indices, VECTORS: tl.constexpr):
    """Where this program's vectors lie in some rows of a block."""
    vectors = tl.program_id(2) * VECTORS + tl.arange(0, VECTORS)
    return indices[:, None].to(tl.int64) * tl.num_programs(2) * VECTORS + vectors[None, :]


@triton.jit
def _times(tile, block, indices, FORM: tl.constexpr, VECTORS: tl.constexpr):
    """tile @ block[indices]."""
    own = tl.load(block + _cells(indices, VECTORS))
    if VECTORS == 1:
        result = tl.sum(tile * tl.trans(own), axis=1)[:, None]
    elif FORM == "half" or FORM == "presence":
        # Float16 holds a byte exactly, and a centred one to 11 bits. Two terms hold 22 of a block.
        small, high = tile.to(tl.float16), own.to(tl.float16)
        result = tl.dot(small, (own - high.to(tl.float32)).to(tl.float16), tl.dot(small, high))
    else:
        result = tl.dot(tile, own, input_precision="tf32x3")
    return result


# Left alone, Triton compiles again for each size that is 1 or a multiple of 16.
@triton.jit(do_not_specialize=["stride", "line_count", "width", "runs", "ranks", "share"])
def multiply(
    values,
    stride,
    line_count,
    width,
    runs,
    centres,
    fit,
    ranks,
    block,
    out,
    share,
    PACKED: tl.constexpr,
    RUN: tl.constexpr,
    CENTRED_AXIS: tl.constexpr,
    FORM: tl.constexpr,
    ONTO_LINES: tl.constexpr,
    TRIANGULAR: tl.constexpr,
    LINES: tl.constexpr,
    SPAN: tl.constexpr,
    VECTORS: tl.constexpr,
    RANKS: tl.constexpr,
):
    """Program (i, s, c) sums over the s-th `share` tiles, for tile i of vectors c of out[s].

    A line is `runs` runs of RUN stored values, and `stride` runs from the next. If TRIANGULAR,
    lines are read up to the diagonal, and the transposed terms are added to the last of `out`.
    """
    stored, terms = (values, stride, line_count, width, runs), (centres, fit, ranks)
    first, split = tl.program_id(0), tl.program_id(1)
    SIZE: tl.constexpr = LINES if ONTO_LINES else SPAN
    own, length = first * SIZE + tl.arange(0, SIZE), tl.num_programs(0).to(tl.int64) * SIZE
    total = tl.zeros((SIZE, VECTORS), tl.float32)
    if ONTO_LINES:
        reach = tl.minimum(width, (first + 1) * LINES) if TRIANGULAR else width
        for at in range(split * share, tl.minimum((split + 1) * share, tl.cdiv(reach, SPAN))):
            positions = at * SPAN + tl.arange(0, SPAN)
            x, seen = _values(stored, own, at, PACKED, RUN, SPAN)
            tile = _adjusted(x, seen, terms, own, positions, CENTRED_AXIS, FORM, RANKS)
            total += _times(tile, block, positions, FORM, VECTORS)
            if TRIANGULAR and at * SPAN < first * LINES:
                back = _times(tl.trans(tile), block, own, FORM, VECTORS)
                mirrored = out + _cells(tl.num_programs(1) * length + positions, VECTORS)
                tl.atomic_add(mirrored, back, sem="relaxed")
    else:
        for at in range(split * share, tl.minimum((split + 1) * share, tl.cdiv(line_count, LINES))):
            lines = at * LINES + tl.arange(0, LINES)
            x, seen = _values(stored, lines, first, PACKED, RUN, SPAN)
            tile = _adjusted(x, seen, terms, lines, own, CENTRED_AXIS, FORM, RANKS)
            total += _times(tl.trans(tile), block, lines, FORM, VECTORS)
    tl.store(out + _cells(split * length + own, VECTORS), total)
