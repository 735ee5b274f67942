"""How the blocks of a variance profile inform each other, with the weights w_ab = c_b/Δ_ab.

The noises of the fields in block a have the covariances Σ_b w_ab K_b, and its Onsager coefficients
are Σ_b w_ab J_b.
"""

import functools
import math
from typing import Any

import numpy as np

from cavity.models.profile import VarianceProfile
from cavity.numerics.types import Array
from cavity.theory.evolution.memory import NoiseStructure, Outlier

# With more, as when each entry has its own variance, no step may take cubic time.
_FEW_BLOCKS = 200


class Couplings(NoiseStructure):
    def __init__(self, profile: VarianceProfile) -> None:
        super().__init__(profile.model, profile.fractions, profile.fractions / profile.variances)

    @functools.cached_property
    def threshold(self) -> float:
        return self._threshold_of(slice(None))

    def covariances(self, products: Array, slopes: Array) -> Array:
        return np.tensordot(self.coupling, products, 1)

    def onsager_coefficients(self, slopes: Array) -> Array:
        return np.asarray(self.coupling @ slopes[:, -1])

    def outlier(self) -> Outlier | None:
        from scipy.sparse.csgraph import connected_components
        from scipy.sparse.linalg import LinearOperator, gmres

        snr, power = self.model.snr, self.model.prior.power
        if snr <= self.threshold:
            return None
        linked = self.coupling > 0
        # One block that meets all the others joins them, and spares a search of many entries.
        found = [np.ones(len(linked), bool)]
        if not linked.all(axis=1).any():
            count, labels = connected_components(linked)
            found = [labels == label for label in range(count)]
            found = [each for each in found if count == 1 or snr >= self._threshold_of(each)]
        if len(found) > 1:
            raise ValueError(
                f"The profile falls into {len(found)} groups of blocks with no entry between them, "
                "so each has a sign of its own. Run each group as a model by itself."
            )
        # The map is concave, so Newton's method comes down to its fixed point from above.
        share, gain = found[0].astype(float), snr * power**2 * self.coupling * found[0]
        for _ in range(100):
            left = 1 / (1 + gain @ share)
            slope = LinearOperator(gain.shape, lambda x, left=left: x - left**2 * (gain @ x))
            move = gmres(slope, 1 - left - share, rtol=1e-6, restart=100, maxiter=3)[0]
            share += move
            if np.abs(move).max() <= 1e-13 + 1e-10 * share.max():
                break
        overlaps = power * share.clip(0)
        return Outlier(overlaps, (1 / power + snr * self.coupling @ overlaps) / math.sqrt(snr))

    def _threshold_of(self, blocks: Any) -> float:
        root = np.sqrt(self.fractions[blocks])
        symmetric = root[:, None] * self.coupling[blocks][:, blocks] / root
        if len(root) <= _FEW_BLOCKS or not symmetric.any():
            top = np.linalg.eigvalsh(symmetric)[-1]
        else:
            from scipy.sparse.linalg import eigsh

            top = eigsh(symmetric, 1, which="LA", v0=root, tol=1e-10)[0][0]
        growth = top * self.model.prior.power**2
        return float(1 / growth) if growth > 0 else math.inf
