"""Stored values on a device."""

import os
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
import torch

from cavity.numerics.spans import spans
from cavity.operators.indexing import positions, size
from cavity.operators.protocol import Index

Tensor: TypeAlias = Any

# Tiles of this many entries keep a GPU busy, and their temporary copies small.
TILE = 2**25
LINES, SPAN = 128, 64
PROGRAMS = 2048


def free_memory(device: Any) -> float:
    """The bytes that are left on a device, with those that torch holds in reserve."""
    if torch.device(device).type != "cuda":
        return np.inf
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)


@dataclass(frozen=True)
class Store:
    """The rows (major 0) or columns of a matrix, as the contiguous lines of a tensor."""

    lines: Tensor
    shape: tuple[int, int]
    major: int
    packed: bool = False
    """Whether the lines are the bytes of a .bed file."""

    @staticmethod
    def of(tensor: Tensor) -> "Store":
        major = int(tensor.stride(0) < tensor.stride(1))
        lines = tensor.detach().T if major else tensor.detach()
        lines = lines.view(torch.uint8) if lines.dtype == torch.bool else lines
        return Store(
            lines if lines.stride(1) == 1 else lines.contiguous(), tuple(tensor.shape), major
        )

    @property
    def is_wide(self) -> bool:
        """Whether float32 cannot hold its values."""
        return bool(self.lines.element_size() >= 4 and self.lines.dtype != torch.float32)

    @property
    def has_runtime(self) -> bool:
        runs = self.lines.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
        return runs and find_spec("triton") is not None

    @property
    def steps(self) -> tuple[int, int]:
        """From an entry to the next row's, and to the next column's."""
        return (1, self.lines.stride(0)) if self.major else (self.lines.stride(0), 1)

    def as_current(self) -> Any:
        """A context in which Triton launches its kernels on this device."""
        return torch.cuda.device(self.lines.device if self.lines.is_cuda else -1)

    def upload(self, array: Any, dtype: Any = torch.float64) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.lines.device, dtype)

    def at(self, index: Index) -> Any:
        return index if isinstance(index, slice) else self.upload(index, torch.int64)

    def tiles(self) -> list[tuple[slice, slice]]:
        across = slice(0, self.shape[1 - self.major])
        parts = spans(self.shape[self.major], max(TILE // max(across.stop, 1), 1))
        return [(across, part) if self.major else (part, across) for part in parts]

    def _take(self, lines: Index, places: Index) -> Tensor:
        """In one step, since a few places of many lines must not copy those lines whole."""
        crossed = not (isinstance(lines, slice) or isinstance(places, slice))
        return self.lines[self.at(lines)[:, None] if crossed else self.at(lines), self.at(places)]

    def _codes(self, samples: Index, snps: Index) -> Tensor:
        at = positions(samples)
        return (self._take(snps, at >> 2) >> self.upload(2 * (at & 3), torch.uint8)) & 3

    def read(self, rows: Index, columns: Index, dtype: Any) -> Tensor:
        """The stored values, with NaN where one is missing. The result must not be changed."""
        if self.packed:
            codes = self._codes(rows, columns)
            return (2 - (codes + 1) // 2).to(dtype).masked_fill_(codes == 1, torch.nan).T
        if self.major:
            return self._take(columns, rows).T.to(dtype)
        return self._take(rows, columns).to(dtype)

    def select(self, rows: Index, columns: Index) -> "Store":
        lines, places = (columns, rows) if self.major else (rows, columns)
        shape = size(rows), size(columns)
        if not self.packed:
            return Store(self._take(lines, places), shape, self.major)
        chosen = self.lines[self.at(lines)]
        whole = replace(self, lines=chosen, shape=(self.shape[0], shape[1]))
        if isinstance(rows, slice) and rows.start == 0:
            return replace(whole, shape=shape)
        packed = chosen.new_zeros((shape[1], (shape[0] + 3) // 4))
        for _, own in whole.tiles():
            codes = torch.nn.functional.pad(whole._codes(rows, own), (0, -shape[0] % 4))
            for place in range(4):
                packed[own] |= codes[:, place::4] << (2 * place)
        return Store(packed, shape, 1, True)

    def multiply(
        self,
        block: Tensor,
        side: int,
        centres: Tensor = None,
        triangular: bool = False,
        half: bool = False,
        presence: bool = False,
    ) -> Tensor:
        """(stored - centres) times a float64 block on axis `side`, in one launch of the kernel.

        With `presence`, an entry counts as 1 if it is observed.
        """
        from cavity.operators.gpu.product_kernels import multiply

        line_count, width, count = (
            self.shape[self.major],
            self.shape[1 - self.major],
            block.shape[1],
        )
        # For wide blocks, the mirrored terms cost more traffic than the other triangle does.
        triangular = triangular and count <= 16
        onto_lines = triangular or side != self.major
        length, inner = (line_count, width) if onto_lines else (width, line_count)
        tiles = -(-length // (LINES if onto_lines else SPAN))
        share = -(-inner // (LINES * max(PROGRAMS // tiles, 1))) * LINES
        splits, vectors = -(-inner // share), 1 if count == 1 else 16 if count <= 16 else 32
        # This size keeps both halves of the block far inside the range of float16.
        scales = block.abs().amax(0).clamp_min(1e-300) / 1024
        scaled = (block / scales).float().contiguous()
        out = scaled.new_zeros((splits + 1, length, count))
        with self.as_current():
            multiply[tiles, splits, -(-count // vectors)](
                *(self.lines, self.lines.stride(0), centres, scaled, out, out[splits]),
                *(line_count, width, count, share),
                PACKED=self.packed,
                CENTRED_AXIS=-1 if centres is None else 1 - self.major,
                PRESENCE=presence,
                ONTO_LINES=onto_lines,
                TRIANGULAR=triangular,
                HALF=half,
                LINES=LINES,
                SPAN=SPAN,
                VECTORS=vectors,
                # With these, a program fits in the 99 KB of shared memory of the smaller GPUs.
                num_warps=8,
                num_stages=3 if half else 1,
            )
        return out.sum(0, dtype=torch.float64) * scales
