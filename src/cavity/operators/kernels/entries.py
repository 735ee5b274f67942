"""Entrywise work on one panel."""

from functools import reduce
from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import Buffer, Emitter, Value, vector_code
from cavity.numerics.types import Array
from cavity.operators.kernels.registers import DEPTH, SPAN, Tile, prefetch


@lean_kernel
def apply_score(values: Array, reach: Any, table: Array, slopes: Array, cells: Array) -> None:
    """Replace each of `values` that is not NaN by the table's linear interpolation."""
    zero, last = values.dtype.type(0), values.dtype.type(len(table) - 1)
    density = last / (reach + reach)
    for start in range(0, len(values), len(cells)):
        own, size = values[start:], min(len(cells), len(values) - start)
        # Apart from the look-ups, which would keep this loop from being vectorised.
        for j in range(size):
            place = (own[j] + reach) * density
            place = zero if place < zero else last if place > last else place
            whole = np.floor(place) if place == place else zero
            cells[j], own[j] = np.int32(whole), place - whole
        for j in range(size):
            own[j] = table[cells[j]] + own[j] * slopes[cells[j]]


def _residuals(
    emit: Emitter,
    fields: list[Any],
    terms: list[Any],
    turn: Value,
    out: Buffer,
    squares: list[Buffer],
) -> None:
    """As `adjust`, on `DEPTH` lines of a tile."""
    line_factors, factors, line_fit, position_fit, offset = terms
    builder, element = emit.builder, factors.element
    tile = Tile(emit, fields, element, zeroed=False)
    lanes, numbers = tile.lanes(factors.itemsize), tile.far_apart(turn)
    lines = [tile.line(i) for i in numbers]
    scales = [emit.splat(builder.load(line_factors.at(line)), lanes) for line in lines]
    if squares:
        line_weights, weights, line_sums, sums = squares
        # A line that repeats the last must not count.
        real = [builder.icmp_signed("<", i, tile.lines) for i in numbers]
        shares = [
            emit.splat(builder.select(own, builder.load(line_weights.at(line)), element(0)), lanes)
            for own, line in zip(real, lines, strict=True)
        ]
        totals = emit.sums(element, lanes, DEPTH)

    def step(positions: list[Value], ragged: bool) -> None:
        mask = tile.inside(positions[0], range(lanes)) if ragged else None
        places = [emit.add(tile.first_position, position) for position in positions]
        fits = [emit.sums(element, lanes, DEPTH) for _ in places]
        with emit.loop(0, line_fit.row_length) as k:
            left = [emit.splat(builder.load(line_fit.at(k, line)), lanes) for line in lines]
            for place, own in zip(places, fits, strict=True):
                right = emit.load(position_fit.at(emit.add(offset, place), k), element, lanes, mask)
                for total, factor in zip(own, left, strict=True):
                    emit.accumulate(total, factor, right)
        for position, place, own in zip(positions, places, fits, strict=True):
            factor = emit.load(factors.at(place), element, lanes, mask)
            across = emit.sums(element, lanes, 1)[0]
            for i, line in enumerate(lines):
                y = emit.multiply(tile.entries([line], position, lanes, ragged)[0], factor)
                y = builder.fsub(emit.multiply(y, scales[i]), builder.load(own[i]))
                if not squares:
                    emit.store(y, out.at(place, line), mask)
                    continue
                square = emit.unless_nan(y, emit.multiply(y, y))
                weight = emit.load(weights.at(place), element, lanes, mask)
                emit.accumulate(totals[i], square, weight)
                emit.accumulate(across, square, shares[i])
            if squares:
                emit.add_to(sums.at(place), emit.convert(builder.load(across), sums.element), mask)

    tile.walk(lines, (turn.type(0), tile.width), lanes, step)
    for i, line in enumerate(lines if squares else ()):
        with builder.if_then(real[i]):
            total = emit.totals([builder.load(totals[i])])
            emit.add_to(line_sums.at(line), emit.convert(total, line_sums.element))


_residual_lines = vector_code(_residuals, apart=True)


@lean_kernel
def adjust(panel: Any, centres: Any, terms: Any, out: Array, squares: Any) -> None:
    """Compute y = (x - centres) · factors - fit on a panel.

    It goes to `out`, unless that is empty: then its weighted squares are summed along both axes.
    """
    flat, stride, lines, width = panel
    # What a span needs of the factors and the fit stays in the second cache.
    span = 4 * SPAN if len(terms[3]) <= 16 else SPAN
    for start in range(0, width, span):
        tile = (flat, stride, centres[0], centres[1], 0, start, lines, min(span, width - start))
        for turn in range((lines + DEPTH - 1) // DEPTH):
            if len(out):
                _residual_lines((tile, terms, turn, out, ()))
            else:
                _residual_lines((tile, terms, turn, out, squares))


@lean_kernel
def round_to_bytes(panel: Any, terms: Any, out: Array, over: Array, values: Array) -> int:
    """Round (x - means) · factors + dither into `out`, and return the number too large for it.

    Those become 0. Their places and `values` are listed, for as long as there is room.
    """
    flat, stride, lines, width = panel
    line_means, line_factors, means, factors, dither = terms
    found = 0
    for i in range(lines):
        line_mean, line_factor = line_means[i], line_factors[i]
        for start in range(0, width, 256):
            x, target = flat[i * stride + start :], out[i, start:]
            mean, factor, nudge = means[start:], factors[start:], dither[i + start :]
            size, large = min(256, width - start), False
            ahead = i * stride + start + SPAN
            prefetch((flat, ahead if start + SPAN < width else ahead + stride - width, size))
            for j in range(size):
                y = np.float32((x[j] - (mean[j] + line_mean)) * factor[j] * line_factor)
                q = np.rint(y + nudge[j])
                target[j] = np.int32(q if abs(q) <= np.float32(127) else np.float32(0))
                large |= abs(q) > np.float32(127)
            for j in range(size if large else 0):
                value = (x[j] - (mean[j] + line_mean)) * factor[j] * line_factor
                if target[j] == 0 and abs(value) > 64:
                    at = min(found, len(over) - 1)
                    over[at], values[at] = i * width + start + j, value
                    found += 1
    return found


@vector_code
def _unequal(emit: Emitter, upper: list[Any], lower: list[Any], out: Buffer) -> None:
    """out[0] = whether a square of 8 × 8 entries differs from the transpose of another."""
    builder = emit.builder

    def load(flat: Buffer, start: Value, stride: Value) -> list[Value]:
        starts = (emit.add(start, builder.mul(stride, stride.type(i))) for i in range(8))
        return [emit.load(flat.at(at), flat.element, 8) for at in starts]

    lines = load(*lower)
    # Three perfect shuffles transpose eight vectors of eight.
    for _ in range(3):
        picks = [[half + j // 2 + 8 * (j % 2) for j in range(8)] for half in (0, 4)]
        lines = [emit.shuffle(lines[i], lines[i + 4], own) for i in range(4) for own in picks]
    pairs = zip(load(*upper), lines, strict=True)
    unequal = reduce(builder.or_, (builder.fcmp_unordered("!=", a, b) for a, b in pairs))
    builder.store(builder.bitcast(unequal, out.element), out.at(0))


@lean_kernel
def mirrors(upper: Any, lower: Any, relative: float, absolute: float, flag: Array) -> bool:
    """Whether one panel is the transpose of the other, within a tolerance."""
    flat, stride, lines, width = upper
    other, other_stride = lower[0], lower[1]
    for top in range(0, lines, 8):
        for left in range(0, width, 8):
            if top + 8 <= lines and left + 8 <= width:
                if left % 16 == 0:
                    for i in range(top + 8, top + 16):
                        prefetch((flat, i * stride + left, 16))
                if top % 16 == 0:
                    for j in range(left, left + 8):
                        prefetch((other, j * other_stride + top + 16, 16))
                there = other, left * other_stride + top, other_stride
                _unequal(((flat, top * stride + left, stride), there, flag))
                if not flag[0]:
                    continue
            for i in range(top, min(top + 8, lines)):
                for j in range(left, min(left + 8, width)):
                    a, b = flat[i * stride + j], other[j * other_stride + i]
                    close = a == b or abs(a - b) <= relative * abs(a) + absolute
                    if not close and (a == a or b == b):
                        return False
    return True
