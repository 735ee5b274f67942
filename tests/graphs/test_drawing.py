from itertools import combinations
from xml.etree import ElementTree

import pytest

from cavity.graphs.drawing import Drawing, Label, Shape
from cavity.graphs.layout import layout
from cavity.graphs.multigraphs import multigraphs_up_to

SVG = "{http://www.w3.org/2000/svg}"


def test_every_vertex_and_every_repeat_of_an_edge_is_drawn_apart():
    for graph in multigraphs_up_to(4):
        assert all(abs(p - q) > 0.4 for p, q in combinations(layout(*graph), 2))
        figure = Drawing([[Shape(*graph)]])
        picture = ElementTree.fromstring(figure.to_svg())
        assert len({path.get("d") for path in picture.iter(f"{SVG}path")}) == len(graph.edges)
        assert len(picture.findall(f"{SVG}circle")) == graph.size - 1
        assert len(picture.findall(f"{SVG}rect[@class='root']")) == 1
        tikz = figure.to_tikz()
        assert (tikz.count(r"\draw"), tikz.count(r"\fill")) == (len(graph.edges), graph.size)


def test_labels_stay_text_and_long_rows_wrap():
    row = [Label("<b>&", "b"), Shape(2, [(0, 1)] * 30)] * 40
    picture = ElementTree.fromstring(Drawing([row]).to_svg())
    assert {text.text for text in picture.iter(f"{SVG}text")} == {"<b>&", "×30"}
    assert int(picture.get("width")) < 900


def test_cycles_are_regular_polygons():
    points = layout(5, [(v, (v + 1) % 5) for v in range(5)])
    sides = [abs(points[v] - points[v - 1]) for v in range(5)]
    assert sides == pytest.approx([sides[0]] * 5, rel=0.01)
