"""AMP for an entrywise channel: that of the Gaussian model, on the matrix of scores."""

from typing import Any

from cavity.algorithms.amp import algorithm
from cavity.algorithms.run import Run
from cavity.algorithms.spiked.scaled_matrix import checked_entries
from cavity.channels.entrywise import Missing
from cavity.models.entrywise import EntrywiseNoise
from cavity.models.wigner import SpikedWigner


@algorithm.register(EntrywiseNoise)
def run_entrywise(model: EntrywiseNoise, data: Any, steps: int | None, **options: Any) -> Run:
    symmetric = isinstance(model.model, SpikedWigner)
    entries = checked_entries(data, symmetric, missing=isinstance(model.channel, Missing))
    return algorithm(model.equivalent, model.scores(entries), steps, **options)
