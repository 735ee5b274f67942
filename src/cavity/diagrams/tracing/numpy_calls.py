"""The NumPy functions that tracers answer, and the errors for those that they cannot."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from cavity.diagrams.arithmetic import not_polynomial, polynomial, whole_exponent

_BINARY = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "power": "pow",
    "matmul": "matmul",
    "vecdot": "matmul",
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "negative": operator.neg,
    "positive": operator.pos,
    "square": lambda x: x * x,
    "sqrt": lambda x: x**0.5,
    "reciprocal": lambda x: 1 / x,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "dot": operator.matmul,
    "inner": operator.matmul,
    "vdot": operator.matmul,
    "outer": lambda x, y: x.outer(y),
    "mean": lambda x, *rest, **options: x.mean(*rest, **options),
    "average": lambda x: x.mean(),
    "sum": lambda x, *rest, **options: x.sum(*rest, **options),
    "var": lambda x: x.var(),
    "std": lambda x: x.std(),
    "norm": lambda x: x.norm(),
    "copy": lambda x: x.copy(),
    "transpose": lambda x: x.T,
    "diag": lambda x: x.as_diagonal() if x.ndim == 1 else x.diagonal(),
    "diagonal": lambda a: a.diagonal(),
    "trace": lambda a: a.trace(),
    "ndim": lambda x: x.ndim,
    "shape": lambda x: x.shape,
    "size": lambda x: x.size,
    "zeros_like": lambda x, dtype=None: x * 0,
    "ones_like": lambda x, dtype=None: x**0,
    "full_like": lambda x, value, dtype=None: x**0 * value,
    "polyval": lambda p, x: polynomial(list(p)[::-1], x),
    "matrix_power": lambda a, k: reduce(operator.matmul, [a] * whole_exponent(k)),
}


def _refusal(step: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise not_polynomial(step)

    return refuse


class Tracer:
    """An array of unknown size and entries."""

    shape: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in _BINARY | _UNARY:
            raise not_polynomial(f"The function {name}" + " with options" * bool(options))
        values = [
            v.item() if isinstance(v, np.ndarray | np.generic) and v.ndim == 0 else v
            for v in inputs
        ]
        if name in _UNARY:
            return _UNARY[name](*values)
        left, right = values
        if isinstance(left, np.ndarray):
            # The plain operator would hand the call back to NumPy, and so to this method.
            return getattr(right, f"__r{_BINARY[name]}__")(left)
        return getattr(operator, _BINARY[name])(left, right)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise ValueError(
                f"The function {function.__name__} is not a polynomial step that can be expanded. "
                f"Use the operators, or NumPy's {', '.join(_FUNCTIONS)}."
            )
        return _FUNCTIONS[function.__name__](*arguments, **options)

    def dot(self, other: Any) -> Any:
        return operator.matmul(self, other)

    def __len__(self) -> int:
        raise ValueError(
            "len() gives the symbol n only in the module of the expanded function, and only for "
            "a vector or the matrix. Here, write one.size or a.shape[0]."
        )

    def __index__(self) -> NoReturn:
        raise ValueError(
            "The size is the symbol n, so it cannot make an array or a range. Build vectors from "
            "`one`, as in 0 * one."
        )

    __abs__ = _refusal("The absolute value")
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refusal("A comparison")
    __bool__ = _refusal("A branch on a value")
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __round__ = _refusal("Rounding")
    __rpow__ = _refusal("An exponential")
    __getitem__ = __setitem__ = __iter__ = _refusal("Reading or setting single entries")
