"""Which rows of several assays are one sample."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.denoising.samples import Projection, gathered, unseen
from cavity.files.annotations import match_names
from cavity.files.dataset import Dataset, spellings, strings
from cavity.files.messages import quoted
from cavity.files.options import DEFAULTS, Options
from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array
from cavity.operators.convert import as_matrix
from cavity.operators.protocol import EVERY


@dataclass(frozen=True)
class Samples:
    """Those of the first assay, and then the further ones of each other."""

    everyone: Dataset
    """Their names and annotations. Its values mean nothing."""
    places: dict[str, Array]
    """The sample of each row of each assay."""

    @staticmethod
    def of(assays: Mapping[str, Dataset]) -> "Samples":
        """Rows are matched by name, or by position unless every assay has names."""
        first = next(iter(assays.values()))
        if len(assays) == 1:
            return Samples(first, dict.fromkeys(assays, np.arange(first.shape[0])))
        named = {
            k: each.sample_names for k, each in assays.items() if each.sample_names is not None
        }
        names, places = next(iter(named.values()), None), {}
        for name, own in named.items():
            assert names is not None
            at = places[name] = match_names(spellings(own), spellings(names))
            fresh = at < 0
            at[fresh] = len(names) + np.arange(fresh.sum())
            names = np.concatenate([names, own[fresh]])
        count = first.shape[0] if names is None else len(names)
        for name, dataset in assays.items():
            if name in places:
                continue
            is_in_order = all(np.array_equal(at, np.arange(count)) for at in places.values())
            if dataset.shape[0] != count or not is_in_order:
                raise ValueError(
                    f"The assay {quoted(name)} has {dataset.shape[0]:,} rows without names, which "
                    f"cannot be matched to the {count:,} samples of the others. Name the rows of "
                    "every assay, or give all in one order with a row of NaN for a lacking sample."
                )
            places[name] = np.arange(count)
        annotations: dict[str, Array] = {}
        for name, dataset in reversed(list(assays.items())):
            for heading, values in dataset.sample_annotations.items():
                blank = _blank(values, count)
                if annotations.setdefault(heading, blank).dtype != blank.dtype:
                    annotations[heading] = blank
                annotations[heading][places[name]] = values.astype(annotations[heading].dtype)
        everyone = Dataset(
            as_matrix(np.zeros((count, 1))),
            names,
            families=first.families if first.shape[0] == count else None,
            sample_annotations=annotations,
            encoding=first.encoding,
        )
        return Samples(everyone, {name: places[name] for name in assays})

    def check_linked(self) -> None:
        """Every assay must share samples with the first, directly or through others."""
        rest, reached = dict(self.places), np.zeros(self.everyone.shape[0], bool)
        reached[rest.pop(next(iter(rest)))] = True
        while rest:
            name = next((name for name, at in rest.items() if reached[at].any()), None)
            if name is None:
                name = next(iter(rest))
                assert self.everyone.sample_names is not None
                own, other = self.everyone.sample_names[[rest[name][0], 0]].tolist()
                raise ValueError(
                    f"The assay {quoted(name)} shares no sample with the others: its first is "
                    f"{quoted(own)}, and theirs {quoted(other)}. Give a sample one name in all."
                )
            reached[rest.pop(name)] = True

    def spread_out(self, name: str, values: Array) -> Array:
        """An assay's rows at their samples' places, with 0 for the other samples."""
        spread = np.zeros((self.everyone.shape[0], values.shape[1]))
        spread[self.places[name]] = values
        return spread

    def placed(self, name: str, rows: Projection) -> Projection:
        """The same for what is known of them. Nothing is known of the other samples."""
        count, everyone = self.everyone.shape[0], np.arange(self.everyone.shape[0])
        nothing = everyone, unseen(count, rows.scores.shape[1]), EVERY
        return gathered(count, nothing, (self.places[name], rows, EVERY))


def as_assays(x: Any) -> dict[str, Any]:
    """The assays of a dict or a MuData, by name."""
    assays = dict(x.mod if is_instance(x, "mudata", "MuData") else x)
    if not assays or not all(isinstance(name, str) and name for name in assays):
        raise ValueError(
            f"The dict has the keys {[*assays][:5]}, but must map the name of each assay, as text, "
            "to its matrix."
        )
    return assays


def measured_assays(
    paths: Any, counts: bool | Mapping[str, bool] | None = None, options: Options = DEFAULTS
) -> dict[str, Dataset]:
    from cavity.files import assays

    return without_guides(assays.as_assays(paths, counts, options))


def without_guides(assays: dict[str, Dataset]) -> dict[str, Dataset]:
    """Which guide a cell of 10x output received is a design, and no assay."""
    from cavity.files.tenx import ASSAY

    if "crispr" not in assays or len(assays) == 1:
        return assays
    if ASSAY not in assays["crispr"].feature_annotations:
        return assays
    rest = {name: each for name, each in assays.items() if name != "crispr"}
    first = next(iter(rest))
    return rest | {first: rest[first].noting("The CRISPR guides were left out.")}


@contextmanager
def for_assay(name: str) -> Iterator[None]:
    """Errors say which assay they are about."""
    try:
        yield
    except ValueError as error:
        if not name:
            raise
        raise ValueError(f"In the assay {quoted(name)}: {error}") from None


def _blank(like: Array, count: int) -> Array:
    if like.dtype.kind in "biuf":
        return np.full(count, np.nan)
    return np.full(count, "", object) if like.dtype == object else strings([""] * count)
