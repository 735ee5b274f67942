"""The random matrix in whose limit a state is taken, and the vectors that come with it."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile
from typing import Any

import numpy as np

from cavity.diagrams.coefficients import Coefficient, as_coefficient, is_symbolic
from cavity.diagrams.variables import WIGNER, InputVariable, MatrixLaw
from cavity.numerics import checks
from cavity.numerics.cumulants import free_cumulants as from_moments
from cavity.numerics.cumulants import free_moments

# Those of a tabulated spectrum are lost to rounding beyond this order.
_MAX_CUMULANTS = 100
# Cumulants are checked to this order, and may be rounded by this share.
_MAX_CHECKED, _ROUNDING = 12, 1e-3


def matrix_law(model: Any, cumulants: Sequence[Coefficient] | None) -> MatrixLaw:
    """Equal arguments give one law, so that the states of several calls can be combined."""
    if model is None and cumulants is None:
        return WIGNER
    if cumulants is not None:
        given = [*map(as_coefficient, cumulants)] if np.ndim(cumulants) == 1 else [None]
        if any(each is None for each in given):
            raise ValueError(f"cumulants is {cumulants!r}, but must list the numbers κ₁, κ₂, ….")
        _check_possible(cumulants := tuple(given))
    from cavity.models.invariant import InvariantNoise
    from cavity.models.rectangular import SpikedRectangular
    from cavity.models.wigner import SpikedWigner

    if isinstance(model, InvariantNoise) and cumulants is None:
        mean, *higher = model.spectrum.cumulants(_MAX_CUMULANTS).tolist()
        # A mean that is only rounding would add a term to every Onsager correction.
        model, cumulants = model.model, (mean if mean**2 > 1e-26 * higher[0] else 0, *higher)
    if not isinstance(model, SpikedWigner | None) and (
        cumulants is not None or not isinstance(model, SpikedRectangular)
    ):
        raise ValueError(
            f"model is {model!r}, but must be a SpikedWigner, a SpikedRectangular or an "
            "InvariantNoise. Only the first can be given cumulants too."
        )
    return _law(model, cumulants)


@lru_cache(maxsize=64)
def _check_possible(cumulants: tuple[Coefficient, ...]) -> None:
    """Those of a spectrum give no polynomial a negative mean square: the Hankel matrix test."""
    numbers = list(takewhile(lambda each: not is_symbolic(each), cumulants[1:_MAX_CHECKED]))
    moments = np.array([1, *free_moments([0, *numbers])], float)
    # Cumulants in floats, of a spectrum far from 0, are differences of far larger moments.
    is_rounded = isinstance(cumulants[0] if cumulants else 0, float)
    reach = 4 * abs(cumulants[0]) if is_rounded else 0
    for degree in range(1, (len(numbers) + 1) // 2 + 1):
        powers = np.arange(degree + 1)
        hankel = moments[powers[:, None] + powers] + np.diag(1e-14 * reach ** (2.0 * powers))
        sizes = np.abs(hankel.diagonal())
        roots = np.sqrt(np.where(sizes > 0, sizes, 1))
        if np.linalg.eigvalsh(hankel / np.outer(roots, roots))[0] < -_ROUNDING:
            raise ValueError(
                f"No spectrum has the free cumulants {list(cumulants[: 2 * degree])}: a polynomial "
                f"of degree {degree} in the matrix would have a square of negative trace. "
                "diagrams.free_cumulants finds those of given eigenvalues."
            )


@lru_cache(maxsize=64)
def _law(model: Any, cumulants: tuple[Coefficient, ...] | None) -> MatrixLaw:
    if model is None:
        return MatrixLaw(cumulants)
    from cavity.models.layout import Layout
    from cavity.priors.exact import as_fraction, square_root

    layout = Layout.of(model)
    names = ("theta",) if len(layout.priors) == 1 else ("u", "v")
    signals = tuple(map(_input, names, layout.priors, layout.axes))
    root = square_root(as_fraction(layout.snr))
    shares: tuple[Any, ...] = tuple(as_coefficient(as_fraction(share)) for share in layout.shares)
    gain = layout.snr**0.5 if root is None else as_coefficient(root)
    return MatrixLaw(cumulants, shares, signals, gain)


def input_vectors(law: MatrixLaw, vectors: Mapping[str, Any] | None) -> list[InputVariable]:
    """The signals, and the `vectors`. One for the columns is given as a pair (prior, "columns")."""
    from cavity.priors.custom import as_prior

    found = list(law.signals)
    for name, given in (vectors or {}).items():
        on_columns = isinstance(given, tuple) and given[-1:] == ("columns",)
        if name in (each.name for each in found) or on_columns > law.is_rectangular:
            raise ValueError(
                f"vectors has {name!r}, which is the name of a signal, or is for the columns of a "
                "symmetric matrix. Give each vector a new name and a prior."
            )
        found.append(_input(name, as_prior(given[0] if on_columns else given, name), on_columns))
    return found


@lru_cache(maxsize=256)
def _input(name: str, prior: Any, side: int) -> InputVariable:
    if prior.is_vector:
        raise ValueError(f"{name} has the vector prior {prior}, but diagrams need a scalar one.")
    return InputVariable(name, int(side), prior)


def free_cumulants(eigenvalues: Any, count: int) -> list[Coefficient]:
    """The first free cumulants of a spectrum, for the `cumulants` of `expand` and `derive`.

    Parameters
    ----------
    eigenvalues
        Its values, each as often as its share requires. Integers and Fractions stay exact.
    count
        How many, at most 100. Of floats, those past about the twentieth are mostly rounding.

    Returns
    -------
    list
        κ₁, κ₂, …

    Examples
    --------
    >>> from cavity import diagrams
    >>> diagrams.free_cumulants([-1, 1], 6)
    [0, 1, 0, -1, 0, 2]
    """
    count = checks.whole_number("count", count, 1, _MAX_CUMULANTS)
    values: list[Coefficient] = (
        [*map(as_coefficient, eigenvalues)] if np.ndim(eigenvalues) == 1 else []
    )
    if not values or any(each is None for each in values):
        raise ValueError(f"eigenvalues is {eigenvalues!r}, but must be a list of numbers.")
    share = Fraction(1, len(values))
    moments = [share * sum(each**k for each in values) for k in range(1, count + 1)]
    return [*map(as_coefficient, from_moments(moments))]
