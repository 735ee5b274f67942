"""A dense subgraph or a clique, planted in a random graph."""

from dataclasses import dataclass

import numpy as np

from cavity.models.edges import check_graph_size, random_graph
from cavity.models.sampling import Sample
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Seed
from cavity.priors.named import Bernoulli


@dataclass(frozen=True)
class PlantedSubgraph:
    """`size` of `n` nodes are linked with probability `inside`, and other pairs with `outside`.

    The defaults plant a clique in G(n, 1/2).

    Examples
    --------
    >>> import cavity
    >>> cavity.PlantedSubgraph(n=1000, size=40).spiked.snr
    1000.0
    """

    n: int
    size: int
    inside: float = 1.0
    outside: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checks.whole_number("n", self.n, 3))
        object.__setattr__(self, "size", checks.whole_number("size", self.size, 2, self.n - 1))
        outside = checks.probability("outside", self.outside, zero=False, one=False)
        if checks.probability("inside", self.inside) < outside:
            raise ValueError(
                f"inside is {self.inside} and outside is {outside}, but a dense subgraph needs "
                "inside to be at least outside. For a sparse one, take the complement of the graph."
            )

    @property
    def snr(self) -> float:
        """n (inside - outside)² over the variance of an edge outside."""
        return self.n * (self.inside - self.outside) ** 2 / (self.outside * (1 - self.outside))

    @property
    def spiked(self) -> SpikedWigner:
        """The model of (A - outside) / √(outside (1 - outside)), exact at large degrees."""
        return SpikedWigner(Bernoulli(self.size / self.n), self.snr)

    def sample(self, n: int | None = None, seed: Seed = 0) -> Sample:
        """Draw a sparse adjacency matrix (`.data`), and 1 for members, else 0 (`.signal`)."""
        if n is not None and n != self.n:
            raise ValueError(f"n is {n}, but this model has {self.n:,} nodes. Leave n out.")
        check_graph_size(self.n, (self.n**2 * self.outside + self.size**2 * self.inside) / 2)
        rng = checks.generator(seed)
        members = (rng.permutation(self.n) < self.size).astype(int)
        chances = np.array([[self.outside, self.outside], [self.outside, self.inside]])
        return Sample(random_graph(members, chances, np.ones(self.n), rng), members)
