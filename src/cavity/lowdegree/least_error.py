"""The least mean square error of a polynomial of each degree."""

from typing import Any, Literal

from cavity.lowdegree import max_degrees
from cavity.lowdegree.exact_projection import exact_recursion
from cavity.lowdegree.finite import diagonal_variance, finite_errors
from cavity.lowdegree.float_projection import float_recursion
from cavity.lowdegree.problem import Model, Target, per_side, read_sides, sizes_of
from cavity.lowdegree.rationals import as_result, dyadic, rational
from cavity.lowdegree.tree_limit import solve_trees

Method = Literal["recursion", "trees"]


def mmse(
    model: Model,
    degree: int,
    n: int | None = None,
    exact: bool = False,
    *,
    target: Target = None,
    diagonal: float | None = 2,
    method: Method = "recursion",
) -> Any:
    """The least E(p(Y) - ψ(θ_1))² over polynomials p of at most this degree in the entries of Y.

    Parameters
    ----------
    model
        A `SpikedWigner` or a `SpikedRectangular`, with scalar priors.
    degree
        At most 26 for floats, 11 for fractions and 4 at finite n. For more, see `bounds`.
    n
        The size of the matrix, or None for the limit n → ∞.
    exact
        Whether to compute in fractions. A parameter such as 0.02 is then read as 1/50.
    target
        The polynomial ψ, as a function or as its coefficients, constant first. The default is θ.
    diagonal
        The noise variance of Y_ii, or None if Y_ii is not seen. It matters only at finite n.
    method
        The limit is found by the degree "recursion" or, as a check, by a solve over "trees".

    Returns
    -------
    float or Fraction
        The error. A float has ten right digits. The rectangular model gives a pair (u, v).

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> model = SpikedWigner(priors.Discrete([1, -1], [0.75, 0.25]), snr=1)
    >>> lowdegree.mmse(model, 2, exact=True)
    Fraction(2508, 4325)
    """
    errors = mmse_by_degree(
        model, degree, n, exact, target=target, diagonal=diagonal, method=method
    )
    return errors[-1]


def mmse_by_degree(
    model: Model,
    degree: int,
    n: int | None = None,
    exact: bool = False,
    *,
    target: Target = None,
    diagonal: float | None = 2,
    method: Method = "recursion",
) -> list[Any]:
    """`mmse` at each degree from 0, at little more than the cost of the last.

    Parameters
    ----------
    model, degree, n, exact, target, diagonal, method
        As in `mmse`.

    Returns
    -------
    list
        The `degree + 1` results of `mmse`.

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> model = SpikedWigner(priors.Discrete([1, -1], [0.75, 0.25]), snr=1)
    >>> [round(error, 3) for error in lowdegree.mmse_by_degree(model, 2)]
    [0.75, 0.632, 0.58]
    """
    if method not in ("recursion", "trees"):
        raise ValueError(f"method is {method!r}, but must be 'recursion' or 'trees'.")
    if n is not None and method == "trees":
        raise ValueError(f"n is {n}, but trees give only the limit. Leave out n or the method.")
    if n is not None:
        degree = max_degrees.check_finite(degree)
    elif method == "trees":
        degree = max_degrees.check_trees(degree, exact)
    else:
        degree = max_degrees.check_limit(degree, exact)
    variance = diagonal_variance(diagonal)
    sides = read_sides(model, (2 if n is None else 4) * degree, target, exact, rescale=True)
    if n is not None:
        errors = finite_errors(sides, sizes_of(model, n), degree, variance, exact)
    elif method == "trees":
        read = rational if exact else dyadic
        # The highest degree is the one that may be refused, so it goes first.
        systems = [solve_trees(sides, at, exact) for at in range(degree, -1, -1)]
        errors = [[read(each.mmse) for each in by_side] for by_side in reversed(systems)]
    else:
        steps = (exact_recursion if exact else float_recursion)(sides, degree)
        errors = [[level.error for level in levels] for levels, _ in steps]
    units = [side.error_unit for side in sides]
    return [
        per_side([as_result(error * unit, exact) for error, unit in zip(each, units, strict=True)])
        for each in errors
    ]
