"""Cross-validation folds, for where approximate leave-one-out errors are too optimistic.

The approximation ignores that leaving a sample out can change which columns are chosen. That
matters with few samples.
"""

from collections.abc import Iterator

import numpy as np

from cavity.numerics.types import Array

FOLDS = 10
FEW_SAMPLES = 200


def has_few_samples(free: Array) -> bool:
    """Whether folds are needed, and possible."""
    return bool(FOLDS <= len(free) - free.shape[1] <= FEW_SAMPLES)


def folds(design: Array, free: Array, y: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Each fold's rows, and the design and y less what the other rows fit on the free columns."""
    # Chosen by the ranks of y, the folds do not depend on the order of the rows. They are shuffled,
    # since a fold that is balanced in y resembles the other rows more than new samples would.
    ranks = np.argsort(np.argsort(y.round(9), kind="stable"))
    assigned = np.random.default_rng(0).permutation(len(y))[ranks] % FOLDS
    both = np.column_stack([design, y])
    for fold in range(FOLDS):
        out = assigned == fold
        rest = both - np.dot(free, np.linalg.pinv(free[~out], rcond=1e-6) @ both[~out])
        yield out, rest[:, :-1], rest[:, -1]
