"""Phase diagrams over any two parameters, as data."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.models.joint import Joint
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.theory.predictions import limits, needs_search, thresholds
from cavity.theory.spiked.critical import as_model
from cavity.theory.thresholds import NAMES, Thresholds

MAX_CELLS = 10**6
MAX_MODELS = 20_000
_ROWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class PhaseDiagram:
    """Phases on a grid, with a row for each `y` and a column for each `x`.

    Thresholds are values of `parameter`, and NaN where there is none. If `y` is that parameter,
    they have one entry for each `x`, and are the boundaries. Otherwise they have one for each cell,
    and the boundaries lie where they equal `strength`.
    """

    x_name: str
    y_name: str
    x: Array
    y: Array
    phase: Array
    spinodal: Array
    information: Array
    algorithmic: Array
    spectral: Array
    parameter: str
    strength: Array
    """The value of `parameter` in each cell."""
    thresholds: tuple[Any, ...]
    """The whole `Thresholds` of each column, or of each cell by rows; None if there is no curve."""

    def __repr__(self) -> str:
        names, counts = np.unique(self.phase, return_counts=True)
        shares = (f"{n} {c / self.phase.size:.0%}" for n, c in zip(names, counts, strict=True))
        grid = f"{len(self.x)} {self.x_name} × {len(self.y)} {self.y_name}"
        return f"PhaseDiagram({grid}: {', '.join(shares)})"


def phase_diagram(family: Callable[..., Any], /, **axes: Any) -> PhaseDiagram:
    """The phases of a family of models, on a grid of one or two of its arguments.

    Without an axis of snr each cell costs one call of `thresholds`. A diagram may have 20,000 such
    calls and 10⁶ cells.

    Parameters
    ----------
    family
        A function that makes a model, such as `lambda rho, snr: SpikedWigner(Bernoulli(rho), snr)`.
        It may make a prior instead, which stands for its `SpikedWigner`.
    **axes
        The values of each axis, under the name of an argument of `family`. An axis of snr always
        becomes `y`, and then each column costs one call of `thresholds`. With one axis, a range of
        snr is chosen.

    Returns
    -------
    PhaseDiagram
        It has the axes `x` and `y`, the `phase` of each cell, and the thresholds.

    Examples
    --------
    >>> import cavity
    >>> diagram = cavity.phase_diagram(cavity.priors.Bernoulli, rho=[0.01, 0.02])
    >>> diagram.algorithmic.round()
    array([3923., 1049.])
    """
    grids = _checked_axes(family, axes)
    cache: dict[Any, Thresholds | None] = {}

    def model(*values: float) -> Any:
        arguments = dict(zip(grids, map(float, values), strict=True))
        try:
            return as_model(family(**arguments))
        except ValueError as error:
            place = " and ".join(f"{name} = {value:g}" for name, value in arguments.items())
            raise ValueError(f"At {place}: {error}") from error

    first = model(*(values[0] for values in grids.values()))
    sample = _thresholds(first, cache, "snr")
    parameter = "snr" if sample is None else sample.parameter
    if list(grids) == [parameter]:
        raise ValueError(f"The only axis is {parameter}. Add another, or use cavity.thresholds.")
    cache.clear()
    cache[_key(first, parameter)] = sample
    if len(grids) == 2 and next(iter(grids)) == parameter:
        grids = dict(reversed(grids.items()))
    (x_name, x), *rest = grids.items()
    y_name, y = rest[0] if rest else (parameter, np.empty(0))

    by_column = not rest or (y_name == parameter and _only_moves(model, x, y, parameter))
    if by_column and (sample is not None or not rest):
        _check_count(len(x))
        members = (model(value, *y[:1]) for value in x)
        found: list[Any] = [_thresholds(m, cache, parameter) or thresholds(m) for m in members]
        lines = {name: _values(found, name) for name in NAMES}
        y = y if rest else _span(np.concatenate(list(lines.values())))
        phase = np.stack([column.phase(y) for column in found], axis=1)
        strength = np.broadcast_to(y[:, None], phase.shape)
    else:
        _check_count(len(x) * len(y))
        cells = [model(across, up) for up in y for across in x]
        found = [_thresholds(cell, cache, parameter) for cell in cells]
        values = [strength_of(cell, parameter) for cell in cells]
        names = [
            limits(cell).phase if result is None else result.phase(value)
            for cell, result, value in zip(cells, found, values, strict=True)
        ]
        shape = len(y), len(x)
        phase, strength = np.array(names, dtype=str).reshape(shape), np.reshape(values, shape)
        lines = {name: _values(found, name).reshape(shape) for name in NAMES}
    return PhaseDiagram(
        x_name,
        y_name,
        x,
        y,
        phase,
        **lines,
        parameter=parameter,
        strength=strength,
        thresholds=tuple(found),
    )


def _checked_axes(family: object, axes: dict[str, Any]) -> dict[str, Array]:
    if not callable(family) or len(axes) not in (1, 2):
        raise ValueError(
            f"phase_diagram got {family!r} and the axes {list(axes)}, but needs a function that "
            "makes a model and one or two of its arguments: phase_diagram(priors.Bernoulli, "
            "rho=[0.01, 0.02, 0.05])."
        )
    try:
        inspect.signature(family).bind(**axes)
    except TypeError:
        raise ValueError(
            f"The axes are {list(axes)}, but the family takes {inspect.signature(family)}. Name "
            "each axis after one of its arguments, and give the others defaults. For an axis of "
            "snr, make a model: lambda rho, snr: SpikedWigner(priors.Bernoulli(rho), snr)."
        ) from None
    grids = {name: checks.finite_array(name, values) for name, values in axes.items()}
    for name, values in grids.items():
        if values.ndim != 1 or not len(values):
            raise ValueError(f"{name} has shape {values.shape}, but must be a list of numbers.")
    if (cells := np.prod([len(values) for values in grids.values()])) > MAX_CELLS:
        raise ValueError(f"The grid has {cells:,} cells, but the limit is {MAX_CELLS:,}. Thin it.")
    return grids


def _check_count(count: int) -> None:
    if count > MAX_MODELS:
        raise ValueError(
            f"The grid has {count:,} different models, but the limit is {MAX_MODELS:,}. Thin it."
        )


def _key(model: Any, parameter: str) -> Any:
    """The model but for the value of `parameter`, on which thresholds do not depend."""
    if isinstance(model, np.ndarray):
        return model.shape, model.tobytes()
    if not dataclasses.is_dataclass(model):
        return model
    names = (field.name for field in dataclasses.fields(model) if field.name != parameter)
    return type(model), *(_key(getattr(model, name), parameter) for name in names)


def strength_of(model: Any, parameter: str) -> float:
    """A model with other noise holds its spiked model, and the snr is there."""
    if isinstance(model, Joint):
        return 1.0
    return float(getattr(model if hasattr(model, parameter) else model.model, parameter))


def _thresholds(
    model: Any, cache: dict[Any, Thresholds | None], parameter: str
) -> Thresholds | None:
    key = _key(model, parameter)
    if key not in cache:
        cache[key] = None if needs_search(model) else thresholds(model)
    return cache[key]


def _only_moves(model: Callable[..., Any], x: Array, y: Array, parameter: str) -> bool:
    """Whether the family passes y on as `parameter`, and uses it for nothing else."""
    for across in (x[0], x[-1]):
        ups = (y.min(), y[len(y) // 2], y.max())
        probes = [model(across, up) for up in ups]
        passed = all(
            strength_of(probe, parameter) == up for probe, up in zip(probes, ups, strict=True)
        )
        if not passed or len({_key(probe, parameter) for probe in probes}) > 1:
            return False
    return True


def _values(results: Any, name: str) -> Array:
    return np.array([getattr(result, name, None) for result in results], dtype=np.float64)


def _span(values: Array) -> Array:
    values = values[np.isfinite(values) & (values > 0)]
    low, high = (values.min(), values.max()) if len(values) else (1.0, 1.0)
    return np.geomspace(low / 2, high * 2, _ROWS)
