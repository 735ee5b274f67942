"""Stored values on a device."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
import torch

from cavity.numerics.spans import spans
from cavity.operators.gpu import launches
from cavity.operators.indexing import compose, positions, size
from cavity.operators.protocol import Index

Tensor: TypeAlias = Any

# Tiles of this many entries keep a GPU busy, and their temporary copies small.
TILE = 2**25
# The share of a device's free memory that stored values may take, where they could be streamed.
ROOM = 0.75


def free_memory(device: Any) -> float:
    """The bytes that are left on a device, with those that torch holds in reserve."""
    if torch.device(device).type != "cuda":
        return np.inf
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)


def padded(tensor: Tensor, multiples: Sequence[int]) -> Tensor:
    """A copy in float32, with zeros up to a multiple of a number along each axis."""
    shape = [size + -size % step for size, step in zip(tensor.shape, multiples, strict=True)]
    copy = tensor.new_zeros(shape, dtype=torch.float32)
    copy[tuple(map(slice, tensor.shape))] = tensor
    return copy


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

    @staticmethod
    def blank(
        shape: tuple[int, int], major: int, dtype: Any, device: Any, packed: bool = False
    ) -> "Store":
        """Zeros, in lines that the kernels can read with wide loads."""
        count = -(-shape[1 - major] // (4 if packed else 1))
        room = shape[major], launches.line_length(count, dtype.itemsize)
        return Store(torch.zeros(room, dtype=dtype, device=device)[:, :count], shape, major, packed)

    @property
    def entries(self) -> Tensor:
        """The lines, with the matrix's columns along the second axis."""
        return self.lines.T if self.major else self.lines

    def moved(self, device: Any) -> "Store":
        if torch.empty(0, device=device).device == self.lines.device:
            return self
        copy = Store.blank(self.shape, self.major, self.lines.dtype, device, self.packed)
        copy.lines[:] = self.lines
        return copy

    @property
    def is_wide(self) -> bool:
        """Whether float32 cannot hold its values."""
        return bool(self.lines.element_size() >= 4 and self.lines.dtype != torch.float32)

    @property
    def has_runtime(self) -> bool:
        if self.lines.is_cuda:
            return launches.triton_starts()
        return os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton") is not None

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
        if self.packed and isinstance(rows, slice) and rows.start % 4 == 0:
            places = slice(rows.start // 4, -(-rows.stop // 4))
        unpacks = self.packed and places is rows
        if isinstance(lines, slice) and isinstance(places, slice) and not unpacks:
            return replace(self, lines=self.lines[lines, places], shape=shape)
        chosen = Store.blank(shape, self.major, self.lines.dtype, self.lines.device, self.packed)
        for own in (tile[self.major] for tile in chosen.tiles()):
            if not unpacks:
                chosen.lines[own] = self._take(compose(lines, own), places)
                continue
            codes = self._codes(rows, compose(lines, own))
            for place in range(4):
                chosen.lines[own, : (shape[0] + 3 - place) // 4] |= codes[:, place::4] << 2 * place
        return chosen

    def multiply(self, terms: launches.Terms, block: Tensor, side: int) -> Tensor:
        """The product with a float64 block on axis `side`, in one launch of the kernel."""
        plan = launches.Product(self, terms, side, block.shape[1])
        # This size keeps both halves of the block far inside the range of float16.
        scales = block.abs().amax(0).clamp_min(1e-300) / 1024
        scaled = padded(block / scales, (launches.PADDING, plan.vectors))
        out = scaled.new_zeros(plan.out_shape)
        with self.as_current():
            plan.launch(scaled, out)
        return out[:, : self.shape[1 - side], : len(scales)].sum(0, dtype=torch.float64) * scales
