"""The entries of diagrams on Wigner matrices, beside their limit laws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.diagrams.expansion import Diagram, as_diagrams
from cavity.diagrams.state import State
from cavity.models.sampling import check_size, spiked_matrix
from cavity.numerics.checks import generator, whole_number
from cavity.numerics.types import Array, Seed

_MAX_SECONDS = 300
_PER_DRAWN_ENTRY = 1e-8


def wigner_matrix(n: int, seed: Seed = 0, noise: Any = None) -> Array:
    """Draw a symmetric matrix whose entries are independent, centred and of variance 1/n.

    Parameters
    ----------
    n
        The number of rows.
    seed, noise
        As in `SpikedWigner.sample`.

    Returns
    -------
    ndarray
        The n × n matrix.

    Examples
    --------
    >>> from cavity import diagrams
    >>> a = diagrams.wigner_matrix(400)
    >>> round(float(400 * a.var()), 1)
    1.0
    """
    n = whole_number("n", n, 1)
    check_size(n, n, False, noise)
    matrix = np.asarray(spiked_matrix(np.zeros(n), None, 0, generator(seed), False, noise))
    matrix /= math.sqrt(n)
    return matrix


@dataclass(frozen=True, eq=False)
class EntryLaw:
    """The entries of a diagram, pooled over the draws of the matrix, and their `limit`."""

    diagram: Diagram
    n: int
    entries: Array
    limit: State

    def __repr__(self) -> str:
        return f"EntryLaw({self.diagram}: {len(self.entries):,} entries at n = {self.n:,})"


def entry_laws(
    diagrams: Sequence[Any] | None = None,
    n: int = 1000,
    draws: int = 10,
    seed: Seed = 0,
) -> tuple[EntryLaw, ...]:
    """Evaluate diagrams on Gaussian matrices, to compare their entries with their limits.

    Parameters
    ----------
    diagrams
        Each in any form that `Diagram` takes. The default is a triangle, a path and a cherry, which
        tend to zero, a Gaussian and He₂.
    n
        The size of the matrices.
    draws
        The number of matrices.
    seed
        An integer or a NumPy generator.

    Returns
    -------
    tuple of EntryLaw
        For each diagram, its pooled `entries` and their `limit`.

    Examples
    --------
    >>> from cavity import diagrams
    >>> (law,) = diagrams.entry_laws(["cherry"], n=100, draws=2)
    >>> len(law.entries), law.limit.variance()
    (200, 2)
    """
    chosen = as_diagrams(("triangle", "path", "cherry") if diagrams is None else diagrams)
    n, draws = whole_number("n", n, 1, 10**9), whole_number("draws", draws, 1, 10_000)
    limits = [diagram.limit() for diagram in chosen]
    seconds = draws * (_PER_DRAWN_ENTRY * n * n + sum(each.plan(n).seconds for each in chosen))
    if seconds > _MAX_SECONDS:
        raise ValueError(
            f"{draws:,} draws at n = {n:,} would take about {seconds:.2g} s, but the time limit "
            f"is {_MAX_SECONDS} s. Take fewer draws, a smaller n or smaller diagrams."
        )
    rng = generator(seed)
    matrices = (wigner_matrix(n, rng) for _ in range(draws))
    values = [
        [diagram.evaluate(matrix, max_seconds=_MAX_SECONDS) for diagram in chosen]
        for matrix in matrices
    ]
    return tuple(
        EntryLaw(diagram, n, np.hstack(entries), limit)
        for diagram, entries, limit in zip(chosen, zip(*values, strict=True), limits, strict=True)
    )
