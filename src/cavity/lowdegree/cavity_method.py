"""Edge messages, fresh matrices and AMP on one problem: where the Onsager term comes from.

With A = Y/√n, its diagonal set to zero, and the same functions f_t for all:

    messages       z_(i→j) = Σ_(k≠j) A_ik f(z_(k→i)),     z_i = Σ_k A_ik f(z_(k→i))
    fresh          the same, with new noise in A at each step
    uncorrected    x_i = Σ_k A_ik f(x_k)
    amp            x_i = Σ_k A_ik f(x_k) - ⟨f'⟩ f(the x_i before last)

A message to i leaves out what came from i, so the terms of z_i are nearly independent, as they are
with fresh noise. The value z_k does hold A_ki f(z_i). Sent back along the same edge, that term
meets A_ik again, and n such squares add up to a backtracking term of order one. Its mean is the
Onsager term, which AMP subtracts.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.algorithms.onsager import Denoised, Side, advance
from cavity.denoisers import Bayes, State
from cavity.denoisers.state import as_denoiser, evaluate
from cavity.lowdegree.problem import priors_of, symmetric
from cavity.models.sampling import spiked_matrix
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Array, Seed
from cavity.theory.predictions import state_evolution
from cavity.theory.spiked.sides import check_strength

_Function = Callable[[Array], Array]
_MAX_STEPS = 100
_BLOCK_ENTRIES = 2**16


@dataclass(frozen=True, repr=False, eq=False)
class Iterations:
    """The fields of each iteration, with a row for each step from 1. Printing it gives a table."""

    signal: Array
    mean: Array
    variance: Array
    """State evolution says that a field is `mean` · θ + N(0, `variance`)."""
    messages: Array
    fresh: Array
    amp: Array
    uncorrected: Array
    echo: Array
    """The backtracking term A f(z) less the next z: what a plain product adds to the messages."""
    onsager: Array
    """The Onsager term, which AMP subtracts."""

    def noise_power(self, fields: Array) -> Array:
        """The mean square of `fields - mean · θ` at each step, to set beside `variance`."""
        return _mean_square(fields - np.outer(self.mean, self.signal))

    def distance(self, fields: Array) -> Array:
        """The mean square difference from the messages at each step."""
        return _mean_square(fields - self.messages)

    def __repr__(self) -> str:
        return f"Iterations({len(self.mean)} steps, n={len(self.signal)})"

    def __str__(self) -> str:
        names = ("messages", "fresh", "amp", "uncorrected")
        columns = {"predicted": self.variance}
        columns |= {name: self.noise_power(getattr(self, name)) for name in names}
        columns |= {f"{name}-z": self.distance(getattr(self, name)) for name in names[1:]}
        lines = [f"{'':4}{'variance of the noise':^70}{'mean square distance from z':^42}".rstrip()]
        lines.append("step" + "".join(f"{name:>14}" for name in columns))
        for step, row in enumerate(zip(*columns.values(), strict=True), start=1):
            lines.append(f"{step:>4}" + "".join(f"{value:>14.4g}" for value in row))
        return "\n".join(lines)


def compare_iterations(
    model: SpikedWigner,
    n: int,
    steps: int = 4,
    *,
    denoiser: Any = None,
    start: float | None = None,
    noise: Any = None,
    seed: Seed = 0,
) -> Iterations:
    """Run edge messages, fresh matrices, AMP and uncorrected products on one random problem.

    The messages leave out their recipient, and follow state evolution. So do the fresh matrices,
    with other entries, and AMP, whose entries are within 1/n of the messages in mean square.
    Uncorrected products do neither.

    Parameters
    ----------
    model
        A `SpikedWigner` with a scalar prior.
    n
        The size of the matrix. n × n messages are stored.
    steps
        The number of products with the matrix.
    denoiser
        `denoiser(x, state)` as in `cavity.amp`, but it must act on each entry of the newest field
        alone. The default is the Bayes denoiser.
    start
        The first value of every entry: by default the prior mean, or 1 where that is zero.
    noise, seed
        As in `model.sample`.

    Returns
    -------
    Iterations
        The fields of the four iterations, and their law by state evolution.

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> model = SpikedWigner(priors.Discrete([1, -1], [0.75, 0.25]), snr=1)
    >>> run = lowdegree.compare_iterations(model, n=300, steps=2)
    >>> bool(run.distance(run.amp)[-1] < run.distance(run.uncorrected)[-1])
    True
    """
    (prior,) = priors_of(symmetric(model, "compare_iterations"))
    check_strength(model.snr, prior.power**2)
    n = checks.whole_number("n", n, 2)
    steps = checks.whole_number("steps", steps, 1, _MAX_STEPS)
    start = checks.finite("start", (prior.mean or 1.0) if start is None else start)
    checks.fits_in_memory(f"Passing messages at n = {n:,}", 32 * n * n, "Lower n.")
    mean, variance, functions = _predicted(model, steps, denoiser, start)
    rng = checks.generator(seed)
    signal = prior.sample(n, rng)

    def draw() -> Array:
        matrix = np.asarray(spiked_matrix(signal, None, model.snr, rng, False, noise))
        matrix /= math.sqrt(n)
        np.fill_diagonal(matrix, 0)
        return matrix

    matrix = draw()
    with np.errstate(over="ignore", invalid="ignore"):
        messages = _pass_messages(itertools.repeat(matrix), functions, n)
        fresh = _pass_messages((draw() for _ in functions), functions, n)
        amp, onsager = _iterate(matrix, functions, corrected=True)
        uncorrected, _ = _iterate(matrix, functions, corrected=False)
        plain = [matrix @ f(z) for f, z in zip(functions, [np.zeros(n), *messages], strict=False)]
        echo = np.array(plain) - messages
    if not np.isfinite([messages, fresh, amp, uncorrected, echo, onsager]).all():
        raise _overflow(steps)
    return Iterations(signal, mean, variance, messages, fresh, amp, uncorrected, echo, onsager)


def _predicted(
    model: SpikedWigner, steps: int, denoiser: Any, start: float
) -> tuple[Array, Array, list[_Function]]:
    """The law of each field, and the function that is applied before each product."""
    denoise = as_denoiser(Bayes() if denoiser is None else denoiser)
    # As a plain function it keeps the start, which a Bayes denoiser would have rescaled.
    prediction = state_evolution(
        model, steps, denoiser=lambda x, state: denoise(x, state), start=start
    )
    laws = prediction.history[1:]
    if len(laws) < steps:
        raise _overflow(steps)

    def memory() -> list[Array]:
        raise ValueError(
            "The denoiser reads earlier steps, but on messages it gets the newest field alone. "
            "Give one without memory."
        )

    def function(law: Any) -> _Function:
        state = State(law.step, law.variance, model.prior, None, lambda: law.mean, memory, memory)
        return lambda x: evaluate(denoise, x.ravel(), state).reshape(x.shape)

    functions = [lambda x: np.full(x.shape, start), *map(function, laws[:-1])]
    return np.array([law.mean for law in laws]), np.array([law.variance for law in laws]), functions


def _overflow(steps: int) -> ValueError:
    return ValueError(
        f"steps is {steps}, but with this denoiser the fields overflow before that. Take fewer, or "
        "scale the denoiser down."
    )


def _pass_messages(matrices: Iterator[Array], functions: list[_Function], n: int) -> Array:
    """`terms[i, k]` is A_ik f(z_(k→i)), so the message back, z_(i→k), is z_i less that term."""
    fields, terms, height = [np.zeros(n)], np.zeros((n, n)), max(_BLOCK_ENTRIES // n, 1)
    for f, matrix in zip(functions, matrices, strict=False):
        earlier, terms = terms, np.empty((n, n))
        for start in range(0, n, height):
            rows = slice(start, start + height)
            terms[rows] = matrix[rows] * f(fields[-1] - earlier[:, rows].T)
        fields.append(terms.sum(axis=1))
    return np.array(fields[1:])


def _iterate(matrix: Array, functions: list[_Function], corrected: bool) -> tuple[Array, Array]:
    """The fields, and what was subtracted to make each."""
    n = len(matrix)
    later: Iterator[_Function] = iter([*functions[1:], np.zeros_like])

    def denoise(field: Array, source: object, last: object) -> Denoised[None]:
        f = next(later)
        # A difference this wide also sees the jumps of f, and its bias is within the noise.
        width = float(field.std()) * n**-0.25 or 1.0
        slope = np.mean(f(field + width) - f(field - width)) / (2 * width)
        return Denoised(f(field), (np.array([[slope]]),) if corrected else (), None)

    blank = np.zeros((n, 1))
    states = [Side(blank, Denoised(functions[0](blank), (), None), ())]
    for _ in functions:
        states.append(advance(matrix.dot, states[-1], states[-1], denoise))
    subtracted = [blank + state.onsager_term() for state in states[:-1]]
    return np.hstack([state.field for state in states[1:]]).T, np.hstack(subtracted).T


def _mean_square(rows: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        squares: Array = np.mean(np.square(rows), axis=1)
    return squares
