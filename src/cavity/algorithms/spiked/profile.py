"""AMP with a variance profile, on the matrix Y/Δ in which each entry counts by its precision."""

import functools
import math
from typing import Any

import numpy as np

from cavity.algorithms.onsager import Denoised, Side, advance
from cavity.algorithms.run import Run, Snapshot, own_generator, pass_messages, schedule, with_notes
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix, checked_entries, signal_rows
from cavity.algorithms.spiked.spectral_start import align_signal, best_linear, outliers
from cavity.algorithms.spiked.structured import run_structured
from cavity.models.layout import Layout
from cavity.models.profile import VarianceProfile
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.operators.matrix_free import BlockWeighted
from cavity.operators.protocol import Operator
from cavity.theory.evolution.memory import StructuredPlan
from cavity.theory.evolution.options import RUN, AmpOptions
from cavity.theory.evolution.starts import is_spectral
from cavity.theory.spiked.profile.couplings import Couplings
from cavity.theory.spiked.profile.evolution import is_plain_bayes

_Side = Side[tuple[Array, Array]]
"""Its detail has, for each row, the precision of the field and the posterior variance."""


def run_profile(profile: VarianceProfile, data: Any, options: AmpOptions) -> Run:
    matrix = _weighted_matrix(profile, data)
    if is_plain_bayes(options):
        who = "Bayes AMP with a variance profile"
        options.allow(who, *RUN, "denoiser", "damping")
        return _run_bayes(profile, matrix, options.for_size(matrix.size(0)))
    who = "AMP with a variance profile and a denoiser or start of your own"
    options.allow(who, *RUN, "denoiser", "side")
    setting = StructuredPlan.of(Couplings(profile), options.for_size(matrix.size(0)))
    eigenvector = functools.partial(_eigenvector, profile, matrix)
    return run_structured(setting, matrix, profile.labels(matrix.size(0)), eigenvector, options)


def _run_bayes(profile: VarianceProfile, matrix: ScaledMatrix, options: AmpOptions) -> Run:
    """x = (Y/Δ) u/√n - (√snr/n)(Δ⁻¹v) u_old and γ = (snr/n) Δ⁻¹u², with Δ⁻¹ entrywise."""
    prior, root, couplings = profile.model.prior, math.sqrt(profile.model.snr), Couplings(profile)
    spectral, rules = is_spectral(options, prior), schedule(options, adaptive=True)
    n, rng = matrix.size(0), own_generator(options.seed)
    labels, truth = profile.labels(n), signal_rows(options.signal, n)
    weights = root / n / profile.variances

    def gathered(values: Array) -> Array:
        return np.asarray((weights @ np.bincount(labels, values[:, 0]))[labels, None])

    def denoised(field: Array, gamma: Array) -> Denoised[tuple[Array, Array]]:
        mean, variance, _ = prior.posterior(root * field, gamma)
        return Denoised(mean, (), (gamma, variance))

    def move(side: _Side, _: int, damping: float) -> _Side:
        (old, variance), gamma = side.denoised.detail, root * gathered(side.estimate**2)
        # Each row has an Onsager coefficient of its own, which a `Side` cannot hold.
        onsager = gathered(variance) * side.inputs[-1] if side.inputs else 0.0
        if side.inputs:
            gamma = (1 - damping) * gamma + damping * old
        return advance(
            lambda estimate: matrix.product(0, estimate) - onsager,
            side,
            side,
            lambda field, *_: denoised(field, gamma),
            damping,
        )

    def read(side: _Side) -> list[Snapshot]:
        field = side.field if side.inputs else None
        return [Snapshot(side.estimate, truth, field, posterior_variance=side.denoised.detail[1])]

    zero = np.zeros((n, 1))
    first = Side(zero, denoised(zero, zero), ())
    if spectral and (outlier := couplings.outlier()):
        vector = _eigenvector(profile, matrix, rng)
        linear = best_linear(prior, vector, outlier.overlaps[labels, None])
        field = outlier.field_scale[labels, None] * linear
        gamma = root**2 * (couplings.coupling @ outlier.overlaps)[labels, None]
        first, (truth,) = (
            Side(field, denoised(field, gamma), (linear,)),
            align_signal([truth], [linear]),
        )
    run = pass_messages(move, first, read, [prior.power], rules, options)
    return with_notes(run, couplings.why_stuck(spectral))


def _weighted_matrix(profile: VarianceProfile, data: Any) -> ScaledMatrix:
    """It is 0 in a missing block, whatever the data hold there."""
    precisions, layout = 1 / profile.variances, Layout.of(profile.model)
    if isinstance(data, Operator):
        labels = profile.labels(data.shape[0])
        return ScaledMatrix.of(BlockWeighted(data, precisions, labels), layout)
    entries = checked_entries(data, symmetric=True, missing=True)
    checks.fits_in_memory("The weighted copy of the data", 8 * entries.size, "Lower n.")
    labels, weighted = profile.labels(len(entries)), np.zeros(entries.shape)
    for index, label in enumerate(labels):
        weights = precisions[label, labels]
        np.multiply(entries[index], weights, out=weighted[index], where=weights > 0)
    return ScaledMatrix.of(weighted, layout)


def _eigenvector(profile: VarianceProfile, matrix: ScaledMatrix, rng: np.random.Generator) -> Array:
    """The best linear AMP stands still where √snr · product = u (1/m₂ + snr m₂ Σ_b c_b/Δ_ab)."""
    power, n = profile.model.prior.power, matrix.size(0)
    gains = profile.model.snr * Couplings(profile).coupling.sum(axis=1)
    root = np.sqrt(1 / power + power * gains)[profile.labels(n), None]
    return np.asarray(outliers(lambda x: matrix.product(0, x / root) / root, n, 1, rng) / root)
