"""Running a user's function on the tracers."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from cavity.diagrams.coefficients import Coefficient, refusing_overflow
from cavity.diagrams.expansion import Expansion
from cavity.diagrams.laws import input_vectors, matrix_law
from cavity.diagrams.state import State
from cavity.diagrams.tracing.matrix import EntrywisePower, TracedMatrix
from cavity.diagrams.tracing.vectors import ExactVector, LimitVector, TracedVector
from cavity.graphs.multigraphs import LONE_ROOT

Iteration: TypeAlias = Callable[..., Any]
"""A function of the matrix and the all-ones vector, and of any named vectors that it asks for."""


def expand(
    function: Iteration,
    exact: bool = False,
    *,
    zero_diagonal: bool = False,
    model: Any = None,
    cumulants: Sequence[Coefficient] | None = None,
    vectors: Mapping[str, Any] | None = None,
) -> Any:
    """Expand a polynomial iteration in diagrams.

    The function may use:

    - entrywise polynomials, also by `np.square`, `np.polyval` and `np.polynomial.Polynomial`;
    - products such as `a @ x`, `x @ a`, `np.linalg.matrix_power` and `(a + np.outer(u, v) / n) @
      x`;
    - entrywise powers of the matrix and its diagonal: `a**2 @ x`, `np.diag(a)`, `np.trace(a)`;
    - sums and averages: `x.mean()`, `x.sum()`, `x @ y`, `x.var()`;
    - in the limit only, roots of averages and division by them, as in `x / x.std()`.

    n is `x.size`, `a.shape[0]` or, in the function's own module, `len(x)`. `x / 3` stays exact,
    while a float makes the coefficients floats. t products need 2t `cumulants`. Exact expansions
    are for symmetric matrices, and have no other vector than `one`.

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
    model
        Take the limit on the matrix Y/√n of a `SpikedWigner`, `SpikedRectangular` or
        `InvariantNoise` model. The function gets the signal if it has the parameter `theta`, or
        `u` or `v`. On a rectangular matrix `one` is over the rows.
    cumulants
        The free cumulants κ₁, κ₂, … of noise that is rotationally invariant.
    vectors
        Further parameters of the function, each with a prior for its independent entries. For a
        vector over the columns, give the pair (prior, "columns").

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
    if not exact:
        return trace_limit(function, model, cumulants, vectors, lambda x: x.placed.times_matrix())
    if any(each is not None for each in (model, cumulants, vectors)):
        raise ValueError(
            "An exact expansion holds for every symmetric matrix, and has no other vector than "
            "`one`. Leave out model, cumulants and vectors, and give the first two to its limit()."
        )
    one = ExactVector(Expansion([((LONE_ROOT, 0), 1)], False, zero_diagonal))
    return _trace(function, (one, one), {})


def trace_limit(
    function: Iteration,
    model: Any,
    cumulants: Sequence[Coefficient] | None,
    vectors: Mapping[str, Any] | None,
    multiply: Callable[[LimitVector], State],
) -> Any:
    law = matrix_law(model, cumulants)
    rows, columns = (LimitVector(State(), law, multiply, side=side) for side in (0, law.other(0)))
    named = {
        each.name: replace(rows, state=State._of({(each,): 1}, law, each.side), side=each.side)
        for each in input_vectors(law, vectors)
        if each not in law.signals
        or each.name in _parameters(getattr(function, "function", function))
    }
    return _trace(function, (rows, columns), named)


def _parameters(function: Any) -> list[str]:
    """The names of those after the matrix."""
    return [*inspect.signature(function).parameters][1:] if callable(function) else []


def call(function: Iteration, a: Any, one: Any, named: Mapping[str, Any]) -> Any:
    """A function whose second parameter names a vector, as in (a, theta), does without `one`."""
    if named and named.keys() & _parameters(function)[:1]:
        return function(a, **named)
    return function(a, one, **named)


def _trace(
    function: Iteration, ones: tuple[TracedVector, TracedVector], named: dict[str, Any]
) -> Any:
    if not callable(function):
        raise ValueError(
            f"function is {function!r}, but must take the matrix and the all-ones vector, as in "
            "`lambda a, one: a @ (a @ one) ** 3`."
        )
    one, is_rectangular = ones[0], ones[1].side == 1

    def product(x: TracedVector, power: int, side: int) -> Any:
        if is_rectangular and x.side != side:
            raise ValueError(
                "The function multiplies the matrix by a vector of the wrong length. `one` is over "
                "the rows, so start with a.T @ one."
            )
        return x.times_matrix(power)

    matrix = EntrywisePower(ones, product, None if is_rectangular else one.loop())
    try:
        with _symbolic_len(function), refusing_overflow("A number in the function"):
            return _results(call(function, matrix, one.copy(), named), one)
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
