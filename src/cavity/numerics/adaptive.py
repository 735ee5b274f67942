"""Integrals of functions whose jumps and kinks are not known in advance."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.polynomial import legendre

from cavity.numerics.types import Array

_DEEPEST = 45
_MAX_PANELS = 20_000


@functools.cache
def _lobatto(order: int = 9) -> tuple[Array, Array]:
    """A rule on [0, 1] that includes both ends, beside which a Gauss rule would miss a jump."""
    top = legendre.Legendre.basis(order - 1)
    nodes = np.concatenate([[-1], top.deriv().roots(), [1]])
    return (nodes + 1) / 2, 1 / (order * (order - 1) * top(nodes) ** 2)


def integrate(function: Callable[[Array], Array], breaks: Array, tolerance: float = 1e-12) -> Array:
    """The integral of each row of `function(x)` from the first break to the last.

    Unlike in `scipy.integrate.quad_vec`, one call of `function` serves all the panels of a level.
    """
    return np.asarray(sum(parts.sum(axis=1) for _, parts in _smooth(function, breaks, tolerance)))


def refined_breaks(function: Callable[[Array], Array], breaks: Array, tolerance: float) -> Array:
    """The same break points, and more around the jumps and kinks of `function`."""
    lefts = [left for left, _ in _smooth(function, breaks, tolerance)]
    return np.union1d(breaks, np.concatenate(lefts))


def _smooth(
    function: Callable[[Array], Array], breaks: Array, tolerance: float
) -> Iterator[tuple[Array, Array]]:
    """The left ends and integrals of panels, each halved until its halves agree with it."""
    nodes, weights = _lobatto()

    def by_panel(left: Array, width: Array) -> Array:
        values = function((left[:, None] + width[:, None] * nodes).ravel())
        return np.asarray(values.reshape(-1, len(left), len(nodes)) @ weights * width)

    left, width = breaks[:-1], np.diff(breaks)
    whole = by_panel(left, width)
    allowed = tolerance * np.abs(whole).sum(axis=1, keepdims=True)
    for _ in range(_DEEPEST):
        if not 0 < len(left) <= _MAX_PANELS:
            break
        left, width = np.concatenate([left, left + width / 2]), np.tile(width / 2, 2)
        halves = by_panel(left, width)
        rough = (np.abs(sum(np.split(halves, 2, axis=1)) - whole) > allowed).any(axis=0)
        rough = np.tile(rough, 2)
        yield left[~rough], halves[:, ~rough]
        left, width, whole = left[rough], width[rough], halves[:, rough]
    yield left, whole
