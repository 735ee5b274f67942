"""Spiked matrices seen through any entrywise channel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cavity.channels.entrywise import EntryChannel, as_channel
from cavity.models.rectangular import SpikedRectangular
from cavity.models.sampling import Sample, stored_matrix
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.spans import spans
from cavity.numerics.types import Array, Seed

_ROWS = 256


@dataclass(frozen=True)
class EntrywiseNoise:
    """`model` with other noise: Y_ij is drawn from `channel` at w = √(snr/n) θ_i θ_j.

    `channel` is one of `cavity.channels`, or a `scipy.stats` distribution of additive noise.

    It takes any spiked model and every option of `amp`. `equivalent` is the Gaussian model with the
    same predictions, whose samples can be matrix-free.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> cavity.EntrywiseNoise(model, cavity.channels.Laplace(scale=0.5)).equivalent.snr
    12.0
    """

    model: SpikedWigner | SpikedRectangular
    channel: EntryChannel

    def __post_init__(self) -> None:
        if not isinstance(self.model, SpikedWigner | SpikedRectangular):
            raise ValueError(
                f"model is {self.model!r}, but must be SpikedWigner or SpikedRectangular."
            )
        object.__setattr__(self, "channel", as_channel(self.channel))

    @property
    def equivalent(self) -> SpikedWigner | SpikedRectangular:
        """The Gaussian model that `scores(Y)` follows as n grows, with snr times Fisher's."""
        return replace(self.model, snr=self.model.snr * self.channel.fisher)

    def scores(self, data: Array) -> Array:
        """The score of each entry, scaled to variance 1."""
        checks.fits_in_memory(f"The scores of a {data.shape} matrix", 8 * data.size, "Lower n.")
        result, scale = np.empty(data.shape), math.sqrt(self.channel.fisher)
        for rows in spans(len(data), _ROWS):
            result[rows] = self.channel.score(data[rows].astype(float)) / scale
        return result

    def sample(self, n: int, seed: Seed = 0, matrix_free: bool = False) -> Sample:
        """Draw Y (`.data`), with NaN where an entry is missing, and the signal."""
        if matrix_free:
            raise ValueError(
                "matrix_free is True, but a channel acts on entries, which must be stored. For "
                "large n sample `model.equivalent`, which has the same limit."
            )
        rng = checks.generator(seed)
        spiked = self.model.sample(n, rng, matrix_free=True)
        (rows, columns), left, right = spiked.data.shape, spiked.data.left, spiked.data.right
        checks.fits_in_memory(
            f"A stored {rows:,} × {columns:,} matrix",
            8 * rows * columns,
            "Lower n, or sample `model.equivalent` with matrix_free=True.",
        )
        symmetric = isinstance(self.model, SpikedWigner)
        data = stored_matrix(left, right, lambda w: self.channel.sample(w, rng), symmetric)
        return Sample(data, spiked.signal)
