"""Bayes AMP on a joint model. Each part sends a field h and a precision γ, and they add."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cavity.algorithms.glm.beliefs import damped
from cavity.algorithms.run import Run, Snapshot, own_generator, pass_messages, schedule, with_notes
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix, check_scale, signal_rows
from cavity.algorithms.spiked.spectral_start import align_signal, best_linear, outliers
from cavity.models.blocks import BlockModel
from cavity.models.joint import Joint, Part, as_joint
from cavity.models.layout import Layout
from cavity.models.rectangular import SpikedRectangular
from cavity.models.tensor import ScalarChannel, SpikedTensor
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.theory.evolution.options import RUN, AmpOptions
from cavity.theory.joint.evolution import spectral_start, why_stuck
from cavity.theory.joint.precisions import order_of, side_precision


class _Message(NamedTuple):
    field: Array
    gamma: float
    multiplied: Array
    """What the data were multiplied by, which the next Onsager term takes back."""


@dataclass(frozen=True)
class _Power:
    """A symmetric matrix or tensor, or a graph."""

    data: ScaledMatrix | Array
    snr: float
    order: int

    @property
    def size(self) -> int:
        return self.data.size(0) if isinstance(self.data, ScaledMatrix) else len(self.data)

    def linear(self, u: Array, _: float) -> tuple[Array, Array]:
        if isinstance(self.data, ScaledMatrix):
            return math.sqrt(self.snr) * self.data.product(0, u), u
        n, product = self.size, self.data
        for _ in range(self.order - 1):
            product = product.reshape(-1, n) @ u
        spread = math.factorial(self.order - 1) * float(n) ** (self.order - 1)
        return math.sqrt(self.snr / spread) * product, u

    def message(self, u: Array, variance: float, before: Array | None) -> _Message:
        field, k = self.linear(u, 0)[0], self.order
        if before is not None:
            field -= self.snr * (k - 1) * np.mean(u * before) ** (k - 2) * variance * before
        return _Message(field, self.snr * float(np.mean(u * u)) ** (k - 1), u)


@dataclass(frozen=True)
class _Rectangle:
    data: ScaledMatrix
    model: SpikedRectangular

    @property
    def size(self) -> int:
        return self.data.size(0)

    def linear(self, u: Array, power: float) -> tuple[Array, Array]:
        root, right = math.sqrt(self.model.snr), self.model.prior_v.power
        v = root * right / (1 + root**2 * power * right) * self.data.product(1, u)
        return root * self.data.product(0, v), v

    def message(self, u: Array, variance: float, before: Array | None) -> _Message:
        snr, n = self.model.snr, self.size
        field = math.sqrt(snr) * self.data.product(1, u)
        if before is not None:
            field -= snr * variance * before
        v, variances, _ = self.model.prior_v.posterior(field, snr * np.mean(u * u))
        field = math.sqrt(snr) * self.data.product(0, v) - snr * variances.sum() / n * u
        return _Message(field, snr * float(np.sum(v * v)) / n, v)


class JointState(NamedTuple):
    field: Array
    """With `gamma`, from all parts but the scalar channels."""
    gamma: float
    estimate: Array
    variances: Array
    multiplied: list[Array | None]


@dataclass(frozen=True)
class JointAmp:
    joint: Joint
    senders: list[_Power | _Rectangle]
    side: Array
    """The field of the scalar channels."""
    side_precision: float

    @staticmethod
    def of(joint: Joint, data: Any) -> "JointAmp":
        return JointAmp(joint, *_checked(joint, data), side_precision(joint))

    def shown(self, field: Array, gamma: float) -> "JointAmp":
        """With one more scalar channel."""
        return replace(self, side=self.side + field, side_precision=self.side_precision + gamma)

    def denoised(self, field: Array, gamma: float, multiplied: list[Array | None]) -> JointState:
        found = self.joint.prior.posterior(field + self.side, gamma + self.side_precision)
        return JointState(field, gamma, found.mean, found.variance, multiplied)

    def move(self, old: JointState, step: int, damping: float) -> JointState:
        variance, keep = float(old.variances.mean()), damping * (step > 1)
        pairs = zip(self.senders, old.multiplied, strict=True)
        heard = [sender.message(old.estimate, variance, before) for sender, before in pairs]
        return self.denoised(
            damped(sum((m.field for m in heard), 0 * self.side), old.field, keep),
            keep * old.gamma + (1 - keep) * sum(m.gamma for m in heard),
            [
                m.multiplied if before is None else damped(m.multiplied, before, keep)
                for m, before in zip(heard, old.multiplied, strict=True)
            ],
        )

    def start(self, options: AmpOptions) -> tuple[JointState, Array | None]:
        """The first state, and the signal with its sign where the data leave that open."""
        prior, truth = self.joint.prior, signal_rows(options.signal, len(self.side))
        overlap, gamma = spectral_start(self.joint, options)
        if not overlap:
            return self.denoised(0 * self.side, 0, [None] * len(self.senders)), truth
        matrices = [each for each in self.senders if isinstance(each.data, ScaledMatrix)]

        def product(block: Array) -> Array:
            return sum((each.linear(block, prior.power)[0] for each in matrices), 0 * block)

        vector = outliers(product, len(self.side), 1, own_generator(options.seed))
        (linear,) = best_linear([prior], [vector], [np.array(overlap)])
        # Only an odd power of θ tells it from -θ.
        odd = (each for each in self.senders if isinstance(each, _Power) and each.order % 2)
        if (witness := sum((each.linear(linear, 0)[0] for each in odd), self.side)).any():
            linear *= math.copysign(1, np.sum(linear * witness))
        else:
            (truth,) = align_signal([truth], [linear])
        inputs = [
            each.linear(linear, prior.power)[1] if isinstance(each.data, ScaledMatrix) else None
            for each in self.senders
        ]
        return self.denoised(linear * (1 / prior.power + gamma), gamma, inputs), truth


def run_joint(model: Joint | Part, data: Any, options: AmpOptions) -> Run:
    options.allow(f"AMP on {type(model).__name__}", *RUN, "damping")
    joint = as_joint(model)
    amp = JointAmp.of(joint, data if joint is model else (data,))
    first, truth = amp.start(options.for_size(len(amp.side)))

    def read(now: JointState) -> list[Snapshot]:
        return [Snapshot(now.estimate, truth, now.field + amp.side, None, None, now.variances)]

    rules = schedule(options, adaptive=True)
    run = pass_messages(amp.move, first, read, [joint.prior.power], rules, options)
    return with_notes(run, why_stuck(joint, first.gamma))


def _checked(joint: Joint, data: Any) -> tuple[list[_Power | _Rectangle], Array]:
    """The parts that send messages, and the field of the scalar channels."""
    if not isinstance(data, tuple | list) or len(data) != len(joint.parts):
        raise ValueError(
            f"data must be a tuple of {len(joint.parts)}, with the data of each part of the model "
            "in its order, such as model.sample(n).data."
        )
    senders, fields, sizes = [], [], []
    for part, given in zip(joint.parts, data, strict=True):
        if isinstance(part, ScalarChannel):
            fields.append(math.sqrt(part.snr) * _tensor(part, given, joint)[:, None])
            sizes.append(len(fields[-1]))
        else:
            senders.append(_sender(part, given, joint))
            sizes.append(senders[-1].size)
    if len(set(sizes)) > 1:
        raise ValueError(f"The data of the parts have {sizes} rows, but all see the same θ.")
    return senders, sum(fields, np.zeros((sizes[0], 1)))


def _sender(part: Part, data: Any, joint: Joint) -> _Power | _Rectangle:
    if isinstance(part, SpikedRectangular):
        return _Rectangle(ScaledMatrix.of(data, Layout.of(part)), part)
    if isinstance(part, SpikedTensor) and part.order > 2:
        return _Power(_tensor(part, data, joint), part.snr, part.order)
    layout = Layout.of(SpikedWigner(joint.prior, part.snr))
    matrix = ScaledMatrix.of(data, layout, any_scale=isinstance(part, BlockModel))
    if isinstance(part, BlockModel):
        from cavity.algorithms.networks.subgraphs import standardised
        from cavity.operators.convert import as_operator

        sign = math.copysign(1, part.affinity[0, 0] - 1)
        centred = sign * standardised(data, matrix.size(0), part.degree / matrix.size(0))
        matrix = replace(matrix, operator=as_operator(centred, True))
    return _Power(matrix, part.snr, 2)


def _tensor(part: Part, data: Any, joint: Joint) -> Array:
    values, k = checks.finite_array("data", data), order_of(part)
    if values.shape != values.shape[:1] * k or not values.size:
        raise ValueError(f"data has shape {values.shape}, but {part} needs {k} axes of one length.")
    # Contractions would average an asymmetric tensor's spike away, unseen.
    for axis in range(1, k):
        if not np.allclose(values[0], values.swapaxes(0, axis)[0], rtol=1e-5, atol=1e-5):
            raise ValueError(f"data changes when axes 0 and {axis} swap, but must be symmetric.")
    rate = part.snr * math.factorial(k - 1) / len(values) ** (k - 1)
    check_scale(values, rate * joint.prior.power**k)
    return values
