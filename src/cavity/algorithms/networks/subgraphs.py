"""`amp` for a planted subgraph whose size and densities are known."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from cavity.algorithms.amp import algorithm
from cavity.algorithms.run import Run
from cavity.models.subgraphs import PlantedSubgraph
from cavity.numerics.types import Array


@algorithm.register(PlantedSubgraph)
def _run(model: PlantedSubgraph, data: Any, steps: int | None, **options: Any) -> Run:
    """`data` is the adjacency matrix, which is centred and scaled without being copied."""
    shape, p = (model.n, model.n), model.outside
    if np.shape(data) != shape:
        raise ValueError(f"The data have shape {np.shape(data)}, but the model's is {shape}.")

    def product(block: Array) -> Array:
        return np.asarray((data @ block - p * (block.sum(axis=0) - block)) / math.sqrt(p * (1 - p)))

    centred = LinearOperator(shape, product, product, product, float)
    return algorithm(model.spiked, centred, steps, **options)
