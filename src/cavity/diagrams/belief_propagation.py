"""Belief propagation and AMP, expanded exactly and compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cavity.diagrams.arithmetic import polynomial
from cavity.diagrams.coefficients import Coefficient, as_coefficient, bilinear, collect
from cavity.diagrams.derivation import derive
from cavity.diagrams.expansion import Expansion
from cavity.diagrams.notation import Drawable
from cavity.diagrams.terms import check_size
from cavity.diagrams.tracing.running import Iteration, expand
from cavity.diagrams.tree_algebra import Trees
from cavity.graphs.drawing import Label, Shape
from cavity.graphs.quotients import MAX_PARTITIONS, non_reversing
from cavity.graphs.trees import Tree

Polynomials = Sequence[Sequence[Coefficient]]


@dataclass(frozen=True, repr=False)
class AmpAndBp(Drawable):
    """The last iterates of AMP and of belief propagation, exactly, for a zero diagonal."""

    amp: Expansion
    bp: Expansion
    difference: Expansion
    """AMP minus belief propagation. Its `limit()` is zero."""

    def __repr__(self) -> str:
        return f"AmpAndBp(difference={self.difference!r})"

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        named = {"AMP": self.amp, "BP": self.bp, "AMP - BP": self.difference}
        return [
            [Label(f"{name} =", rf"\mathrm{{{name}}} ="), *value._rows(most)[0]]
            for name, value in named.items()
        ]


def amp_and_bp(polynomials: Polynomials) -> AmpAndBp:
    """Expand AMP and belief propagation exactly, for a matrix with a zero diagonal.

    From x_0 = 1, AMP is x_{t+1} = A f_t(x_t) - b_t f_{t-1}(x_{t-1}) with b_t = E f_t'(X_t). Belief
    propagation sends the messages z_{i→j} = Σ_{k≠j} A_ik f_t(z_{k→i}), and ends with the full sum.

    Parameters
    ----------
    polynomials
        The coefficients of each of f_0, f_1, …, constant first.

    Returns
    -------
    AmpAndBp
        The expansions `amp` and `bp` of the last iterates, and their `difference`.

    Examples
    --------
    >>> from cavity import diagrams
    >>> diagrams.amp_and_bp([[1], [0, 0, 1]]).difference.limit() == 0
    True
    """
    steps = _checked(polynomials)
    message: Trees = {Tree(): 1}
    for step in steps:
        value: Trees = {}
        for coefficient in reversed(step):
            if len(value) * len(message) > MAX_PARTITIONS:
                raise ValueError(
                    f"Belief propagation would have over {MAX_PARTITIONS:,} trees, which is the "
                    "limit. Take fewer steps or a lower degree."
                )
            joined = bilinear(value, message, lambda one, other: [(one.joined(other), 1)])
            value = collect([*joined.items(), (Tree(), coefficient)])
        message = {tree.planted(): coefficient for tree, coefficient in value.items()}
        edges = max((tree.size for tree in message), default=0)
        check_size(edges + 1, edges)
    # The largest tree is the likeliest to be refused, so it goes first.
    terms = [
        ((graph, 0), coefficient * count)
        for tree, coefficient in sorted(message.items(), reverse=True)
        for graph, count in non_reversing(tree).items()
    ]
    bp = Expansion(terms, zero_diagonal=True)
    amp = expand(derive(_plain_iteration(steps)), exact=True, zero_diagonal=True)
    return AmpAndBp(amp, bp, amp - bp)


def _plain_iteration(steps: Polynomials) -> Iteration:
    def iteration(a: Any, x: Any) -> Any:
        for step in steps:
            x = a @ polynomial(step, x)
        return x

    return iteration


def _checked(polynomials: Polynomials) -> Polynomials:
    try:
        steps = [[as_coefficient(value) for value in step] for step in polynomials]
    except TypeError:
        steps = [[None]]
    if any(value is None for step in steps for value in step):
        raise ValueError(
            f"polynomials is {polynomials!r}, but must list the ascending coefficients of each "
            "step, such as [[1], [0, 0, 0, 1]] for a constant and then a cube."
        )
    return steps
