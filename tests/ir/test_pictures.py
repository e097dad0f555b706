"""A Program as Graphviz text and as SVG."""

import re
from xml.etree import ElementTree

import numpy as np

from tests.api.samples import arguments, halved, walk
from tostatic import to_static

SVG = "{http://www.w3.org/2000/svg}"


def test_the_graphviz_text_nests_blocks_and_follows_values():
    dot = to_static(halved).get_program(np.float64(9)).to_dot()
    nodes = dict(re.findall(r"(n\d+) \[label=<(.*)>\]", dot))
    loop = next(name for name, text in nodes.items() if "= while" in text)
    body = next(name for name, text in nodes.items() if "value = value / 2" in text)
    assert "while value &gt; 1:" in nodes[loop]
    assert re.search(rf'subgraph cluster_\w+ {{ label="while"\s+{body} ', dot)
    assert f'n0 -> {loop} [label="value"' in dot
    assert f"{loop} -> {body} [label=" in dot
    assert set(re.findall(r"\bn\d+\b", dot)) == set(nodes)


def test_the_picture_holds_every_op_inside_its_frames():
    program = to_static(walk).get_program(*arguments())
    picture = ElementTree.fromstring(program.to_svg())
    texts = {text.text: text for text in picture.iter(f"{SVG}text")}
    boxes = [x.attrib for x in picture.iter(f"{SVG}rect") if "stroke-dasharray" in x.attrib]

    def depth(ending):
        (y,) = {float(text.get("y")) for words, text in texts.items() if words.endswith(ending)}
        return sum(0 < y - float(box["y"]) < float(box["height"]) for box in boxes)

    assert depth("out[0] = total * SCALE[0]") == 0
    assert depth("value = value / 2") >= 3
    assert len(list(picture.iter(f"{SVG}text"))) > len(list(program.body.walk()))
    assert list(picture.iter(f"{SVG}path"))
