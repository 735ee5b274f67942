"""Running a first-order method of the user's own."""

from collections.abc import Sequence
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
from cavity.models.glm import GLM
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Array, Seed
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.starts import Given, Spectral
from cavity.theory.first_order import (
    Iterate,
    LimitMatrix,
    Update,
    bounded,
    first_order_plan,
    glm_bounded,
    glm_plan,
    next_iterate,
)

_Iterates = tuple[Iterate, ...]


def first_order(
    data: Any,
    model: SpikedWigner | SpikedRectangular | GLM,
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
        Y as the model scales it, not Y/√n. For a `GLM`, the pair (design, y).
    model
        A `SpikedWigner`, a `SpikedRectangular` or a `GLM`.
    update
        `update(a, iterates)` gives the next w from products, entrywise maps and averages over
        entries. `a @ v` is the product with Y/√n, and `iterates` holds all the earlier w, the start
        first. In the rectangular model each w is a pair (u, v), and `a.T @ u` is the other product.
        In a `GLM` it is `update(x, y, iterates)`, with `x @ w` and `x.T @ r` the design's products.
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
    if isinstance(model, GLM):
        return _run_glm(data, model, update, replace(options, seed=seed))
    plan, rng = first_order_plan(model, update, options), own_generator(seed)
    matrix = ScaledMatrix.of(data, plan.layout, any_scale=True)
    layout = plan.layout
    sizes = tuple(matrix.size(axis) for axis in layout.axes)
    truths = [signal_rows(*pair) for pair in zip(plan.signals, sizes, strict=True)]
    if isinstance(plan.start, Spectral):
        first = linear_estimates(matrix, plan.start, rng)
        truths = align_signal(truths, first)
    else:
        first = plan.with_column_start(plan.start.draw(sizes[0], plan.signals[0], rng), sizes[-1])
    a = LimitMatrix(sizes, matrix.product)
    with own_threads(data):
        run, counts = _iterate(plan, update, a, first, truths, options)
    return with_notes(replace(run, history=bounded(plan, run.history, counts, a)), plan.why_stuck)


def _run_glm(data: Any, model: GLM, update: Update, options: AmpOptions) -> Run:
    from cavity.algorithms.glm.inputs import checked_data

    plan, (design, y) = glm_plan(model, update, options), checked_data(data)
    n, truth = design.shape[1], plan.signals[0]
    assert isinstance(plan.start, Given)
    first = [plan.start.draw(n, truth, own_generator(options.seed))]
    x = LimitMatrix(design.shape, lambda axis, b: (design.rmatmat if axis else design.matmat)(b))
    run, counts = _iterate(
        plan, lambda x, w: update(x, y[:, 0], w), x, first, [signal_rows(truth, n)], options
    )
    return replace(run, history=glm_bounded(model, plan, run.history, counts, x))


def _iterate(
    plan: AmpPlan,
    update: Update,
    a: LimitMatrix,
    first: Sequence[Array],
    truths: Sequence[Array | None],
    options: AmpOptions,
) -> tuple[Run, list[int]]:
    """The run, and the number of products up to each step."""
    counts = [0]

    def move(iterates: _Iterates, *_: float) -> _Iterates:
        moved = next_iterate(plan, update, a, iterates)
        counts.append(len(a.product_axes))
        return (*iterates, moved)

    def read(iterates: _Iterates) -> list[Snapshot]:
        return [Snapshot(*pair) for pair in zip(iterates[-1], truths, strict=True)]

    powers, flat = [prior.power for prior in plan.layout.priors], plan.is_flat(first[0].shape[1])
    opening: _Iterates = (tuple(first),)
    return pass_messages(move, opening, read, powers, schedule(options), options, flat), counts
