"""A GWAS's summary statistics: plink2's `--glm` tables, GWAS-SSF, and tables with like headings."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from cavity.files.dataset import spelling, spellings, strings
from cavity.files.matching import Described, Features
from cavity.files.messages import counted, listed, quoted, within
from cavity.files.options import DEFAULTS, Options
from cavity.files.tables.cells import MISSING, Numerals
from cavity.files.tables.rows import Row, filled_rows, open_sheet
from cavity.files.text import existing
from cavity.numerics.types import Array

# Of several headings for one thing, the first that a table has counts.
_HEADINGS = {
    "name": "rsid id snp variant_id markername",
    "chromosome": "chromosome chrom chr",
    "position": "base_pair_location pos bp",
    "effect allele": "effect_allele a1 ea",
    "other allele": "other_allele omitted a2 ax nea",
    "ref": "ref",
    "alt": "alt alt1",
    "test": "test",
    "z": "z t_stat z_stat t_or_z_stat z_or_f_stat t_or_f_stat stat",
    "beta": "beta",
    "ratio": "odds_ratio or hazard_ratio",
    "error": "standard_error se log(or)_se",
    "p": "p_value p",
    "log p": "neg_log_10_p_value neg_log10_p log10_p",
    "samples": "n obs_ct nmiss",
}
_NUMBERS = ("position", "z", "beta", "ratio", "error", "p", "log p", "samples")
_GROUPED = re.compile(r"\d{1,3}[.,]\d{3}")
_TITLE_LINES, _ROWS_AT_ONCE = 200, 1 << 15


class Associations(NamedTuple):
    markers: Features
    z: Array
    """For the first of each marker's alleles. NaN where the test failed."""
    samples: Array | None
    notes: tuple[str, ...] = ()
    skipped: int = 0
    """The number of further markers in the file, which the reference does not have."""


def read_associations(
    path: str | os.PathLike[str], options: Options = DEFAULTS, reference: Described | None = None
) -> Associations:
    """Only the rows of the additive test count, where a table has several.

    A whole genome takes gigabytes, so markers that cannot match the `reference` may be skipped.
    """
    file = existing(path)
    with within(file):
        rows = filled_rows(open_sheet(file, options))
        header, places = _header(rows)
        parts: list[dict[str, Array]] = []
        may_match, skipped = _matcher(reference, places), 0
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            tests = _additive_tests(chunk, header, places)
            # The first are all kept, so that a message can show them if nothing matches.
            kept = list(filter(may_match, tests)) if parts and may_match else tests
            skipped += len(tests) - len(kept)
            parts.append(_columns(kept, header, places))
        if not parts or not sum(len(part["effect allele"]) for part in parts):
            raise ValueError("There is no row of an additive test (ADD) below the header.")
        table = {key: np.concatenate([part[key] for part in parts]) for key in places}
        z = _z_scores(table)
    failed = int(np.isnan(z).sum())
    notes = [f"Left out for want of a result: {counted(failed, 'marker')}."] if failed else []
    return Associations(_markers(table), z, table.get("samples"), tuple(notes), skipped)


def _matcher(reference: Described | None, places: dict[str, int]) -> Callable[[Row], bool] | None:
    """Whether a row has one of the reference's IDs or positions, or a position in another form."""
    # Without alleles of their own, the reference's names may hold them, as in rs1_A.
    if reference is None or reference.feature_names is None or reference.alleles is None:
        return None
    names = set(spellings(reference.feature_names)) - {"."}
    sites = set(() if reference.positions is None else reference.positions.tolist())
    name, position = places.get("name"), places.get("position")

    def may_match(row: Row) -> bool:
        if name is not None and spelling(row[1][name]) in names:
            return True
        return position is not None and (
            not (at := row[1][position]).isdecimal() or int(at) in sites
        )

    return may_match


def _header(rows: Iterator[Row]) -> tuple[list[str], dict[str, int]]:
    widest: list[str] = []
    for _, cells in islice(rows, _TITLE_LINES):
        found = [cell.lstrip("#").casefold().replace(" ", "_") for cell in cells]
        places = {
            key: found.index(known[0])
            for key, headings in _HEADINGS.items()
            if (known := [each for each in headings.split() if each in found])
        }
        is_placed = "name" in places or {"chromosome", "position"} <= set(places)
        if "effect allele" in places and is_placed:
            return cells, places
        widest = max(widest, cells, key=len)
    raise ValueError(
        "These are not summary statistics, which need a column for the effect allele (A1 or "
        "effect_allele), and one for the ID or two for the chromosome and the position. "
        f"The header seems to be: {listed(widest)}."
    )


def _additive_tests(rows: list[Row], header: list[str], places: dict[str, int]) -> list[Row]:
    rows = [row for row in rows if row[1] != header and not row[1][0].startswith("#")]
    for line, cells in rows:
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise ValueError(
                f"line {line:,} has {counted(len(cells), 'cell')}, but the header has "
                f"{len(header)}. Write NA for a missing value, and check that the file is whole."
            )
    if "test" in places:
        rows = [row for row in rows if row[1][places["test"]].upper() == "ADD"]
    return rows


def _columns(rows: list[Row], header: list[str], places: dict[str, int]) -> dict[str, Array]:
    columns = {
        key: _numbers(rows, at, header[at]) if key in _NUMBERS else strings(r[1][at] for r in rows)
        for key, at in places.items()
    }
    for key in {"position", "samples"} & set(places):
        for line, cells in (rows[at] for at in np.flatnonzero(columns[key] < 1000)):
            if _GROUPED.fullmatch(cell := cells[places[key]]):
                raise ValueError(
                    f"line {line:,}, column {quoted(header[places[key]])}: {quoted(cell)} may "
                    "have a separator of thousands. Write the number without one."
                )
    return columns


def _numbers(rows: list[Row], at: int, heading: str) -> Array:
    try:
        return np.array([cells[at] for _, cells in rows], dtype=float)
    except ValueError:
        # Only counts and positions reach the thousands, and those are checked afterwards.
        value = Numerals(missing=["#NA"]).value
        values = [value(cells[at].replace(",", ".")) for _, cells in rows]
    if None in values:
        line, cells = rows[values.index(None)]
        raise ValueError(
            f"line {line:,}, column {quoted(heading)}: {quoted(cells[at])} is not a number. Write "
            "NA for a missing one."
        )
    return np.array(values, dtype=float)


def _z_scores(table: dict[str, Array]) -> Array:
    """Each from the first of these that its row has: z; the effect and its error; the p-value."""
    from scipy.special import ndtri_exp

    unknown = np.full(len(table["effect allele"]), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        effect = table.get("beta", unknown)
        effect = np.where(effect == effect, effect, np.log(table.get("ratio", unknown)))
        effect[np.isinf(effect)] = np.nan
        log_p = (
            -np.log(10) * table["log p"] if "log p" in table else np.log(table.get("p", unknown))
        )
        error, z = table.get("error", unknown), table.get("z", unknown)
        z = np.where(np.isfinite(z), z, effect / np.where(error > 0, error, np.nan))
        z = np.where(np.isfinite(z), z, -np.sign(effect) * ndtri_exp(log_p - np.log(2)))
    if not np.isfinite(z).any():
        raise ValueError(
            "No row gives a z-score. That takes a column Z, or else BETA or OR with SE or P."
        )
    return np.where(np.isfinite(z), z, np.nan)


def _markers(table: dict[str, Array]) -> Features:
    effect = np.strings.upper(table["effect allele"])
    other = table.get("other allele", np.full_like(effect, "."))
    if "other allele" not in table and {"ref", "alt"} <= set(table):
        # plink2 tests the minor allele, which may be either of the two.
        other = np.where(effect == np.strings.upper(table["ref"]), table["alt"], table["ref"])
    names = table.get("name", np.full_like(effect, "."))
    names = np.where(np.isin(names, strings({*MISSING, "#NA"})), ".", names)
    alleles = np.column_stack([effect, np.strings.upper(other)])
    if not {"chromosome", "position"} <= set(table):
        return Features(names, alleles)
    positions = np.nan_to_num(table["position"], posinf=0, neginf=0).astype(np.int64)
    return Features(names, alleles, table["chromosome"], positions)
