"""The Onsager correction and the state evolution of any polynomial iteration."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cavity.diagrams.coefficients import Coefficient, is_symbolic, refusing_overflow
from cavity.diagrams.gaussians import GaussianVariable, mean_gradient
from cavity.diagrams.matrices import symmetric_matrix
from cavity.diagrams.notation import MAX_SHOWN, Drawable, written
from cavity.diagrams.state import State
from cavity.diagrams.tracing.matrix import EntrywisePower
from cavity.diagrams.tracing.running import Iteration, trace
from cavity.diagrams.tracing.vectors import LimitVector
from cavity.graphs.drawing import Label, Shape


@dataclass(frozen=True, repr=False, eq=False)
class Derivation(Drawable):
    """An iteration as a list of products, A u_t = z_{t+1} + Σ_{s<t} onsager[t][s] u_s.

    `inputs[t]` is u_t, a polynomial in z_1, …, z_t. `fields[t]` is z_{t+1}. The fields are jointly
    Gaussian and centred, with the `covariance` E u_s u_t: that is state evolution. `state` is the
    limit of the function's result.
    """

    function: Iteration
    inputs: tuple[State, ...]
    fields: tuple[State, ...]
    onsager: tuple[tuple[Coefficient, ...], ...]
    state: Any
    is_corrected: bool

    @cached_property
    def variances(self) -> tuple[Coefficient, ...]:
        return tuple(field.moment(2) for field in self.fields)

    @cached_property
    def covariance(self) -> tuple[tuple[Coefficient, ...], ...]:
        return tuple(tuple(z.covariance(other) for other in self.fields) for z in self.fields)

    @refusing_overflow("The iteration")
    def __call__(self, a: Any, one: Any = None) -> Any:
        """Run the iteration whose limit is `state`, on a matrix or inside `expand`."""
        is_traced = isinstance(a, EntrywisePower)
        if not is_traced:
            a = symmetric_matrix(a)
            # Powers of 64-bit integers would overflow without a word.
            a = a.astype(float) if a.dtype == np.int64 else a
            one = np.ones(len(a), a.dtype) if one is None else np.asarray(one)
            if one.shape != (len(a),):
                raise ValueError(f"one has shape {one.shape}, but the matrix has {len(a):,} rows.")
        if not self.is_corrected:
            return self.function(a, one)
        rounded = not is_traced and a.dtype == float
        earlier: list[Any] = []

        def product(x: Any, power: int) -> Any:
            if power > 1:
                return a**power @ x
            field = a @ x
            for b, source in zip(self.onsager[len(earlier)], earlier, strict=True):
                if b != 0:
                    field = field - source * (float(b) if rounded and not is_symbolic(b) else b)
            earlier.append(x.copy())
            return field

        return self.function(EntrywisePower(one.copy(), product, a.diagonal()), one)

    def formulas(self) -> list[str]:
        """A line for each product: its input, its correction and the variance of its field."""
        steps = {next(iter(z._polynomial))[0]: t for t, z in enumerate(self.fields, start=1)}
        lines = []
        for t, (source, row) in enumerate(zip(self.inputs, self.onsager, strict=True)):
            terms = sorted(source._polynomial.items(), key=lambda term: (-len(term[0]), term[0]))
            given = written(((_monomial(m, steps), value) for m, value in terms), MAX_SHOWN)
            onsager = [(f"u{s}", -b) for s, b in reversed(list(enumerate(row))) if b != 0]
            field, variance = (
                written([(f"A u{t}", 1), *onsager]),
                written([("", self.variances[t])]),
            )
            lines.append(f"u{t} = {given};  z{t + 1} = {field};  Var z{t + 1} = {variance}")
        return lines

    def __str__(self) -> str:
        return "\n".join(self.formulas())

    def __repr__(self) -> str:
        manner = "corrected" if self.is_corrected else "as written"
        return f"Derivation({len(self.fields)} products, {manner})"

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        rows: list[list[Label | Shape]] = []
        for t, field in enumerate(self.fields, start=1):
            try:
                trees = field._rows(most)[0]
            except ValueError:
                note = "and later: too many trees"
                rows.append([Label(f"z{t} {note}", rf"z_{{{t}}} \mbox{{ {note}}}")])
                break
            rows.append([Label(f"z{t} =", f"z_{{{t}}} ="), *trees])
        return rows


def _monomial(monomial: tuple[GaussianVariable, ...], steps: dict[GaussianVariable, int]) -> str:
    return " ".join(f"z{steps[g]}" + f"^{k}" * (k > 1) for g, k in Counter(monomial).items())


def derive(function: Iteration, correct: bool = True) -> Derivation:
    """Derive the Onsager correction and the state evolution of a polynomial iteration.

    Parameters
    ----------
    function
        `function(a, one)`, as in `expand`. Write it without an Onsager term.
    correct
        Whether to subtract the Onsager term from each product with the matrix. If not, the result
        describes the iteration as it is written.

    Returns
    -------
    Derivation
        The Onsager coefficients and the covariances of the fields. Call it to run the iteration.

    Examples
    --------
    >>> from cavity import diagrams
    >>> amp = diagrams.derive(lambda a, one: a @ (a @ one) ** 3)
    >>> amp.onsager, amp.variances
    (((), (3,)), (1, 15))
    """
    inputs: list[State] = []
    fields: list[State] = []
    variables: list[GaussianVariable] = []
    onsager: list[tuple[Coefficient, ...]] = []

    def multiply(x: LimitVector) -> State:
        if x.order not in (0, -np.inf):
            raise ValueError(
                f"Product {len(inputs) + 1} has an input of order n^{x.order}, but state evolution "
                "needs entries of order 1. Use averages in place of sums."
            )
        slopes = mean_gradient(x.state._polynomial)
        onsager.append(tuple(slopes.get(variable, 0) for variable in variables))
        variables.append(GaussianVariable(x.state._polynomial))
        inputs.append(x.state)
        fields.append(State._of({(variables[-1],): 1}))
        return fields[-1] if correct else fields[-1]._plus(x.state.onsager_part())

    state = trace(function, LimitVector(State(), multiply))
    return Derivation(function, tuple(inputs), tuple(fields), tuple(onsager), state, correct)
