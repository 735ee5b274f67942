"""Tables that well-known programs write, whose first columns and lines describe the rest."""

import re
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from cavity.files.annotations import by_heading
from cavity.files.assembly import Axis
from cavity.files.dataset import Dataset, Kind, strings
from cavity.files.genotypes.pedigree import without_plink_codes
from cavity.files.genotypes.variants import Variants, genotype_dataset, whole_positions
from cavity.files.matching import split_alleles
from cavity.files.options import Options
from cavity.files.selection import select
from cavity.files.tables.layout import TableLayout, layout_of
from cavity.files.tables.rows import GEO_LINE, Row, Sheet, filled_rows
from cavity.numerics.types import Array


@dataclass(frozen=True)
class Export:
    opening: str
    """A pattern for the first headings, in lower case and each with a space after it."""
    names: int
    """Which of those columns names the rows."""
    kind: Kind = "values"
    has_features_in_rows: bool = True
    is_certain: bool = True
    """Whether no other kind of table has such headings."""
    values: str = ""
    """How the headings of the matrix start, where other columns lie among them."""


_RAW = Export("#?fid iid pat mat sex phenotype ", 1, "genotypes", False)
_TRAW = Export(r"chr snp \(c\)m pos counted alt ", 1, "genotypes")
_EXPORTS = (
    _RAW,
    _TRAW,
    # GCT without its first lines, BED of phenotypes, and MaxQuant.
    Export("name description ", 0, is_certain=False),
    Export(r"#?(chr|chrom) start end (pid|\w*(gene|phenotype)(_?id)?) (gid )?", 3),
    Export(
        r"#?(chr|chrom|chromosome) (chrom)?start (chrom)?end \w*(id|name|gene) (gid )?",
        3,
        is_certain=False,
    ),
    Export("protein.ids majority.protein.ids ", 0, values="lfq intensity "),
    Export("protein.ids majority.protein.ids ", 0, values="intensity "),
)
_FEATURE_COUNTS = ("geneid", "chr", "start", "end", "strand", "length")
_GCT, _TITLE_LINES = ("#1.2", "#1.3"), 4


def find_export(layout: TableLayout) -> tuple[Export, set[int]] | None:
    """The program that wrote a table, and the columns that are not part of the matrix."""
    if layout.described:
        return Export("", 0), set(range(layout.described))
    headings = [cell.lower() for cell in layout.header or ()]
    if set(headings) > set(_FEATURE_COUNTS):
        return Export("", headings.index("geneid")), set(map(headings.index, _FEATURE_COUNTS))
    start = "".join(f"{cell}\t" for cell in headings[:8])
    for export in _EXPORTS:
        if found := re.match(export.opening.replace(" ", "\t"), start):
            others = {at for at, cell in enumerate(headings) if not cell.startswith(export.values)}
            if len(others) < layout.width:
                return export, others | set(range(found[0].count("\t")))
    return None


def table_layout(sheet: Sheet, options: Options) -> TableLayout:
    """`find_layout`, which also knows the first lines of GCT and of GEO's series matrices."""
    rows, geo = filled_rows(sheet), []
    while (first := next(rows, None)) and GEO_LINE.match(first[1][0]):
        geo.append(first[1])
    start = [first, *islice(rows, _TITLE_LINES)] if first else []
    if geo:
        data = (row for row in chain(start, rows) if not GEO_LINE.match(row[1][0]))
        layout = layout_of(data, sheet, replace(options, header=True))
        own = [cells for cells in geo if cells[0].startswith("!Sample_")]
        facts = by_heading(_geo_fact(cells) for cells in own if len(cells) >= layout.width)
        return replace(layout, facts=facts, described=1)
    at = next((at for at, (_, cells) in enumerate(start) if cells[0] in _GCT), len(start))
    rows, above, start = chain(start[at:], rows), start[:at], []
    if at > _TITLE_LINES or (sizes := _gct_sizes(start := list(islice(rows, 3)))) is None:
        return layout_of(chain(above, start, rows), sheet, options)
    height, width, described, lines = sizes
    facts = by_heading((c[0], c + [""] * (width - len(c))) for _, c in islice(rows, lines))
    layout = layout_of(chain(start[2:], rows), sheet, replace(options, header=True))
    return replace(layout, facts=facts, described=described, height=height)


def _geo_fact(cells: list[str]) -> tuple[str, list[str]]:
    """A line of characteristics has cells such as "tissue: liver", which give its heading."""
    parts = [cell.partition(": ") for cell in cells[1:]]
    if "characteristics" in cells[0] and len(keys := {part[0] for part in parts} - {""}) == 1:
        return keys.pop(), ["", *(part[2] for part in parts)]
    return cells[0].removeprefix("!Sample_"), cells


def _gct_sizes(start: list[Row]) -> tuple[int, int, int, int] | None:
    """The rows of data, all columns, the columns that describe rows, and the lines of facts."""
    if len(start) < 3 or (version := start[0][1][0]) not in _GCT:
        return None
    sizes = [int(word) for word in " ".join(start[1][1]).split() if word.isdecimal()]
    height, columns, further, lines = [*sizes, 1, 0, 0, 0][:4]
    width = 1 + further + columns
    last = max(at for at, cell in enumerate(start[2][1], 1) if cell)
    if len(sizes) in (2, 4) and last == width:
        return height, width, 1 + further, lines
    if version == "#1.2":
        return None
    raise ValueError(
        f"line {start[1][0]} of a GCT 1.3 file gives four sizes, and these do not fit its header "
        f"of {len(start[2][1]):,} cells. Correct them, or export the file again."
    )


def with_alleles(dataset: Dataset, export: Export) -> Dataset:
    """PLINK's .raw and .traw state the allele that they count, which is not that of its .bed."""
    if export is _TRAW and dataset.sample_names is not None:
        places, _, _, positions, counted, others = list(dataset.feature_annotations.values())[:6]
        sites = places.tolist(), whole_positions(positions.tolist()), dataset.feature_names
        variants = Variants(*sites, counted.tolist(), others.tolist())  # type: ignore[arg-type]
        families, people = _split_ids(dataset.sample_names)
        return genotype_dataset(dataset.matrix, Axis(people), families, variants)
    if export is not _RAW or (names := dataset.feature_names) is None:
        return dataset
    facts = without_plink_codes(dataset.sample_annotations)
    dataset = replace(dataset, sample_annotations=facts, families=next(iter(facts.values())))
    is_additive = ~np.strings.endswith(names, "_HET")
    if (found := split_alleles(names[is_additive])) is None:
        return dataset
    if not is_additive.all():
        dataset = select(dataset, features=np.flatnonzero(is_additive))
        dataset = dataset.noting("The columns of heterozygotes (_HET) were left out.")
    return replace(dataset, feature_names=found.feature_names, alleles=found.alleles)


def _split_ids(joined: Array) -> tuple[Array | None, Array]:
    """FID and IID from FID_IID, where every name splits in one way."""
    pairs = []
    for name in joined.tolist():
        half = name[: len(name) // 2]
        if name == f"{half}_{half}":
            pairs.append((half, half))
        elif name.count("_") == 1 or name.startswith("0_"):
            pairs.append(name.split("_", 1))
        else:
            return None, joined
    return strings(pair[0] for pair in pairs), strings(pair[1] for pair in pairs)
