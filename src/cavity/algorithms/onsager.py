"""The AMP step, shared by `amp` and `denoise`: a product, the Onsager term, a denoiser.

A symmetric matrix has one side, which is its own source. A rectangular one has two, each the source
of the other. All arrays have a row for each entry of the side and a column for each component.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from cavity.numerics.arrays import times
from cavity.numerics.types import Array

Detail = TypeVar("Detail")


@dataclass(frozen=True)
class Denoised(Generic[Detail]):
    """What a denoiser makes of a field.

    `jacobians[-s][a, b]` is the derivative of column b of the estimate by column a of the s-th
    newest field, summed over rows and multiplied by the noise variance of one entry of the matrix.
    A denoiser without memory gives one. `detail` is whatever it wants back at its next step.
    """

    estimate: Array
    jacobians: tuple[Array, ...]
    detail: Detail


@dataclass(frozen=True)
class Side(Generic[Detail]):
    """A field and its estimate. `inputs` are the estimates that made the fields, newest last."""

    field: Array
    denoised: Denoised[Detail]
    inputs: tuple[Array, ...]

    @property
    def estimate(self) -> Array:
        return self.denoised.estimate

    def onsager_term(self) -> Array | float:
        """The Onsager term: the part of the next product that is the inputs themselves."""
        pairs = zip(reversed(self.inputs), reversed(self.denoised.jacobians), strict=False)
        terms = (times(source, jacobian) for source, jacobian in pairs)
        return sum(terms, start=next(terms, 0.0))


def damped_input(source: Side[Detail], target: Side[Detail], damping: float) -> Array:
    """The estimate behind a damped field: mixed like it, so the next Onsager term still cancels."""
    if damping and target.inputs:
        return (1 - damping) * source.estimate + damping * target.inputs[-1]
    return source.estimate


def advance(
    product: Callable[[Array], Array],
    source: Side[Detail],
    target: Side[Detail],
    denoise: Callable[[Array, Side[Detail], Side[Detail]], Denoised[Detail]],
    damping: float = 0.0,
) -> Side[Detail]:
    """The next `target`, from one product with `source`. `denoise` gets the field and both."""
    field = product(source.estimate) - source.onsager_term()
    if damping and target.inputs:
        field = (1 - damping) * field + damping * target.field
    denoised = denoise(field, source, target)
    memory = max(len(denoised.jacobians), 1)
    inputs = (*target.inputs, damped_input(source, target, damping))
    return Side(field, denoised, inputs[-memory:])
