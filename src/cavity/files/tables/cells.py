"""What the text of one cell means."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cavity.files.messages import quoted
from cavity.numerics.spans import spans
from cavity.numerics.types import Array

MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>", ".", "?")
)
TRUTHS = {"TRUE": "1", "True": "1", "true": "1", "FALSE": "0", "False": "0", "false": "0"}

_CELLS_AT_ONCE = 1 << 16
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_DRESSED = re.compile(
    r"(?!\d+\.\d+\.\d{4}$)[-+−(<>~$€£¥\s]*\d[\d,.'’\s]*([-%)$€£]|\s[A-Za-zµ°/%]{1,4})*"
)
_ID_WORDS = (
    "sample|cell|barcode|subject|patient|participant|individual|person|donor|user|customer|"
    "gene|probe|snp|feature|item|movie|entrez|row"
)
_ID_HEADING = re.compile(
    rf"(?i:#?([fie]?id|name|index|unnamed: 0|\.\.\.1|({_ID_WORDS})[ ._-]?(id|name|no|number)?)s?)"
)
_ID = re.compile(rf"(?i:#?([fie]?id|({_ID_WORDS})id|entrez.*))|.*([ ._-](?i:ids?)|[a-z]I[Dd]s?)")
_DESCRIPTION = re.compile(
    r"#?((gene|tx|chrom|transcript|effective|exon|sequence)[ ._]?)?"
    r"(chr|chrom|chromosome|seqnames?|start|end|stop|pos|position|strand|length|width)"
    r"([ ._]?(name|position|\(bp\)))?|gc[ ._]?content|m/z|retention[ ._]time"
    r"|basemean|aveexpr|log2?(fc|foldchange)|padj|fdr|(adj[ ._])?[pq][ ._-]?val(ue)?",
    re.IGNORECASE,
)


class Numerals:
    """How one file writes numbers and missing values."""

    def __init__(self, decimal: str | None = None, missing: Iterable[str] = ()) -> None:
        """Without a `decimal` mark the point is assumed, which the numbers may yet put in doubt."""
        self.decimal, self.is_assumed = decimal or ".", decimal is None
        self.substitutes = TRUTHS | dict.fromkeys((*MISSING, *missing), "nan")

    def value(self, cell: str) -> float | None:
        """The number in a cell, NaN if it is missing, or None if the cell holds text."""
        text = cell.strip()
        text = self.substitutes.get(text, text).replace("−", "-")
        # Python reads 1_2 as twelve, but in a table it is a name.
        if "_" in text or (self.decimal == "," and "." in text):
            return None
        try:
            return float(text.replace(",", ".") if self.decimal == "," else text)
        except ValueError:
            return None

    def is_number(self, cell: str) -> bool:
        value = self.value(cell)
        return value is not None and value == value

    def is_missing(self, cell: str) -> bool:
        value = self.value(cell)
        return value != value

    def with_point(self, cell: str) -> str:
        """The cell, with a decimal point if it is a number with a decimal comma."""
        return cell.replace(",", ".") if self.decimal == "," and self.is_number(cell) else cell

    def is_text(self, cell: str) -> bool:
        return self.value(cell) is None


def decimal_mark(rows: Iterable[tuple[int, Sequence[str]]]) -> str | None:
    """A comma, if some numbered rows have decimal commas. It is an error if they leave it open."""
    cells = [(line, cell) for line, row in rows for cell in row[1:]]
    commas = [(line, cell) for line, cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    points = sum("." in cell and Numerals().is_number(cell) for _, cell in cells)
    if len(commas) <= points:
        return None
    if all(_THOUSANDS_COMMA.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise ValueError(
            f"line {line:,}: the comma in {quoted(cell)} may mark decimals or thousands. Give "
            "--decimal , if it marks decimals, or save the numbers without thousands separators."
        )
    return ","


def refuse_thousands_points(numbers: Array, way_out: str = "give --decimal .") -> None:
    """Refuse the columns of a table if 850 and 1.036 in them may be 850 and 1036.

    Then every fraction is at least 1 and has three decimals, and nothing else reaches 1,000.
    Measurements with three decimals are next to never whole where they are in the hundreds.
    """
    has_points, example, precise, fractions = np.zeros(numbers.shape[1], bool), 0.0, 0, 0
    largest, whole = np.zeros((2, numbers.shape[1]))
    for rows in spans(len(numbers), 1 + _CELLS_AT_ONCE // max(numbers.shape[1], 1)):
        sizes = np.abs(numbers[rows])
        is_fraction = sizes > np.floor(sizes)
        meant = 1000 * sizes[is_fraction]
        if (meant < 1000).any() or (np.abs(meant - meant.round()) > 1e-6).any():
            return
        has_points |= is_fraction.any(axis=0)
        largest = np.fmax(largest, np.fmax.reduce(sizes))
        whole += ((sizes > 100) * np.where(is_fraction, -0.1, 1)).sum(axis=0)
        thirds = meant[meant.round() % 10 > 0]
        precise, fractions = precise + len(thirds), fractions + len(meant)
        example = example or thirds[:1].sum() / 1000
    if 2 * precise > fractions and largest[has_points].max() < 1000 and whole[has_points].sum() > 0:
        raise ValueError(
            f"The point in {example:.3f} may mark decimals or thousands: all other numbers are "
            f"written like it, or are whole. If it marks decimals, {way_out} to say so. Or save "
            "the numbers without thousands separators."
        )


def is_dressed_number(cell: str) -> bool:
    """Whether a cell is a number with separators, brackets, a currency or a unit."""
    return _DRESSED.fullmatch(cell) is not None


def is_id_heading(cell: str) -> bool:
    """Whether a heading says that its column identifies things rather than measures them."""
    return _ID_HEADING.fullmatch(cell) is not None or names_an_id(cell)


def names_an_id(cell: str) -> bool:
    """`is_id_heading` for a column anywhere in a table, where "cells" or "index" may be a count."""
    return _ID.fullmatch(cell) is not None


def describes_features(heading: str) -> bool:
    """Whether a column beside samples holds the places, sizes or scores of the features."""
    return _DESCRIPTION.fullmatch(heading) is not None


def not_a_number(cell: str) -> str:
    """The rest of a message about a cell that should be a number."""
    if is_dressed_number(cell.strip()):
        way_out = (
            "Save plain numbers with one decimal mark, and no thousands separators, brackets or "
            "units."
        )
    else:
        way_out = (
            "Leave the cell empty if it is missing, or give its text to --missing; "
            "a column that is not a feature goes to --apart."
        )
    return f"{quoted(cell.strip())} is not a number. {way_out}"
