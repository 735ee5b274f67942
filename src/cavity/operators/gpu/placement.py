"""Deciding where a tensor's matrix lives, and moving matrices to a device."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from cavity.numerics.types import Array
from cavity.operators.gpu.matrix import DeviceMatrix
from cavity.operators.gpu.stores import ROOM, Store, Tensor, free_memory
from cavity.operators.protocol import DataMatrix
from cavity.operators.sources import BYTES, FLOATS, Source
from cavity.operators.sparse.compressed import Compressed


def from_tensor(tensor: Tensor) -> Any:
    """A `DeviceMatrix` for a dense tensor on a GPU, and a NumPy or SciPy array for any other."""
    tensor = tensor.detach()
    if tensor.ndim != 2 or tensor.is_complex():
        raise ValueError(
            f"The tensor has shape {tuple(tensor.shape)} and type {tensor.dtype}, but a matrix has "
            "two axes and real entries. Give samples as rows and features as columns."
        )
    if tensor.is_cuda and tensor.layout == torch.strided:
        return DeviceMatrix(Store.of(tensor))
    tensor = tensor.cpu()
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    if tensor.layout == torch.strided:
        return tensor.numpy()
    from scipy.sparse import coo_array

    entries = tensor.to_sparse_coo().coalesce()
    places = tuple(entries.indices().numpy())
    return coo_array((entries.values().numpy(), places), shape=tuple(tensor.shape))


def _check_device(device: str, nbytes: int) -> None:
    if not device.startswith("cuda"):
        return
    found = torch.cuda.device_count()
    if (torch.device(device).index or 0) >= found:
        raise ValueError(
            f"The device is {device!r}, but PyTorch {torch.__version__} finds {found} GPU(s). "
            "Leave the device out, or install a build of PyTorch with CUDA."
        )
    if nbytes > (free := free_memory(device)):
        raise ValueError(
            f"The matrix takes {nbytes / 1e9:.1f} GB, but {device} has {free / 1e9:.1f} GB free. "
            "Leave the device out, or set a memory budget so that the file is read in blocks."
        )


def upload(source: Source, device: str) -> DataMatrix:
    if isinstance(source, Compressed):
        raise ValueError("Sparse matrices run on the CPU only. Leave the device out.")
    stored = source.read(slice(0, 0), slice(0, 0)).dtype
    packed, entries = source.coded, source.shape[0] * source.shape[1]
    dtype = BYTES[1] if packed else stored if stored in FLOATS + BYTES else source.dtype
    _check_device(device, entries // 4 if packed else entries * dtype.itemsize)
    store = Store.blank(source.shape, source.major, getattr(torch, dtype.name), device, packed)
    with warnings.catch_warnings():
        # The arrays are only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        for at in store.tiles():
            tile = source.select(*at).stored().packed if packed else source.lines(source.read(*at))
            # A single line counts as contiguous even with a negative stride, which torch refuses.
            flat = np.ascontiguousarray(tile, dtype).ravel()
            store.lines[at[source.major]] = torch.from_numpy(flat).view(tile.shape)
    return DeviceMatrix(store)


def upload_whole(
    parts: Iterable[DataMatrix], places: Sequence[Array], shape: tuple[int, int], axis: int
) -> DataMatrix | None:
    """One matrix from parts that arrive on a device, if they are stored alike and all fit there."""
    whole = None
    for part, at in zip(parts, places, strict=True):
        if not isinstance(part, DeviceMatrix) or (part.store.packed and axis == 0):
            return None
        own, kind = part.store.lines, (part.store.lines.dtype, part.store.packed)
        if whole is None:
            nbytes = shape[0] * shape[1] * (0.25 if kind[1] else own.element_size())
            if nbytes > ROOM * free_memory(own.device):
                return None
            whole = Store.blank(shape, axis, kind[0], own.device, kind[1])
        if kind != (whole.lines.dtype, whole.packed):
            return None
        whole.lines[whole.at(at)] = own if part.store.major == axis else own.T
    return None if whole is None else DeviceMatrix(whole)
