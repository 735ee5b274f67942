"""Plain PCA of the standardised matrix, for comparison."""

import numpy as np

from cavity.algorithms import krylov
from cavity.denoising.table import Table
from cavity.denoising.whitening import spectrum
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank, Operator
from cavity.operators.views import PlusLowRank, Scaled

_MAX_VECTORS = 200

PCA_GENES = 3000
"""Nobody runs PCA on every gene, since the rarest would take over. It gets the most often seen."""


def pca_scores(
    table: Table, entries: Operator, known: Array | None, errors: Array, rng: np.random.Generator
) -> Array:
    """One column for each of `errors`, searched from `known` until it is right well within it."""
    count = len(errors)

    def enough(space: krylov.Krylov) -> bool:
        values = space.values
        if len(values) <= count + 1 or len(space.blocks) < 2:
            return False
        # Most of a vector's error lies deep in the spectrum, not at the next value.
        gaps = values[:count] - (values[count] + np.median(values[count:])) / 2
        return bool((space.residuals[:count] <= 0.1 * np.sqrt(errors + 1e-14) * gaps).all())

    if table.are_counts and table.sizes[1] > PCA_GENES:
        places = np.argsort(np.argsort(-table.frequencies, kind="stable"))
        entries = Scaled(entries, np.ones(entries.shape[0]), (places < PCA_GENES) * 1.0)
    if table.design.shape[1] > 1:
        entries = PlusLowRank(entries, LowRank(table.design, -entries.rmatmat(table.design)))
    width = 4 * (count // 4 + 1)
    block = spectrum.start_block(entries, None if known is None else known[:, :width], width, rng)
    space = krylov.grow(
        spectrum.gram(entries), block, enough, max(_MAX_VECTORS // max(width, 8), 4), rng
    )
    (u, _), _ = spectrum.triples(entries, space.vectors(slice(count)), table.symmetric, count)
    return np.asarray(u * np.sqrt(space.values[:count].clip(0)))
