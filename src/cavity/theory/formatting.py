"""Overlaps and errors as a short `repr` shows them."""

from typing import Any

import numpy as np


def brief(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(brief, value))})"
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, suppress_small=True).replace("\n", "")
    return "None" if value is None else f"{value:.6g}"
