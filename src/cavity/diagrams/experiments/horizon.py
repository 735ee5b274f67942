"""How many steps the tree approximation lasts, by the tridiagonal model of the GOE."""

from dataclasses import dataclass

import numpy as np

from cavity.numerics.checks import fits_in_memory, generator, probability, whole_number
from cavity.numerics.types import Array, Seed

MAX_UPDATES = 10**10
_FAILED = 1.0


@dataclass(frozen=True, eq=False)
class Horizon:
    """`errors[t, d]` is the mean square distance of x_t from the path of t edges, in draw d."""

    n: int
    errors: Array

    @property
    def median(self) -> Array:
        return np.asarray(np.quantile(self.errors, 0.5, axis=1, method="lower"))

    @property
    def mean(self) -> Array:
        return np.asarray((self.errors / self.errors.shape[1]).sum(axis=1))

    @property
    def failed(self) -> Array:
        """For each t, the share of the draws whose error is above 1, the size of the path."""
        return np.asarray((self.errors > _FAILED).mean(axis=1))

    def lasts(self, risk: float = 0.05) -> int:
        """The last step before more than a share `risk` of the draws fail, or the last of all."""
        late = np.flatnonzero(self.failed > probability("risk", risk))
        return int(late[0] if len(late) else len(self.errors)) - 1

    def __repr__(self) -> str:
        steps, draws = self.errors.shape
        return (
            f"Horizon(n={self.n:,}: 95% of {draws} draws last {self.lasts()} of {steps - 1} steps)"
        )


def tree_horizon(n: int, steps: int | None = None, draws: int = 200, seed: Seed = 0) -> Horizon:
    """Measure for how many steps x_{t+1} = A x_t - x_{t-1} stays close to its tree, a path.

    In the Lanczos basis of the start a GOE matrix is tridiagonal, with N(0, 2/n) on the diagonal
    and χ_{n-k}/√n beside it. Lanczos vector t takes the place of the path. Step t touches only
    t + 1 rows, so the cost is `draws * steps²` whatever n is.

    Parameters
    ----------
    n
        The size of the matrix.
    steps
        The number of steps, by default √n.
    draws
        The number of matrices.
    seed
        An integer or a NumPy generator.

    Returns
    -------
    Horizon
        The mean square error at each step of each draw.

    Examples
    --------
    >>> from cavity import diagrams
    >>> diagrams.tree_horizon(10**6, steps=50).lasts()
    50
    """
    n = whole_number("n", n, 2, 10**15)
    steps = whole_number("steps", round(n**0.5) if steps is None else steps, 1, n - 1)
    draws = whole_number("draws", draws, 1)
    if draws * steps**2 > MAX_UPDATES:
        raise ValueError(
            f"{draws:,} draws of {steps:,} steps need {draws * steps**2:.1e} updates, but the "
            f"limit is {MAX_UPDATES:.0e}. Take fewer steps or draws."
        )
    fits_in_memory("The simulation", 56 * draws * steps, "Take fewer steps or draws.")
    rng = generator(seed)
    diagonal = rng.normal(0, np.sqrt(2 / n), (steps, draws))
    beside = np.sqrt(rng.chisquare(n - np.arange(1, steps + 1)[:, None], (steps, draws)) / n)
    errors, x, previous = np.zeros((3, steps + 1, draws))
    x[0] = 1
    # An eigenvalue outside [-2, 2] makes a draw grow exponentially, in the end past any float.
    with np.errstate(over="ignore", invalid="ignore"):
        for t in range(1, steps + 1):
            previous[:t] = diagonal[:t] * x[:t] - previous[:t]
            previous[1 : t + 1] += beside[:t] * x[:t]
            previous[: t - 1] += beside[: t - 1] * x[1:t]
            x, previous = previous, x
            errors[t] = np.einsum("kd,kd->d", x[:t], x[:t]) + (x[t] - 1) ** 2
    errors[np.isnan(errors)] = np.inf
    return Horizon(n, errors)
