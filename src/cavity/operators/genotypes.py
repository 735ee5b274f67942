"""Genotypes at two bits each, as in a PLINK .bed file.

A byte holds four samples, lowest bits first. The codes 0 to 3 mean two copies of allele A1,
missing, one copy and none.
"""

from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.operators.dense.products import Products
from cavity.operators.indexing import positions, size
from cavity.operators.kernels.codes import decode
from cavity.operators.kernels.products import aligned
from cavity.operators.out_of_core import mapped
from cavity.operators.protocol import Index, Summary
from cavity.operators.sources import FLOATS, Operand, Source, as_panel
from cavity.operators.tiled import TiledMatrix

_COUNTS = np.array([2, np.nan, 1, 0], dtype=np.float32)
# The most for which two copies, less any mean, fit in int8.
_STEPS_PER_COPY = 63


@vector_code
def _spread_line(
    emit: Emitter,
    flat: Buffer,
    start: Value,
    width: Value,
    tables: Buffer,
    out: Buffer,
    line: Value,
) -> None:
    builder, lanes = emit.builder, VECTOR_BYTES // tables.itemsize
    count = lanes // 4

    def step(at: Value, mask: Value) -> None:
        run = emit.load(flat.at(emit.add(start, at)), flat.element, count, mask)
        numbers = decode(emit, [run], range(lanes), tables, line)
        emit.store(numbers, out.at(builder.shl(at, at.type(2)), line))

    whole = builder.and_(width, width.type(-count))
    with emit.loop(0, whole, count) as at:
        step(at, None)
    step(whole, emit.below(builder.sub(width, whole), range(count)))


@lean_kernel
def _spread(packed: Any, tables: Array, out: Array) -> None:
    """Turn each byte into four numbers, tables[line, code]. `out` has a vector to spare."""
    flat, stride, lines, width = packed
    for i in range(lines):
        _spread_line((flat, i * stride, width, tables, out, i))


@lean_kernel
def _pick(packed: Any, lines: Array, samples: Array, out: Array) -> None:
    """Pack the codes of some `samples`, whose number is a multiple of four, in some `lines`."""
    flat, stride = packed[0], packed[1]
    for i in range(len(lines)):
        line = flat[lines[i] * stride :]
        for j in range(out.shape[1]):
            byte = 0
            for k in range(4):
                sample = samples[4 * j + k]
                byte |= (line[np.uint64(sample >> 2)] >> 2 * (sample & 3) & 3) << 2 * k
            out[i, j] = byte


def pack(counts: Array) -> Array:
    """The bytes of counts 0, 1 or 2 with samples as rows. NaN or a negative count is missing."""
    counts = np.asarray(counts).T
    codes: Array = np.ones(counts.shape, dtype=np.uint8)
    codes += (counts == 1).view(np.uint8) + 2 * (counts == 0).view(np.uint8)
    codes -= (counts == 2).view(np.uint8)
    if (other := (codes == 1) & (counts >= 0)).any():
        raise ValueError(f"{counts[other][0]} is not a genotype. Counts are 0, 1, 2 or missing.")
    padded = np.zeros((len(codes), (codes.shape[1] + 3) // 4 * 4), dtype=np.uint8)
    padded[:, : codes.shape[1]] = codes
    words = padded.view("<u4")
    words |= words >> 6
    words |= words >> 12
    return words.astype(np.uint8)


class Packed(Source):
    """`samples` codes in each of the lines `snps` of an array of bytes.

    An entry is values[column, code], in float32 or int16.
    """

    coded = True

    def __init__(
        self, packed: Array, samples: int, snps: Array | None = None, values: Array = _COUNTS
    ) -> None:
        self.packed, self.snps = packed, snps
        self.shape = (samples, len(packed if snps is None else snps))
        self.values = np.broadcast_to(values, (self.shape[1], 4))
        self.major, self.dtype, self.nbytes = 1, FLOATS[0], packed.nbytes

    def meaning(self, values: Array) -> "Packed":
        """The same codes, standing for other values."""
        return Packed(self.packed, self.shape[0], self.snps, values)

    def _bytes(self) -> Array:
        return self.packed if self.snps is None else self.packed[self.snps]

    def read(self, rows: Index, columns: Index) -> Array:
        part = self.select(rows, columns)
        packed = part._bytes()
        out = aligned((len(packed), (packed.shape[1] // 8 + 1) * 32), part.values.dtype, np.empty)
        _spread(as_panel(packed), np.array(part.values, order="C"), out)
        return out[:, : size(rows)].T

    def operand(
        self, rows: slice, columns: slice, centres: Array | None, missing: float = 0.0
    ) -> Operand:
        part = self.select(rows, columns)
        values = part.values if centres is None else part.values - centres[:, None]
        # Lines are taken in pairs, so the last one needs a neighbour.
        tables = np.zeros((len(values) + 1, 4), values.dtype)
        tables[:-1] = np.where(values == values, values, missing)
        return (*as_panel(part._bytes())[:3], size(rows)), (tables, None), 256

    def is_direct(self, operands: bool = False) -> bool:
        return operands and self.snps is None

    def release(self, lines: slice) -> None:
        self._release(positions(lines) if self.snps is None else self.snps[lines])

    def _release(self, snps: Array) -> None:
        mapped.release(self.packed[snps.min() : snps.max() + 1])

    def select(self, rows: Index, columns: Index) -> "Packed":
        values, snps = self.values[columns], columns if self.snps is None else self.snps[columns]
        if isinstance(rows, slice) and rows.start % 4 == 0:
            packed = self.packed[:, rows.start // 4 : (rows.stop + 3) // 4]
            if isinstance(snps, slice):
                return Packed(packed[snps], size(rows), None, values)
            return Packed(packed, size(rows), snps, values)
        # Picking samples out of bytes is too slow to repeat on each pass.
        lines, samples = positions(snps), np.pad(positions(rows), (0, -size(rows) % 4))
        packed, whole = np.empty((len(lines), len(samples) // 4), np.uint8), as_panel(self.packed)

        def pick(own: slice) -> None:
            _pick(whole, lines[own], samples, packed[own])
            self._release(lines[own])

        parallel_map(pick, spans(len(lines), 2**26 // max(self.shape[0], 1) + 1))
        return Packed(packed, size(rows), None, values)

    def presence(self) -> "Packed":
        return self.meaning((_COUNTS == _COUNTS).astype(np.int16))

    def integers(self, means: Array) -> tuple[Source, float, Array] | None:
        if not np.all((means >= 0) & (means <= 2)):
            return None
        centres = np.rint(_STEPS_PER_COPY * means)
        values = np.nan_to_num(_STEPS_PER_COPY * _COUNTS - centres[:, None]).astype(np.int16)
        return self.meaning(values), 1 / _STEPS_PER_COPY, centres / _STEPS_PER_COPY - means

    def stored(self) -> "PackedGenotypes":
        return PackedGenotypes(self._bytes(), self.shape[0])


def _count(source: Packed, code: int, axis: int) -> Array:
    """How often a code occurs in each row (axis 0) or column. Sums of ones are exact."""
    ones = np.ones(source.shape[0]), np.ones(source.shape[1])
    products = Products(source.meaning(np.eye(4, dtype=np.float32)[code]), FLOATS[0], None, ones)
    return products.product(ones[1 - axis][:, None], 1 - axis)[:, 0]


class PackedGenotypes(TiledMatrix):
    """Counts of allele A1, with samples as rows, from bytes of shape (SNPs, ceil(samples / 4))."""

    def __init__(self, packed: Array, samples: int) -> None:
        packed, width = np.asarray(packed), (samples + 3) // 4
        if packed.dtype != np.uint8 or packed.shape[1:] != (width,):
            raise ValueError(
                f"Genotypes of {samples:,} samples need uint8 of shape (SNPs, {width}), "
                f"not {packed.dtype} of shape {packed.shape}. Check the number of samples."
            )
        super().__init__(Packed(np.ascontiguousarray(packed), int(samples)))

    def summary(self) -> Summary:
        source, (n, p) = self.source, self.shape
        if not isinstance(source, Packed):
            return super().summary()
        tallies = np.array([_count(source, code, 1) for code in (0, 2, 3)])
        counts, copies = tallies.sum(axis=0), np.array([2.0, 1.0, 0.0])
        means = copies @ tallies / counts.clip(1)
        variances = (tallies * (copies[:, None] - means) ** 2).sum(axis=0) / counts.clip(1)
        row_counts = p - (_count(source, 1, 0) if (counts < n).any() else np.zeros(n))
        seen = copies[tallies.any(axis=1)]
        low, high = float(seen.min(initial=np.inf)), float(seen.max(initial=-np.inf))
        return Summary(row_counts, counts, means, variances, low, high, True)

    @property
    def packed(self) -> Array:
        """The bytes of the samples and SNPs in this view."""
        source = self.source.stored().source
        assert isinstance(source, Packed)
        return source.packed
