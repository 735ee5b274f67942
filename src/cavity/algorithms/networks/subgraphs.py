"""The adjacency matrix of a planted subgraph, as the data of its spiked model."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from cavity.models.subgraphs import PlantedSubgraph
from cavity.numerics.types import Array


def standardised(model: PlantedSubgraph, data: Any) -> Any:
    """The adjacency matrix `data`, centred and scaled without being copied."""
    shape, p = (model.n, model.n), model.outside
    if np.shape(data) != shape:
        raise ValueError(f"The data have shape {np.shape(data)}, but the model's is {shape}.")

    def product(block: Array) -> Array:
        return np.asarray((data @ block - p * (block.sum(axis=0) - block)) / math.sqrt(p * (1 - p)))

    return LinearOperator(shape, product, product, product, float)
