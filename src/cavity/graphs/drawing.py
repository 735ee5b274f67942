"""Rows of graphs and labels, as SVG and as TikZ. One unit is the length of an edge."""

import cmath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from cavity.graphs.layout import layout

_LINE_WIDTH = 22.5
_MAX_STRANDS = 6
_PIXELS, _CENTIMETRES = 32, 0.5
_LETTER, _GAP, _RADIUS = 0.3, 0.3, 0.11
_INK, _ROOT = "#1f2933", "#c0392b"
_STROKE = f'fill="none" stroke="{_INK}" stroke-width="1.3"'

_Curve = tuple[complex, complex, complex, complex]


def _middle(curve: _Curve) -> complex:
    return (curve[0] + 3 * curve[1] + 3 * curve[2] + curve[3]) / 8


class Shape(NamedTuple):
    """A graph to draw, with each edge once per multiplicity. Vertex 0 is marked if `rooted`."""

    size: int
    edges: Sequence[tuple[int, int]]
    rooted: bool = True


class Label(NamedTuple):
    """The same short formula as plain text and as TeX mathematics."""

    text: str
    tex: str


class _Box(NamedTuple):
    curves: Sequence[_Curve] = ()
    dots: Sequence[tuple[complex, bool]] = ()
    labels: Sequence[tuple[complex, Label]] = ()

    def bounds(self) -> tuple[complex, complex]:
        points = [point + side * _RADIUS * (1 + 1j) for point, _ in self.dots for side in (-1, 1)]
        points += map(_middle, self.curves)
        for point, label in self.labels:
            letters = sum(1.5 if sign.isupper() or sign == "=" else 1 for sign in label.text)
            half = complex(_LETTER * letters / 2, 0.25)
            points += [point - half, point + half]
        xs, ys = [p.real for p in points], [p.imag for p in points]
        return complex(min(xs), min(ys)), complex(max(xs), max(ys))


class Drawing:
    """Rows of labels and shapes. A long row wraps, never between a label and its shape."""

    def __init__(self, rows: Iterable[Iterable[Label | Shape]]) -> None:
        self._curves: list[_Curve] = []
        self._dots: list[tuple[complex, bool]] = []
        self._labels: list[tuple[complex, Label]] = []
        self._width, self._height = 0.0, _GAP
        for row in rows:
            for index, line in enumerate(_wrapped(row)):
                self._place(line, indent=1.0 if index else 0.0)

    def _place(self, line: list[_Box], indent: float) -> None:
        bounds = [box.bounds() for box in line]
        height = max((high - low).imag for low, high in bounds)
        left = _GAP + indent
        for box, (low, high) in zip(line, bounds, strict=True):
            shift = complex(left - low.real, -self._height - height / 2 - (low + high).imag / 2)
            self._curves += [
                (a + shift, b + shift, c + shift, d + shift) for a, b, c, d in box.curves
            ]
            self._dots += [(point + shift, is_root) for point, is_root in box.dots]
            self._labels += [(point + shift, label) for point, label in box.labels]
            left += (high - low).real + _GAP
        self._width, self._height = max(self._width, left), self._height + height + 2 * _GAP

    def to_svg(self) -> str:
        def at(point: complex) -> tuple[str, str]:
            return f"{point.real * _PIXELS:.1f}", f"{-point.imag * _PIXELS:.1f}"

        width, height = round(self._width * _PIXELS), round((self._height - _GAP) * _PIXELS)
        radius = _RADIUS * _PIXELS
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" fill="{_INK}" font-family="serif" font-size="17">',
            '<rect width="100%" height="100%" fill="white"/>',
        ]
        for curve in self._curves:
            start, *rest = (",".join(at(point)) for point in curve)
            lines.append(f'<path d="M{start} C{" ".join(rest)}" {_STROKE}/>')
        for point, is_root in self._dots:
            x, y = at(point + _RADIUS * (-1.3 + 1.3j) if is_root else point)
            square = f'width="{2.6 * radius:.1f}" height="{2.6 * radius:.1f}"'
            lines.append(
                f'<rect class="root" x="{x}" y="{y}" {square} fill="{_ROOT}"/>'
                if is_root
                else f'<circle cx="{x}" cy="{y}" r="{radius:.1f}"/>'
            )
        for point, label in self._labels:
            x, y = at(point - 0.17j)
            text = escape(label.text.replace("-", "−"))
            lines.append(f'<text x="{x}" y="{y}" text-anchor="middle">{text}</text>')
        return "\n".join([*lines, "</svg>\n"])

    def to_tikz(self) -> str:
        def at(point: complex) -> str:
            return f"({point.real:.2f},{point.imag:.2f})"

        lines = [
            rf"\begin{{tikzpicture}}[x={_CENTIMETRES}cm, y={_CENTIMETRES}cm, font=\footnotesize]"
        ]
        for a, b, c, d in self._curves:
            lines.append(rf"  \draw {at(a)} .. controls {at(b)} and {at(c)} .. {at(d)};")
        corner = 1.3 * _RADIUS * (1 + 1j)
        for point, is_root in self._dots:
            lines.append(
                rf"  \fill[red!75!black] {at(point - corner)} rectangle {at(point + corner)};"
                if is_root
                else rf"  \fill {at(point)} circle ({_RADIUS});"
            )
        lines += [rf"  \node at {at(point)} {{${label.tex}$}};" for point, label in self._labels]
        return "\n".join([*lines, "\\end{tikzpicture}\n"])


def _wrapped(row: Iterable[Label | Shape]) -> Iterator[list[_Box]]:
    groups: list[list[_Box]] = [[]]
    for item in row:
        if isinstance(item, Shape):
            groups[-1].append(_shape_box(item))
            groups.append([])
        elif item.text:
            groups[-1].append(_Box(labels=[(0j, item)]))
    line: list[_Box] = []
    used = 0.0
    for group in filter(None, groups):
        width = sum((high - low).real + _GAP for low, high in map(_Box.bounds, group))
        if line and used + width > _LINE_WIDTH:
            yield line
            line, used = [], 0.0
        line, used = line + group, used + width
    if line:
        yield line


def _shape_box(shape: Shape) -> _Box:
    points = layout(shape.size, shape.edges)
    pairs = Counter((min(edge), max(edge)) for edge in shape.edges)
    curves: list[_Curve] = []
    labels, has_cycle = [], len(pairs) >= shape.size
    for (u, v), count in pairs.items():
        strands = count if count <= _MAX_STRANDS else 2
        if u == v:
            around = [points[a + b - u] - points[u] for a, b in pairs if a != b and u in (a, b)]
            curves += _loops(points[u], around, strands)
        else:
            others = [p for w, p in enumerate(points) if w not in (u, v)] if has_cycle else []
            curves += _strands(points[u], points[v], others, strands)
        if strands < count:
            labels.append((_middle(curves[-1]) - 0.55, Label(f"×{count}", rf"\times {count}")))
    dots = [(point, shape.rooted and v == 0) for v, point in enumerate(points)]
    return _Box(curves, dots, labels)


def _strands(start: complex, end: complex, others: list[complex], count: int) -> list[_Curve]:
    along = end - start
    seen = [(point - start) / along for point in others]
    # An edge that would run through another vertex bows around it.
    blocking = [p.imag for p in seen if 0 < p.real < 1 and abs(p.imag * along) < 0.2]
    bow = (-0.5 if blocking[0] > 0 else 0.5) if blocking else 0.0
    spread = 0.36 if count == 2 else 0.7 / max(count, 3)
    offsets = [
        (bow + spread * (k - (count - 1) / 2)) * 1j * along / abs(along) for k in range(count)
    ]
    return [
        (start, start + along / 4 + offset, end - along / 4 + offset, end) for offset in offsets
    ]


def _loops(point: complex, around: list[complex], count: int) -> list[_Curve]:
    """Nested loops, pointing into the widest gap between the vertex's edges."""
    angles = sorted(map(cmath.phase, around)) or [-cmath.pi / 2]
    gaps = zip(angles, [*angles[1:], angles[0] + 2 * cmath.pi], strict=True)
    low, high = max(gaps, key=lambda gap: gap[1] - gap[0])
    reaches = [cmath.rect(0.6 + 0.2 * k, (low + high) / 2) for k in range(count)]
    return [(point, point + r * (1 + 0.8j), point + r * (1 - 0.8j), point) for r in reaches]
