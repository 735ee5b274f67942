"""AMP with a variance profile, on the matrix Y/Δ in which each entry counts by its precision."""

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
from cavity.theory.spiked.profile.couplings import Couplings
from cavity.theory.spiked.profile.evolution import axes_in_turn, is_plain_bayes, starts_spectral

_Side = Side[tuple[Array, Array]]
"""Its detail has, for each row, the precision of the field and the posterior variance."""


def run_profile(profile: VarianceProfile, data: Any, options: AmpOptions) -> Run:
    matrix = _weighted_matrix(profile, data)
    if is_plain_bayes(profile, options):
        who = "Bayes AMP with a variance profile"
        options.allow(who, *RUN, "denoiser", "damping")
        return _run_bayes(profile, matrix, options.for_size(matrix.size(0)))
    who = "AMP with a variance profile and a denoiser or start of your own"
    options.allow(who, *RUN, "denoiser", "side")
    setting = StructuredPlan.of(Couplings(profile), options.for_size(matrix.size(0)))

    def eigenvector(rng: np.random.Generator) -> Array:
        return _eigenvectors(profile, matrix, rng)[0]

    return run_structured(setting, matrix, profile.labels(matrix.size(0)), eigenvector, options)


def _run_bayes(profile: VarianceProfile, matrix: ScaledMatrix, options: AmpOptions) -> Run:
    """x = (Y/Δ) u/√n - (√snr/n)(Δ⁻¹v) u_old and γ = (snr/n) Δ⁻¹u², with Δ⁻¹ entrywise."""
    couplings, root, n = Couplings(profile), math.sqrt(profile.model.snr), matrix.size(0)
    layout, spectral = couplings.layout, starts_spectral(couplings, options)
    labels = [profile.labels(matrix.size(axis), axis) for axis in layout.axes]
    signals = layout.split("signal", options.signal)
    truths = [signal_rows(signals[axis], matrix.size(axis)) for axis in layout.axes]
    weights = root / n / profile.variances

    def gathered(axis: int, values: Array) -> Array:
        """For each line of `axis`, the weighted sum of the values on the other side."""
        sums = np.bincount(labels[layout.source(axis)], values[:, 0])
        return np.asarray(((weights.T if axis else weights) @ sums)[labels[axis], None])

    def denoised(axis: int, field: Array, gamma: Array) -> Denoised[tuple[Array, Array]]:
        mean, variance, _ = layout.priors[axis].posterior(root * field, gamma)
        return Denoised(mean, (), (gamma, variance))

    def moved(axis: int, source: _Side, target: _Side, damping: float) -> _Side:
        gamma = root * gathered(axis, source.estimate**2)
        # Each row has an Onsager coefficient of its own, which a `Side` cannot hold.
        onsager = 0.0 * gamma
        if source.inputs:
            onsager = gathered(axis, source.denoised.detail[1]) * source.inputs[-1]
        if target.inputs:
            gamma = (1 - damping) * gamma + damping * target.denoised.detail[0]
        return advance(
            lambda estimate: matrix.product(axis, estimate) - onsager,
            source,
            target,
            lambda field, *_: denoised(axis, field, gamma),
            damping,
        )

    def move(old: list[_Side], _: int, damping: float) -> list[_Side]:
        sides = list(old)
        for axis in axes_in_turn(couplings, spectral):
            sides[axis] = moved(axis, sides[layout.source(axis)], sides[axis], damping)
        return sides

    def read(sides: list[_Side]) -> list[Snapshot]:
        return [
            Snapshot(
                s.estimate,
                truth,
                s.field if s.inputs else None,
                posterior_variance=s.denoised.detail[1],
            )
            for s, truth in zip(sides, truths, strict=True)
        ]

    zeros = [np.zeros((len(each), 1)) for each in labels]
    first = [Side(zero, denoised(axis, zero, zero), ()) for axis, zero in enumerate(zeros)]
    if spectral and (outlier := couplings.outlier()):
        blocks = [
            (own + side.start)[:, None] for own, side in zip(labels, couplings.sides, strict=True)
        ]
        vectors = _eigenvectors(profile, matrix, own_generator(options.seed))
        linear = best_linear(layout.priors, vectors, [outlier.overlaps[at] for at in blocks])
        gammas, truths = (
            root**2 * couplings.coupling @ outlier.overlaps,
            align_signal(truths, linear),
        )
        for axis, at in enumerate(blocks):
            field, inputs = outlier.field_scale[at] * linear[axis], (linear[layout.source(axis)],)
            first[axis] = Side(field, denoised(axis, field, gammas[at]), inputs)
    powers = [prior.power for prior in layout.priors]
    run = pass_messages(move, first, read, powers, schedule(options, adaptive=True), options)
    return with_notes(run, couplings.why_stuck(spectral))


def _weighted_matrix(profile: VarianceProfile, data: Any) -> ScaledMatrix:
    """It is 0 in a missing block, whatever the data hold there."""
    precisions, layout = 1 / profile.variances, Layout.of(profile.model)
    if not isinstance(data, Operator):
        data = checked_entries(data, symmetric=len(layout.axes) == 1, missing=True)
    labels = [profile.labels(data.shape[axis], axis) for axis in layout.axes]
    if isinstance(data, Operator):
        return ScaledMatrix.of(BlockWeighted(data, precisions, labels[0], labels[-1]), layout)
    checks.fits_in_memory("The weighted copy of the data", 8 * data.size, "Lower n.")
    weighted = np.zeros(data.shape)
    for index, label in enumerate(labels[0]):
        weights = precisions[label, labels[-1]]
        np.multiply(data[index], weights, out=weighted[index], where=weights > 0)
    return ScaledMatrix.of(weighted, layout, any_scale=True)


def _eigenvectors(
    profile: VarianceProfile, matrix: ScaledMatrix, rng: np.random.Generator
) -> list[Array]:
    """The best linear AMP stands still where √snr · product = u (1/m₂ + snr Σ_b c_b m₂/Δ_ab)."""
    couplings, layout = Couplings(profile), matrix.layout
    by_block = np.sqrt(1 / couplings.powers + layout.snr * couplings.coupling @ couplings.powers)
    labels = [profile.labels(matrix.size(a), a) + couplings.sides[a].start for a in layout.axes]
    roots, cuts = by_block[np.concatenate(labels), None], [len(labels[0])] * (len(labels) - 1)

    def product(block: Array) -> Array:
        parts = np.split(block / roots, cuts)
        images = [matrix.product(axis, parts[layout.source(axis)]) for axis in layout.axes]
        return np.asarray(np.vstack(images) / roots)

    return np.split(outliers(product, len(roots), 1, rng) / roots, cuts)
