# Triton reads the annotations of a kernel itself, and they are not types.
# mypy: ignore-errors
"""The Triton kernel for products, on float32, int8 or 2-bit lines, whole or one triangle."""

import triton
import triton.language as tl


@triton.jit
def _tile(
    stored,
    stride,
    centres,
    lines,
    start,
    line_count,
    width,
    PACKED: tl.constexpr,
    CENTRED_AXIS: tl.constexpr,
    PRESENCE: tl.constexpr,
    LINES: tl.constexpr,
    SPAN: tl.constexpr,
):
    """Centred float32 entries from position `start`, with 0 where one is missing or outside."""
    positions = start + tl.arange(0, SPAN)
    rows, within = stored + lines[:, None].to(tl.int64) * stride, lines[:, None] < line_count
    inside = within & (positions[None, :] < width)
    if PACKED:
        places = (start // 4 + tl.arange(0, SPAN // 4))[None, :]
        packed = tl.load(rows + places, within & (places < (width + 3) // 4), 0).to(tl.int32)
        codes = (packed[:, :, None] >> (2 * tl.arange(0, 4))[None, None, :]) & 3
        codes = tl.reshape(codes, (LINES, SPAN))
        x, seen = (2 - (codes + 1) // 2).to(tl.float32), inside & (codes != 1)
    else:
        x = tl.load(rows + positions[None, :], inside, 0).to(tl.float32)
        seen = inside & (x == x)
    if CENTRED_AXIS == 0:
        x -= tl.load(centres + lines, lines < line_count, 0)[:, None]
    elif CENTRED_AXIS == 1:
        x -= tl.load(centres + positions, positions < width, 0)[None, :]
    return seen.to(tl.float32) if PRESENCE else tl.where(seen, x, 0.0)


@triton.jit
def _times(tile, block, indices, length, vectors, count, HALF: tl.constexpr, VECTORS: tl.constexpr):
    """tile @ block[indices, vectors]."""
    inside = (indices[:, None] < length) & (vectors[None, :] < count)
    own = tl.load(block + indices[:, None].to(tl.int64) * count + vectors[None, :], inside, 0)
    if VECTORS == 1:
        result = tl.sum(tile * tl.trans(own), axis=1)[:, None]
    elif HALF:
        # Small integers are exact in float16, and two terms hold 22 bits of the block.
        small, high = tile.to(tl.float16), own.to(tl.float16)
        result = tl.dot(small, (own - high.to(tl.float32)).to(tl.float16), tl.dot(small, high))
    else:
        result = tl.dot(tile, own, input_precision="tf32x3")
    return result


@triton.jit
def multiply(
    stored,
    stride,
    centres,
    block,
    out,
    mirrored,
    line_count,
    width,
    count,
    share,
    PACKED: tl.constexpr,
    CENTRED_AXIS: tl.constexpr,
    PRESENCE: tl.constexpr,
    ONTO_LINES: tl.constexpr,
    TRIANGULAR: tl.constexpr,
    HALF: tl.constexpr,
    LINES: tl.constexpr,
    SPAN: tl.constexpr,
    VECTORS: tl.constexpr,
):
    """Program (i, s, c) sums over span s, of length `share`, for tile i of vectors c of out[s].

    If TRIANGULAR, lines are read up to the diagonal, and the transposed terms go to `mirrored`.
    """
    first, split = tl.program_id(0), tl.program_id(1)
    vectors = tl.program_id(2) * VECTORS + tl.arange(0, VECTORS)
    if ONTO_LINES:
        own, length = first * LINES + tl.arange(0, LINES), line_count
        total = tl.zeros((LINES, VECTORS), tl.float32)
        stop = tl.minimum((split + 1) * share, width)
        if TRIANGULAR:
            stop = tl.minimum(stop, (first + 1) * LINES)
        for start in range(split * share, stop, SPAN):
            tile = _tile(
                stored,
                stride,
                centres,
                own,
                start,
                length,
                width,
                PACKED,
                CENTRED_AXIS,
                PRESENCE,
                LINES,
                SPAN,
            )
            positions = start + tl.arange(0, SPAN)
            total += _times(tile, block, positions, width, vectors, count, HALF, VECTORS)
            if TRIANGULAR and start < first * LINES:
                back = _times(tl.trans(tile), block, own, length, vectors, count, HALF, VECTORS)
                targets = mirrored + positions[:, None] * count + vectors[None, :]
                wanted = (positions[:, None] < width) & (vectors[None, :] < count)
                tl.atomic_add(targets, back, wanted, sem="relaxed")
    else:
        at = first * SPAN
        own, length = at + tl.arange(0, SPAN), width
        total = tl.zeros((SPAN, VECTORS), tl.float32)
        for start in range(split * share, tl.minimum((split + 1) * share, line_count), LINES):
            lines = start + tl.arange(0, LINES)
            tile = _tile(
                stored,
                stride,
                centres,
                lines,
                at,
                line_count,
                width,
                PACKED,
                CENTRED_AXIS,
                PRESENCE,
                LINES,
                SPAN,
            )
            total += _times(tl.trans(tile), block, lines, line_count, vectors, count, HALF, VECTORS)
    targets = out + (split.to(tl.int64) * length + own[:, None]) * count + vectors[None, :]
    tl.store(targets, total, (own[:, None] < length) & (vectors[None, :] < count))
