"""Deciding where a tensor's matrix lives, and moving matrices to a device."""

import warnings
from typing import Any

import numpy as np
import torch

from cavity.operators.dense.walking import tasks
from cavity.operators.gpu.matrix import DeviceMatrix
from cavity.operators.gpu.stores import Store, Tensor, free_memory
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
    dtype = stored if stored in FLOATS + BYTES else source.dtype
    packed, entries = source.coded, source.shape[0] * source.shape[1]
    _check_device(device, entries // 4 if packed else entries * dtype.itemsize)
    with warnings.catch_warnings():
        # The arrays are only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        if packed:
            lines = torch.from_numpy(source.stored().packed).to(device)
            return DeviceMatrix(Store(lines, source.shape, 1, True))
        kind = getattr(torch, dtype.name)
        lines = torch.empty(source.oriented(source.shape), dtype=kind, device=device)
        for task in tasks(source, source.major):
            tile = source.lines(source.read(*task.ranges(task.span)))
            # A single line counts as contiguous even with a negative stride, which torch refuses.
            flat = np.ascontiguousarray(tile, dtype).ravel()
            lines[task.span] = torch.from_numpy(flat).view(tile.shape)
    return DeviceMatrix(Store(lines, source.shape, source.major))
