"""Tables with one edge a line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from cavity.files.messages import counted, quoted
from cavity.files.networks.columns import choose_columns, is_edge_table, named_ends, weight_name
from cavity.files.networks.kinds import are_two_kinds, with_kinds
from cavity.files.networks.links import Links
from cavity.files.networks.names import named_links
from cavity.files.options import Options
from cavity.files.tables.body import read_body
from cavity.files.tables.cells import Numerals, decimal_mark
from cavity.files.tables.coded import Coded
from cavity.files.tables.layout import TableLayout, is_whole
from cavity.files.tables.rows import Delimited, Row, Sheet, filled_rows, open_sheet

_SAMPLE = 200
_NO_WEIGHT = "NA"
# A name may start with #, as a hashtag does.
_COMMENT = re.compile(r"[#%]([#%\s]|$)")
_NETWORKX_NUMBER = re.compile(r"'([^']*)': +(?:np\.\w+\()?([^,)}' ]+)")
_KONECT = re.compile(r"% *(bip|sym|asym)\b", re.IGNORECASE)
_DIRECTED = {"sym": False, "asym": True}


def read_edge_list(
    path: Path, options: Options, columns: tuple[str, ...], bipartite: bool | None
) -> Links | None:
    """The links of a table, or None if it can only be an adjacency matrix."""
    sheet = open_sheet(path, options)
    layout = _layout(sheet, options, columns)
    notes = layout.notes
    if columns:
        chosen = tuple(map(layout.find, columns))
        if len(set(chosen)) != len(chosen) or len(chosen) not in (2, 3):
            raise ValueError("--columns takes the source, the target and perhaps the weight.")
    elif is_edge_table(layout.header, layout.width) and not _is_small_matrix(layout):
        chosen, said = choose_columns(layout.header, layout.width)
        notes += said
    else:
        return None
    links = _links(sheet, layout, chosen)
    mentions = np.count_nonzero(links.sources < 2) + np.count_nonzero(links.targets < 2)
    first = [layout.body[0][1][at] for at in chosen[:2]]
    is_guess = layout.header is None and options.header is None
    if is_guess and mentions == 2 and not all(map(is_whole, first)):
        notes += (
            f"Line {layout.body[0][0]} was read as an edge, though {quoted(first[0])} and "
            f"{quoted(first[1])} have no other. Give --header if it names the columns.",
        )
    declared = _KONECT.match(" ".join(next(filled_rows(sheet))[1]))
    kind = declared[1].lower() if declared else ""
    links = replace(links, notes=notes + links.notes, directed=_DIRECTED.get(kind))
    headings = [layout.heading(at) for at in chosen[:2]] if layout.header else None
    return with_kinds(links, headings, True if bipartite is None and kind == "bip" else bipartite)


def _is_small_matrix(layout: TableLayout) -> bool:
    """Whether the rows end in a symmetric square of numbers, 3 or 4 wide, with a zero diagonal."""
    size = len(layout.body)
    if size < 3 or layout.width - size not in (0, 1) or named_ends(layout.header or ()):
        return False
    values = [[layout.numerals.value(cell) for cell in cells[-size:]] for _, cells in layout.body]
    square = np.array(values, float)
    return np.array_equal(square, square.T) and not square.diagonal().any()


def _cells(cells: list[str]) -> list[str]:
    """Without empty cells at the end, and with NetworkX's {'weight': 2} as a plain weight."""
    if len(cells) > 2 and cells[2].startswith("{") and cells[-1].endswith("}"):
        numbers = dict(_NETWORKX_NUMBER.findall(" ".join(cells[2:])))
        return [*cells[:2], numbers.get(weight_name(numbers) or "", _NO_WEIGHT)]
    while not cells[-1]:
        cells = cells[:-1]
    return cells


def _layout(sheet: Sheet, options: Options, columns: tuple[str, ...]) -> TableLayout:
    rows = ((line, _cells(cells)) for line, cells in filled_rows(sheet))
    sample = list(islice((row for row in rows if not _COMMENT.match(row[1][0])), _SAMPLE))
    if not sample:
        raise ValueError("The graph is empty: the file lists no edge.")
    start = _start(sample)
    notes = [f"The text above line {sample[start][0]} was skipped."] if start else []
    (line, first), body = sample[start], sample[start + 1 :]
    headings = [first[0].lstrip("#%"), *first[1:]]
    has_header = options.header
    if has_header is None:
        has_header = any(name in headings and not is_whole(name) for name in columns) or _is_header(
            headings, body
        )
    if has_header and not body:
        raise ValueError("The graph is empty: the file has a header, but lists no edge.")
    if has_header and all(len(cells) == len(first) + 1 for _, cells in body):
        # R's write.table gives the row numbers no heading.
        headings, width = ["", *headings], len(first) + 1
    elif has_header:
        width = len(first)
    else:
        body = [(line, first), *body]
        width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
        # However many weights are empty, a third cell that holds a number is one.
        thirds = [cells[2] for _, cells in body if len(cells) == 3]
        has_gaps = any(
            len(cells) == 3 for line, cells in islice(filled_rows(sheet), start, start + 1)
        )
        if width == 2 and (any(map(Numerals().is_number, thirds)) or has_gaps):
            width = 3
    comma_is_free = isinstance(sheet, Delimited) and sheet.delimiter != ","
    weights = [(line, cells[1:]) for line, cells in body]
    numerals = Numerals(options.decimal or (decimal_mark(weights) if comma_is_free else None))
    body = [(line, cells + [""] * (width - len(cells))) for line, cells in body]
    return TableLayout(width, headings if has_header else None, body, numerals, tuple(notes))


def _start(sample: list[Row]) -> int:
    """The first row below any titles and comments."""
    for at, (_, cells) in enumerate(sample[:10]):
        titles = (
            sum(map(bool, above)) != len(cells) or above[0].startswith(("#", "%"))
            for _, above in sample[:at]
        )
        if named_ends([cells[0].lstrip("#%"), *cells[1:]]) and all(titles):
            return at
    last = sample[-1][1]

    def is_preamble(cells: list[str]) -> bool:
        is_marked = cells[0].startswith(("#", "%"))
        if is_marked:
            return len(cells) != len(last) or is_whole(last[0])
        return len(cells) == 1 < len(last) and not is_whole(cells[0])

    return next((at for at, (_, cells) in enumerate(sample) if not is_preamble(cells)), 0)


def _is_header(first: list[str], body: list[Row]) -> bool:
    """Whether the row names the ends, or has words above columns that hold only numbers."""
    is_named = named_ends(first) or are_two_kinds(first[:2])
    if is_named and not any(first[0] in cells for _, cells in body if cells != first):
        return True
    point, comma = Numerals("."), Numerals(",")
    numeric = [
        at
        for at in range(len(first))
        if not any(point.is_text(c[at]) and comma.is_text(c[at]) for _, c in body if len(c) > at)
    ]
    words = [at for at in numeric if point.is_text(first[at]) and comma.is_text(first[at])]
    is_pandas = first[1:3] == ["0", "1"] and not first[0]
    return bool(body) and (is_pandas or len(words) > 1 or any(at > 1 for at in words))


def _links(sheet: Sheet, layout: TableLayout, columns: tuple[int, ...]) -> Links:
    ends, unused = columns[:2], set(range(layout.width)).difference(columns)
    body = read_body(sheet, layout, ends, unused, partial(_vetted, layout, columns))
    nodes = Coded.of(np.stack([body.texts.pop(at) for at in ends], axis=1).ravel())
    if "" in nodes.levels:
        raise ValueError("An end of an edge is only a space. Fill it in, or remove the edge.")
    if (header := layout.header) and all(header[at] in nodes.levels for at in ends):
        needed = max(columns) + 1
        lines = [n for n, cells in filled_rows(sheet) if cells[:needed] == header[:needed]]
        if len(lines) > 1:
            raise ValueError(f"line {lines[1]:,} repeats the header. Remove it.")
    weights = body.numbers[:, 0] if body.numeric else None
    return named_links(nodes, None if weights is None or np.isnan(weights).all() else weights)


def _vetted(layout: TableLayout, columns: tuple[int, ...], rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are not comments, each with two ends and any weight."""
    (source, target, *weight), needed = columns, max(columns[:2]) + 1
    for line, row in rows:
        if not any(row := [cell.strip() for cell in row]) or _COMMENT.match(row[0]):
            continue
        cells = _cells(row)
        if not (needed <= len(cells) <= layout.width and cells[source] and cells[target]):
            raise ValueError(
                f"line {line:,}, which starts with {quoted(cells[0])}, has "
                f"{counted(sum(map(bool, cells)), 'filled cell')}, but the edges have "
                f"{layout.width}. Fill it in, or put quotation marks around a name that holds the "
                "delimiter."
            )
        cells += [""] * (layout.width - len(cells))
        if weight and layout.numerals.value(cells[weight[0]]) is None:
            raise ValueError(
                f"line {line:,}, {layout.describe(weight[0])}: the weight "
                f"{quoted(cells[weight[0]])} is not a number. Correct it, or leave the column "
                f"out with --columns {source + 1} {target + 1}."
            )
        yield line, cells
