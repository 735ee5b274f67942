"""What a denoiser is told, and what it must give back."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture

# Beyond this a NaN comes from overflow in a diverging run, not from a fault of the denoiser.
_DIVERGING = 1e8


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """The second argument of `denoiser(x, state)`, where x = `mean` · θ + N(0, `variance`).

    With vector iterates x is n × r, `mean` is r × k and `variance` is r × r.

    A second argument whose default is not None keeps that default. A run estimates `variance` from
    its iterates. Pass arrays and randomness through `side`.
    """

    step: int
    """The number of the field x: 1 after the first product, and 0 for a spectral start."""
    variance: Any
    prior: Mixture
    side: Any
    """Side information, with a row for each row of x, or None."""
    _mean: Callable[[], Any]
    _past: Callable[[], Sequence[Array]]
    _estimates: Callable[[], Sequence[Array]]

    @property
    def mean(self) -> Any:
        return self._mean()

    @property
    def past(self) -> Sequence[Array]:
        """The earlier fields, oldest first."""
        return self._past()

    @property
    def estimates(self) -> Sequence[Array]:
        """The start (or the prior mean) and the earlier results of the denoiser, oldest first."""
        return self._estimates()

    def __repr__(self) -> str:
        return f"State(step={self.step}, variance={self.variance})"


Denoiser: TypeAlias = Callable[[Array, State], Any]


def as_denoiser(denoiser: Any) -> Denoiser:
    """`denoiser(x, state)` as it is, or a function of x alone, such as `np.tanh`, in that form."""
    if not callable(denoiser) or isinstance(denoiser, type):
        raise ValueError(
            f"denoiser is {denoiser!r}, but must be a function denoiser(x, state), "
            "denoisers.Bayes() or denoisers.Polynomial(degree)."
        )
    # The second argument of NumPy's functions is `out` or the like.
    is_numpy = isinstance(denoiser, np.ufunc) or getattr(denoiser, "__module__", "") == "numpy"
    if is_numpy or not _takes_state(denoiser):
        return lambda x, _: denoiser(x)
    return denoiser  # type: ignore[no-any-return]


def _takes_state(function: Callable[..., Any]) -> bool:
    """A second argument with a default of its own, as in `lambda x, cut=1: ...`, is not for it."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return True  # It is compiled, and shows no signature.
    for count in (2, 1):
        with contextlib.suppress(TypeError):
            *_, last = signature.bind(*[None] * count).arguments
            default = signature.parameters[last].default
            return count == 2 and (default is None or default is inspect.Parameter.empty)
    raise ValueError(
        f"denoiser takes {signature}, but must take (x) or (x, state). Give its other arguments "
        "defaults, or bind them with functools.partial."
    )


def evaluate(denoiser: Denoiser, x: Array, state: State) -> Array:
    """The denoiser's result, checked. It gets a copy of x, which it may overwrite."""
    with np.errstate(all="ignore"):
        result = denoiser(x.copy(), state)
    # A formula such as mean · x / variance is 0/0 for a field that holds nothing.
    blank = None if np.any(state.variance) else state.prior.mean
    return checked_result(result, x, f"At step {state.step} the denoiser", blank)


def checked_result(result: Any, x: Array, who: str, blank: Any = None) -> Array:
    """What a user's function made of x. A NaN is refused, or becomes `blank` if that is given."""
    values = np.asarray(result)
    if values.dtype.kind not in "biuf" or values.shape != x.shape:
        found = "None" if result is None else f"shape {values.shape} and type {values.dtype}"
        raise ValueError(
            f"{who} returned {found}, but must return real numbers in the shape of its input, "
            f"{x.shape}."
        )
    values = values.astype(float, copy=False)
    if not np.isnan(values).any() or not np.abs(x).max() < _DIVERGING:
        return values
    if blank is not None:
        return np.where(np.isnan(values), blank, values)
    row = np.argwhere(np.isnan(values))[0][0]
    raise ValueError(
        f"{who} returned NaN for the input {x[row]}. It must return a number for every real input: "
        "look for 0/0, inf/inf, or the log or root of a negative number."
    )


def shown(array: Array, flat: bool) -> Any:
    """Rows as users see them: read-only, and one-dimensional for scalar iterates."""
    view = array[:, 0] if flat else array.view()
    view.flags.writeable = False
    return view
