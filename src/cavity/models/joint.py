"""Several observations of one signal."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cavity.models.blocks import BlockModel
from cavity.models.edges import check_graph_size
from cavity.models.rectangular import SpikedRectangular
from cavity.models.sampling import Sample, check_size, other_size, spiked_matrix
from cavity.models.tensor import ScalarChannel, SpikedTensor, scalar_prior
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Array, Seed
from cavity.priors.mixture import Mixture
from cavity.priors.named import TwoPoint

Part: TypeAlias = SpikedWigner | SpikedRectangular | SpikedTensor | BlockModel | ScalarChannel


@dataclass(frozen=True, init=False, repr=False)
class Joint:
    """Independent observations of one θ, which is u in a rectangular model. Their precisions add.

    The parts are any of `SpikedWigner`, `SpikedRectangular`, `SpikedTensor`, `ScalarChannel` and
    `BlockModel`, with one scalar prior. In a block model of two groups θ is the label, standardised
    and positive in group 0: `Rademacher()`, or `TwoPoint(share of group 0)`.

    With q = Q(γ), a symmetric matrix or a network adds snr q to γ, a rectangular one alpha snr
    Q_v(snr q), a tensor of order k snr q^(k - 1), and a scalar channel snr. The denoiser is Bayes,
    and arrays whose noise is far from variance 1 are refused.

    Examples
    --------
    >>> import cavity
    >>> signs, normal = cavity.priors.Rademacher(), cavity.priors.Gaussian()
    >>> graph, features = cavity.SpikedWigner(signs, 0.5), cavity.SpikedRectangular(signs, normal)
    >>> print(f"{cavity.limits(cavity.Joint(graph, features)).q_amp:.6f}")
    0.258076
    """

    parts: tuple[Part, ...]
    prior: Mixture

    def __init__(self, *parts: Part) -> None:
        if not parts:
            raise ValueError("Joint has no parts. Give models, as in Joint(first, second).")
        first, *others = map(_shared_prior, parts)
        for part, prior in zip(parts[1:], others, strict=True):
            ours, theirs = _components(first), _components(prior)
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-9, atol=1e-12):
                raise ValueError(
                    f"The parts see one signal, but its prior is {first} in {parts[0]} and {prior} "
                    f"in {part}. Give them the same prior."
                )
        object.__setattr__(self, "parts", parts)
        object.__setattr__(self, "prior", first)

    def sample(self, n: int, seed: Seed = 0, matrix_free: bool = False) -> Sample:
        """Draw θ (`.signal`), and a tuple with the data of each part (`.data`).

        With `matrix_free`, the matrices draw only the products asked of them. Tensors are stored.
        """
        rng = checks.generator(seed)
        signal = self.prior.sample(checks.whole_number("n", n, 2), rng)
        data = (_observed(part, signal, rng, matrix_free) for part in self.parts)
        return Sample(tuple(data), signal)

    def __repr__(self) -> str:
        return f"Joint({', '.join(map(repr, self.parts))})"


def as_joint(model: Joint | Part) -> Joint:
    return model if isinstance(model, Joint) else Joint(model)


def _shared_prior(part: object) -> Mixture:
    match part:
        case SpikedRectangular():
            return scalar_prior(part.prior_u, "Joint")
        case SpikedWigner() | SpikedTensor() | ScalarChannel():
            return scalar_prior(part.prior, "Joint")
        case BlockModel():
            if part.groups > 2 or not part.equal_degrees or np.ptp(part.propensities):
                raise ValueError(
                    f"Joint takes a block model of two groups in which all nodes have one mean "
                    f"degree, and {part} is not one."
                )
            return TwoPoint(float(part.shares[0]))
    raise ValueError(
        f"{part!r} cannot be a part of Joint, which takes SpikedWigner, SpikedRectangular, "
        "SpikedTensor, ScalarChannel and BlockModel, each as an argument of its own."
    )


def _components(prior: Mixture) -> Array:
    columns = np.array([prior.weights, prior.variances, prior.means])
    return columns[:, np.lexsort(columns)]


def _observed(part: Part, signal: Array, rng: np.random.Generator, matrix_free: bool) -> Any:
    n = len(signal)
    match part:
        case SpikedWigner():
            return part.sample(n, rng, matrix_free, signal=signal).data
        case SpikedRectangular():
            check_size(n, p := other_size(n, part.alpha, "column"), matrix_free, None)
            right = part.prior_v.sample(p, rng)
            return spiked_matrix(signal, right, part.snr, rng, matrix_free, None)
        case BlockModel():
            check_graph_size(n, n * part.degree / 2)
            return part.observe((signal < 0).astype(int), rng)
    return part.observe(signal, rng)
