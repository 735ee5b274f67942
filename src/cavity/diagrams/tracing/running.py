"""Running a user's function on the tracers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from cavity.diagrams.coefficients import refusing_overflow
from cavity.diagrams.expansion import Expansion
from cavity.diagrams.state import State
from cavity.diagrams.tracing.matrix import EntrywisePower, TracedMatrix
from cavity.diagrams.tracing.vectors import ExactVector, LimitVector, TracedVector
from cavity.graphs.multigraphs import LONE_ROOT

Iteration: TypeAlias = Callable[[Any, Any], Any]
"""A function of the matrix and the all-ones vector."""


def expand(function: Iteration, exact: bool = False, *, zero_diagonal: bool = False) -> Any:
    """Expand a polynomial iteration in diagrams.

    Parameters
    ----------
    function
        `function(a, one)`, of the matrix and the all-ones vector. It may use products with the
        matrix, entrywise polynomials, sums, averages and Python's loops.
    exact
        Whether the result must equal the function on every symmetric matrix. Otherwise it is the
        limit on a Wigner matrix with entries of variance 1/n.
    zero_diagonal
        With `exact`, whether to drop the diagrams with loops, which vanish on a zero diagonal.

    Returns
    -------
    State or Expansion
        The limit, or with `exact` the expansion. A tuple or list of results gives a tuple.

    Examples
    --------
    >>> from cavity import diagrams
    >>> print(diagrams.expand(lambda a, one: a @ (a @ one) ** 3))
    3 + 3 ((())) + ((()()()))
    """
    if exact:
        return trace(function, ExactVector(Expansion([((LONE_ROOT, 0), 1)], False, zero_diagonal)))
    return trace(function, LimitVector(State(), lambda x: x.state.times_matrix()))


def trace(function: Iteration, one: TracedVector) -> Any:
    if not callable(function):
        raise ValueError(
            f"function is {function!r}, but must take the matrix and the all-ones vector, as in "
            "`lambda a, one: a @ (a @ one) ** 3`."
        )
    matrix = EntrywisePower(one, lambda x, power: x.times_matrix(power), one.loop())
    try:
        with _symbolic_len(function), refusing_overflow("A number in the function"):
            return _results(function(matrix, one.copy()), one)
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"The function cannot be expanded: {error}. It must take (a, one), and use only "
            "polynomial steps: +, -, *, whole powers, products with the matrix and averages."
        ) from error
    except RecursionError:
        raise ValueError(
            "The function nests too deeply. Multiply a vector at each step, not the matrix."
        ) from None


@contextmanager
def _symbolic_len(function: Any) -> Iterator[None]:
    """Python's `len` can only give an integer, so the function's module gets one that can give n.

    On anything but a tracer it is Python's own, so other code of that module sees no change.
    """

    def length(value: Any) -> Any:
        return (
            value.shape[0]
            if isinstance(value, TracedMatrix | TracedVector) and value.shape
            else len(value)
        )

    # A `functools.partial` and a `Derivation` each hold the function that was written.
    while inner := getattr(function, "func", None) or getattr(function, "function", None):
        function = inner
    written = function if hasattr(function, "__globals__") else function.__call__
    names = getattr(written, "__globals__", {})
    names.setdefault("len", length)
    try:
        yield
    finally:
        if names.get("len") is length:
            del names["len"]


def _results(value: Any, one: TracedVector) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_results(item, one) for item in value)
    if (vector := one._lifted(value)) is None:
        what = "a matrix" if isinstance(value, TracedMatrix) else repr(value)
        raise ValueError(f"The function returned {what}, but must return a vector or an average.")
    return vector.result()
