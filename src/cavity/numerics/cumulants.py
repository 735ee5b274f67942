"""Free cumulants and moments."""

from collections.abc import Sequence
from typing import Any


def free_cumulants(moments: Sequence[Any]) -> list[Any]:
    """κ₁, κ₂, … from the moments m₁, m₂, …, in their own arithmetic: Fractions stay exact.

    With M(z) = 1 + m₁z + m₂z² + …, they solve M(z) = 1 + Σ κ_s (z M(z))^s.
    """
    series = [1, *moments]
    rest = list(moments)
    power: list[Any] = [1] + [0] * len(moments)
    for s in range(len(moments)):
        power = [sum(power[j] * series[k - j] for j in range(k + 1)) for k in range(len(rest) - s)]
        for k in range(1, len(power)):
            rest[s + k] = rest[s + k] - rest[s] * power[k]
    return rest


def free_moments(cumulants: Sequence[Any]) -> list[Any]:
    """The inverse: m_k is κ_k, less what the earlier moments alone would make of κ_k."""
    moments: list[Any] = []
    for cumulant in cumulants:
        moments.append(cumulant - free_cumulants([*moments, 0])[-1])
    return moments
