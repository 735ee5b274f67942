"""Running a first-order method of the user's own."""

from dataclasses import replace
from typing import Any

from cavity.algorithms.loop import Progress
from cavity.algorithms.run import (
    Run,
    Snapshot,
    own_generator,
    own_threads,
    pass_messages,
    schedule,
    with_notes,
)
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix, signal_rows
from cavity.algorithms.spiked.spectral_start import align_signal, linear_estimates
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Seed
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.starts import Spectral
from cavity.theory.first_order import (
    Iterate,
    LimitMatrix,
    Update,
    bounded,
    first_order_plan,
    next_iterate,
)

_Iterates = tuple[Iterate, ...]


def first_order(
    data: Any,
    model: SpikedWigner | SpikedRectangular,
    update: Update,
    steps: int | None = None,
    *,
    start: Any = None,
    signal: Any = None,
    tolerance: float | None = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Run:
    """Run a first-order method of your own: w = update(a, iterates).

    `cavity.first_order_evolution` predicts the result.

    Parameters
    ----------
    data
        Y as the model scales it, not Y/√n.
    model
        A `SpikedWigner` or a `SpikedRectangular`.
    update
        `update(a, iterates)` gives the next w from products, entrywise maps and averages over
        entries. `a @ v` is the product with Y/√n, and `iterates` holds all the earlier w, the start
        first. In the rectangular model each w is a pair (u, v), and `a.T @ u` is the other product.
    steps
        The number of updates. None runs until the iterate converges.
    start, signal, tolerance, seed, progress
        As in `cavity.amp`.

    Returns
    -------
    Run
        Each entry of its `history` also has `products`, and the bounds `least_mse` and
        `best_alignment`.

    Examples
    --------
    >>> import numpy as np
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Discrete([1, -1], [0.7, 0.3]), snr=2)
    >>> sample = model.sample(20_000, seed=0, matrix_free=True)
    >>> update = lambda a, w: np.tanh(a @ w[-1])
    >>> run = cavity.first_order(sample.data, model, update, 4, signal=sample.signal)
    >>> print(f"{run.history[-1].mse:.2f}")
    0.45
    """
    options = AmpOptions(steps, start=start, signal=signal, tolerance=tolerance, progress=progress)
    plan, rng = first_order_plan(model, update, options), own_generator(seed)
    rules, matrix = schedule(options), ScaledMatrix.of(data, plan.layout)
    layout = plan.layout
    sizes = tuple(matrix.size(axis) for axis in layout.axes)
    truths = [signal_rows(*pair) for pair in zip(plan.signals, sizes, strict=True)]
    if isinstance(plan.start, Spectral):
        first = linear_estimates(matrix, plan.start, rng)
        truths = align_signal(truths, first)
    else:
        first = plan.with_column_start(plan.start.draw(sizes[0], plan.signals[0], rng), sizes[-1])
    a, counts = LimitMatrix(sizes, matrix.product), [0]

    def move(iterates: _Iterates, *_: float) -> _Iterates:
        moved = next_iterate(plan, update, a, iterates)
        counts.append(len(a.product_axes))
        return (*iterates, moved)

    def read(iterates: _Iterates) -> list[Snapshot]:
        return [Snapshot(*pair) for pair in zip(iterates[-1], truths, strict=True)]

    powers, flat = [prior.power for prior in layout.priors], plan.is_flat(first[0].shape[1])
    opening: _Iterates = (tuple(first),)
    with own_threads(data):
        run = pass_messages(move, opening, read, powers, rules, options, flat)
    return with_notes(replace(run, history=bounded(plan, run.history, counts, a)), plan.why_stuck)
