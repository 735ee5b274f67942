"""Multi-index models: generalised linear models with a vector of coefficients for each feature."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cavity.channels.glm.closed_forms import Linear
from cavity.channels.glm.links import Committee, Link, OwnLink, Parity, Product
from cavity.models.glm import GLM
from cavity.models.sampling import Sample
from cavity.numerics import checks
from cavity.numerics.types import Seed
from cavity.priors.named import Gaussian

LINKS: dict[str, type[Link]] = {"product": Product, "parity": Parity, "committee": Committee}
# The rule that integrates a link of the user's must resolve its noise.
_LEAST_NOISE = 0.05


@dataclass(frozen=True)
class MultiIndex:
    """y_i = link(x_i W) + √noise G, as in a two-layer network with `rank` hidden units.

    W is n × `rank` with N(0, 1) entries, X_ij ~ N(0, 1/n), and `alpha` is samples over features.
    `link` is "product" (z₁z₂), "parity" (the sign of the product of all z), "committee" (the sign
    of the sum of their signs), or a function of an array whose last axis is (z₁, z₂).

    The thresholds in alpha are:

    - "product": weak recovery from 0.593751, and without noise perfect recovery from 2.
    - "parity": at rank 2, weak recovery from π²/4 with no hard phase. At rank 3, hard from 9.6 on.
    - "committee": weak recovery from 0. At rank 2 the units part from about 2, with no hard phase.
      At rank 3 they could from 11, and do under AMP from 19.

    A link of your own needs noise of a twentieth of its variance or more. A run starts from faint
    noise, and ends where the prediction does. To match step by step, give both `start=0.1`, an
    overlap with the truth.

    Examples
    --------
    >>> import cavity
    >>> print(f"{cavity.thresholds(cavity.MultiIndex('product')).spectral:.6f}")
    0.593751
    """

    link: Any
    alpha: float = 1.0
    rank: int = 2
    noise: float = 0.0
    channel: Link = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", checks.positive("alpha", self.alpha))
        object.__setattr__(self, "noise", checks.non_negative("noise", self.noise))
        most = 3 if self.link in ("parity", "committee") else 2
        object.__setattr__(self, "rank", checks.whole_number("rank", self.rank, 2, most))
        object.__setattr__(self, "channel", self._channel())

    def _channel(self) -> Link:
        if not callable(self.link):
            if str(self.link) not in LINKS:
                raise ValueError(
                    f"link is {self.link!r}, but must be one of {', '.join(LINKS)}, or a function."
                )
            if self.noise and self.link != "product":
                raise ValueError(f"The link {self.link} gives classes, so its noise must be 0.")
            return LINKS[self.link](self.rank, self.noise)
        link = OwnLink(self.rank, self.noise, self.link)
        values = link(z := np.random.default_rng(0).standard_normal((64, 64, self.rank)))
        if values.shape != z.shape[:2] or not np.isfinite(values).all() or not values.var():
            raise ValueError(
                "link must give a finite number that depends on z, whose entries lie along the "
                "last axis, as lambda z: np.tanh(z).sum(axis=-1) does."
            )
        if self.noise < (least := _LEAST_NOISE * values.var()):
            raise ValueError(
                f"noise is {self.noise:g}, but a link of your own needs at least {least:.2g}, a "
                "twentieth of its variance, to be integrated."
            )
        return link

    def sample(self, n: int, seed: Seed = 0, matrix_free: bool = False) -> Sample:
        """Draw the pair (design, y) (`.data`) and W (`.signal`), for n features."""
        rng = checks.generator(seed)
        design = GLM(Gaussian(), Linear(), self.alpha).sample(n, rng, matrix_free).data[0]
        signal = rng.standard_normal((design.shape[1], self.rank))
        z = design.matmat(signal) if matrix_free else design @ signal
        return Sample((design, self.channel.sample(z, rng)), signal)
