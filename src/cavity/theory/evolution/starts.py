"""Where AMP starts, for a run and its prediction alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.models.layout import Layout
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture, matrix_root
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.records import LARGEST
from cavity.theory.spiked import bbp


@dataclass(frozen=True, eq=False)
class Spectral:
    """The outlying eigenvectors, seen as the fixed point of the best linear AMP.

    On each axis that AMP's estimate is `vectors @ mixing[axis]`, for eigenvectors whose entries
    have mean square 1, and its field is the estimate times `field_scale[axis]`. The estimate stands
    for the input before the start, which is what the first Onsager term needs.
    """

    strengths: Array
    mixing: tuple[Array, ...]
    field_scale: tuple[Array, ...]
    threshold: float
    """The snr above which there is an outlier."""

    def overlap(self, axis: int) -> Array:
        """E UΘᵀ = E UUᵀ of the linear estimate."""
        return self.mixing[axis].T @ self.mixing[axis]


@dataclass(frozen=True, eq=False)
class Given:
    """A first estimate for the rows: one row for all, an array, or a function of the signal."""

    constant: Array | None = None
    rows: Any = None
    multiple: Array | None = None

    def draw(self, size: int, signal: Array | None, rng: np.random.Generator) -> Array:
        if self.constant is not None:
            values = np.tile(self.constant, (size, 1))
        else:
            values = _checked(per_row("start", self.rows, size, signal, rng))
        values = values.reshape(size, -1)
        return values if self.multiple is None else np.dot(values, self.multiple)

    def times(self, multiple: Array) -> "Given":
        if self.constant is not None:
            return Given(self.constant @ multiple)
        return replace(self, multiple=multiple)


def choose_start(start: Any, layout: Layout, faint: bool = False) -> Spectral | Given:
    """`faint` says that the priors' means are too small to be relied on."""
    if isinstance(start, tuple) and len(layout.priors) == 2:
        raise ValueError("start is a tuple, but only the rows take a start. Give that of u alone.")
    spectral = _spectral(layout)
    # A mean breaks the symmetry in one direction only, which is not enough for rank k.
    needed = layout.is_centred or ((faint or layout.is_vector) and len(spectral.strengths) > 0)
    return parse_start(start, layout.priors[0], needed) or spectral


def parse_start(start: Any, prior: Mixture, spectral_by_default: bool) -> Given | None:
    """None stands for the spectral start."""
    if start is None:
        start = "spectral" if spectral_by_default else "mean"
    if isinstance(start, str):
        if start == "spectral":
            return None
        if start == "mean":
            return Given(np.atleast_1d(prior.mean))
        raise ValueError(
            f"start is {start!r}, but must be 'mean', 'spectral', a number, an array like the "
            "signal, or a function start(signal, rng)."
        )
    if callable(start):
        return Given(rows=start)
    values = _checked(start)
    if values.ndim == 0 or (prior.is_vector and values.shape == (prior.dimension,)):
        return Given(np.broadcast_to(values, prior.dimension))
    if (values == values[0]).all():
        return Given(np.atleast_1d(values[0]))
    return Given(rows=values)


def _checked(start: Any) -> Array:
    values = checks.finite_array("start", start)
    if values.ndim > 2 or not values.size:
        raise ValueError(f"start has shape {values.shape}, but must be n or n × r numbers.")
    if (size := np.abs(values).max()) > LARGEST:
        raise ValueError(f"start reaches {size:g}, but must stay below {LARGEST:g}. Scale it down.")
    return values


def update_order(start: Spectral | Given, layout: Layout) -> list[int]:
    """A given start lies on the rows, so the columns move first. A spectral one moves the rows."""
    return list(layout.axes if isinstance(start, Spectral) else reversed(layout.axes))


def per_row(
    name: str, value: Any, size: int, signal: Array | None, rng: np.random.Generator
) -> Any:
    """An array as it is, or what a function of the signal draws, with its length checked."""
    if value is None:
        return None
    if callable(value):
        if signal is None:
            raise ValueError(
                f"{name} is a function of the signal, which the run does not have. "
                f"Pass signal=sample.signal too, or give {name} as an array."
            )
        try:
            value = value(signal.copy(), rng)
        except TypeError as error:
            raise ValueError(f"{name}(signal, rng) cannot be called so: {error}.") from error
    rows = np.asarray(value)
    if rows.shape[:1] != (size,):
        raise ValueError(
            f"{name} has shape {rows.shape}, but needs {size:,} rows, like the signal."
        )
    return rows


def is_spectral(options: AmpOptions, prior: Mixture) -> bool:
    """The choice of start, for an algorithm that has only the two named ones."""
    if not isinstance(start := options.start, str | None):
        raise ValueError(
            f"start is of type {type(start).__name__}, but this algorithm starts from 'mean' or "
            "'spectral'. With denoiser=denoisers.Bayes() any start is taken."
        )
    return parse_start(start, prior, options.is_faint(prior)) is None


def one_column(start: Array) -> Array:
    if start.shape[1] != 1:
        raise ValueError(f"start has {start.shape[1]} columns, but this model needs one.")
    return start


def require_signal(signals: Sequence[Array | None]) -> None:
    """For a prediction whose start or side information comes as an array."""
    if any(signal is None for signal in signals):
        raise ValueError(
            "start or side is an array, which does not say how it depends on the signal. Pass "
            "signal= with it, or give a function of (signal, rng) that draws it."
        )


def why_stuck(start: Spectral | Given, layout: Layout) -> str:
    """Why an iteration without side information learns nothing from this start, if it does not."""
    if not layout.is_centred or (isinstance(start, Given) and start.constant is None):
        return ""
    return stuck_message(layout.snr, _spectral(layout).threshold, isinstance(start, Spectral))


def stuck_message(snr: float, threshold: float, spectral: bool) -> str:
    """For a prior of mean zero, from a spectral or else a constant start."""
    if snr <= threshold:
        return (
            f"The overlap stays at zero: the prior has mean zero, and snr = {snr:.10g} is not "
            f"above the spectral threshold {threshold:.10g}. Raise snr, or give a start that is "
            "correlated with the signal."
        )
    if spectral:
        return ""
    return (
        "The overlap stays at zero: the prior has mean zero, so a constant start knows nothing of "
        "the signal. Use start='spectral', or a start that is correlated with the signal."
    )


def _spectral(layout: Layout) -> Spectral:
    """Whitening each axis and taking singular vectors turns rank k into k problems of rank one."""
    roots = [matrix_root(layout.power(axis)) for axis in layout.axes]
    left, scales, right = np.linalg.svd(roots[0] @ roots[-1])
    alpha = layout.shares[-1]
    strengths = layout.snr * scales**2
    threshold = 1 / (math.sqrt(alpha) * scales[0] ** 2) if scales[0] else math.inf
    # Rounding in the roots must not make an outlier at the threshold itself.
    threshold *= 1 + 1e-13
    outlying = (alpha * strengths**2 > 1) & (layout.snr > threshold)
    s = strengths[outlying]
    squared_cosines = [bbp.squared_cosines(alpha * s, 1, alpha, axis) for axis in layout.axes]
    directions = (left.T[outlying], right[outlying])
    mixing = tuple(
        np.sqrt(squared_cosines[axis])[:, None] * directions[axis] @ roots[axis]
        for axis in layout.axes
    )
    field_scale = []
    for axis in layout.axes:
        source = layout.source(axis)
        gamma = layout.snr * layout.shares[source] * mixing[source].T @ mixing[source]
        precision = np.linalg.pinv(layout.power(axis), rcond=1e-12, hermitian=True) + gamma
        field_scale.append(precision / math.sqrt(layout.snr or 1))
    return Spectral(s, mixing, tuple(field_scale), threshold)
