"""The response, coded as its family's channel takes it."""

import math
from dataclasses import dataclass

import numpy as np

from cavity.channels.glm.classes import LargestOf
from cavity.channels.glm.closed_forms import Linear, Logistic
from cavity.channels.glm.integrated import Poisson
from cavity.channels.glm.protocol import OutputChannel
from cavity.files.dataset import strings
from cavity.files.messages import listed, quoted
from cavity.numerics.types import Array
from cavity.regression.target import (
    as_numbers,
    missing_targets,
    refuse_missing,
)

FAMILIES = ("gaussian", "binomial", "multinomial", "poisson")
MAX_CLASSES = 200
_OTHER_NAMES = {"logistic": "binomial", "bernoulli": "binomial", "binary": "binomial"}


@dataclass(frozen=True)
class Response:
    family: str
    values: Array
    """n × 1 numbers or signs, or n × K marks of each sample's class."""
    channel: OutputChannel
    offset: Array
    """The linear predictor that fits it without any feature; 0 for numbers, which get centred."""
    classes: Array | None = None


def as_response(column: Array, family: str) -> Response:
    family = _OTHER_NAMES.get(str(family), family)
    if family not in FAMILIES:
        raise ValueError(f"family is {family!r}, but must be one of {', '.join(FAMILIES)}.")
    if family in ("binomial", "multinomial"):
        return _classes(column, family)
    values = as_numbers(column)
    if family == "gaussian":
        return Response(family, values[:, None], Linear(0.5), np.zeros(1))
    if (wrong := np.flatnonzero((values < 0) | (values % 1 != 0))).size or not values.any():
        found = f"is {values[wrong[0]]:g} in row {wrong[0] + 1}" if wrong.size else "is always 0"
        raise ValueError(
            f"The target {found}, but the poisson family needs counts: whole numbers from 0 up, "
            "not all 0. Use the gaussian family for other numbers."
        )
    return Response(family, values[:, None], Poisson(), np.array([math.log(values.mean())]))


def _classes(column: Array, family: str) -> Response:
    refuse_missing(missing_targets(column))
    classes, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(classes) == 1:
        raise ValueError(
            f"The target has one class only, {quoted(classes[0])}. At least two are needed."
        )
    if len(classes) > (2 if family == "binomial" else MAX_CLASSES):
        raise ValueError(
            f"The target has {len(classes):,} classes ({listed(strings(classes))}), but the family "
            f"binomial takes 2, and multinomial up to {MAX_CLASSES}. For numbers use gaussian. If "
            "one stands for a missing value, as 0 does in PLINK, write NA in its place."
        )
    logs = np.log(counts)
    if len(classes) == 2:
        return Response("binomial", 2.0 * codes[:, None] - 1, Logistic(), np.diff(logs), classes)
    return Response(family, np.eye(len(classes))[codes], LargestOf(), logs - logs.mean(), classes)
