"""The one way in which kernels are compiled.

Numba renews a cached kernel only when the kernel's own file changes. After an edit to a loop that
it takes from another file, touch that one too.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, runtime

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. The flags that assume finite values stay off, because NaN
# marks a missing entry.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
# `_Cache` leans on Numba's internals, so releases after the last one tried keep their own cache.
_LAST_TRIED = (0, 68)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Loads a kernel without first importing all that Numba could compile, which takes 0.15 s."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        runtime.rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(
        nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True, **options
    )(function)
    # Numba may find no folder to write to: a read-only install, run by a user with no home.
    with suppress(RuntimeError):
        if numba.version_info.short <= _LAST_TRIED:
            compiled._cache = _Cache(function)
        elif not numba.config.DISABLE_JIT:
            compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a serial function that releases the GIL, for use with `threads.parallel_map`.

    Numba's own `parallel=True` is not safe under fork, nor when called from several threads.
    """
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A `kernel` that makes no array, and so can take slices without counting references."""
    return _compile(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A piece of a kernel, which is compiled only as a part of its callers."""
    return cast(Function, numba.njit(inline="always")(function))
