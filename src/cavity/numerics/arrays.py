"""Thin factors that live where the matrix does: NumPy arrays, or tensors on a GPU.

Code that takes both keeps what grows with the matrix in place, and moves only small matrices.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from cavity.numerics.spans import CACHED_LENGTH, spans
from cavity.numerics.threads import parallel_map, serial_blas
from cavity.numerics.types import Array

Result = TypeVar("Result")

# Below this many entries, waking threads costs more than it saves.
_MIN_SHARED = 2**19


def is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def namespace(array: Any) -> Any:
    """The array API's functions for this kind of array."""
    if is_on_host(array):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def on_host(array: Any) -> Array:
    moved: Array = array if is_on_host(array) else array.cpu().numpy()
    return moved


def beside(other: Any, array: Any) -> Array:
    """`array`, moved to where `other` is unless it is there."""
    if is_on_host(other):
        return on_host(array)
    if is_on_host(array):
        # torch takes neither read-only arrays nor negative strides.
        array = np.array(array, order="C")
    moved: Array = namespace(other).asarray(array, device=other.device)
    return moved


def _is_large(tall: Array) -> bool:
    return is_on_host(tall) and tall.ndim == 2 and tall.size >= _MIN_SHARED


def in_blocks(function: Callable[[slice], Result], tall: Array) -> list[Result]:
    """`function` of spans of the rows, on threads, and with temporaries that stay in the cache."""
    if not _is_large(tall):
        return [function(slice(None))]
    with serial_blas():
        return parallel_map(function, spans(len(tall), max(CACHED_LENGTH // tall.shape[1], 256)))


def _product(tall: Array, small: Array) -> Array:
    """NumPy's `@` is slow when `tall` is one column."""
    product: Array = (np.dot if is_on_host(tall) else namespace(tall).matmul)(tall, small)
    return product


def times(tall: Array, small: Array, out: Array | None = None) -> Array:
    """`tall @ small`, where `tall` is. `out` may be `tall` itself."""
    small = beside(tall, small)
    if out is None:
        if not _is_large(tall):
            return _product(tall, small)
        out = np.empty((len(tall), *small.shape[1:]), np.result_type(tall, small))
    in_blocks(lambda rows: out.__setitem__(rows, _product(tall[rows], small)), tall)
    return out


def add_product(target: Array, tall: Array, small: Array) -> Array:
    """`target`, after adding `tall @ small` to it."""
    small = beside(tall, small)
    in_blocks(lambda rows: target[rows].__iadd__(_product(tall[rows], small)), target)
    return target


def crossed(left: Array, right: Array) -> Array:
    """`left.T @ right`, on the host."""
    terms = in_blocks(lambda rows: on_host(left[rows].T @ right[rows]), right)
    return sum(terms[1:], terms[0])


def scaled_rows(tall: Array, factors: Array, in_place: bool = False) -> Array:
    """`tall * factors[:, None]`. `in_place` allows a large `tall` to be overwritten."""
    if not _is_large(tall):
        product: Array = tall * factors[:, None]
        return product
    out = tall if in_place else np.empty(tall.shape)
    in_blocks(lambda rows: np.multiply(tall[rows], factors[rows, None], out[rows]), tall)
    return out


def norm(array: Array) -> float:
    """The root of the sum of all squares."""
    root = np.linalg.norm if is_on_host(array) else namespace(array).linalg.vector_norm
    return float(root(array))
