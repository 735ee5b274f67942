"""How a degree of order log n escapes from a prior of mean zero.

Any start then overlaps the signal only by chance, to order 1/√n. Above the spectral
threshold each product multiplies that overlap by a fixed factor. No constant number of products
makes it visible, but log n / (2 log factor) of them do.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.algorithms.amp import amp
from cavity.denoisers import Bayes, State
from cavity.lowdegree.problem import Model, priors_of
from cavity.models.layout import Layout
from cavity.numerics import checks
from cavity.numerics.types import Array, Seed

MIN_N = 100
MAX_POWER_STEPS = 60
_AMP_STEPS = 8
# The chance overlap may be this much below its usual size.
_OVERLAP_MARGIN = 5


@dataclass(frozen=True, repr=False, eq=False)
class Escape:
    """Power iteration from a random vector, and then AMP, on samples of size n.

    `alignment[t]` is the median squared cosine with the signal (u, in the rectangular model) after
    t steps. The first `power_steps` steps are linear, so they make a polynomial of that degree.
    """

    n: int
    power_steps: int
    alignment: Array

    @property
    def halfway(self) -> int:
        """The steps that it takes to reach half of the final alignment."""
        return int(np.argmax(self.alignment >= self.alignment[-1] / 2))

    def __repr__(self) -> str:
        return f"Escape(n={self.n}, halfway={self.halfway}, alignment={self.alignment[-1]:.3g})"


def growth(model: Model) -> float:
    """The factor by which one step multiplies a faint overlap. The spectral threshold is at 1."""
    priors, layout = priors_of(model), Layout.of(model)
    pairs = zip(priors, layout.shares, strict=True)
    return math.prod(math.sqrt(layout.snr * share) * prior.power for prior, share in pairs)


def power_steps(model: Model, n: int) -> float:
    """The steps after which a chance overlap has become visible. Below the threshold, infinity."""
    factor = growth(model)
    return math.log(_OVERLAP_MARGIN * math.sqrt(n)) / math.log(factor) if factor > 1 else math.inf


def escape(model: Model, n: int, draws: int = 5, seed: Seed = 0) -> Escape:
    """Simulate power iteration from a random vector and then AMP, without storing the matrix.

    The power iteration keeps its Onsager term, x ← A x - (the x before). That makes its iterates
    Gaussian about the signal, so that the Bayes denoiser can take over.

    Parameters
    ----------
    model
        As in `mmse`. It must be above the spectral threshold.
    n
        The size of the matrix, at least 100.
    draws
        The number of samples over which the median is taken.
    seed
        An integer or a NumPy generator.

    Returns
    -------
    Escape
        The alignment with the signal after each step.

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> run = lowdegree.escape(SpikedWigner(priors.Rademacher(), snr=4), n=1000, draws=3)
    >>> bool(run.alignment[0] < 0.01 < 0.8 < run.alignment[-1])
    True
    """
    n, draws = checks.whole_number("n", n, MIN_N), checks.whole_number("draws", draws, 1, 1000)
    if (needed := power_steps(model, n)) > MAX_POWER_STEPS:
        raise ValueError(
            f"A step multiplies a faint overlap by {growth(model):.4g}, so power iteration would "
            f"not find the signal at n = {n:,} within {MAX_POWER_STEPS} steps. Raise snr."
        )
    linear = math.ceil(needed)
    steps, rng = linear + _AMP_STEPS, checks.generator(seed)
    entries = n * sum(Layout.of(model).shares)
    checks.fits_in_memory(f"A run at n = {n:,}", 48 * entries * steps, "Lower n.")

    def denoiser(x: Array, state: State) -> Any:
        return x / math.sqrt(state.variance) if state.step <= linear else Bayes()(x, state)

    curves = []
    for _ in range(draws):
        sample = model.sample(n, rng, matrix_free=True)
        start, signal = rng.standard_normal(n), sample.signal
        run = amp(
            sample.data, model, steps, denoiser=denoiser, start=start, signal=signal, seed=rng
        )
        curves.append([np.ravel(step.alignment)[0] for step in run.history])
    return Escape(n, linear, np.median(curves, axis=0))
