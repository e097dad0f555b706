"""Draws a Program: a node for each run of ops from one source line, and a frame for each block.

Graphviz lays out the text form. The SVG keeps the program's order, and so needs no Graphviz.
"""

from __future__ import annotations

import dataclasses
import html
import linecache
from collections.abc import Iterator

from tostatic.ir.printer import Printer
from tostatic.ir.program import Atom, Block, Op, Program

_WIDEST = 96  # characters
_CHARACTER, _ROW, _PAD, _MARGIN = 7.3, 16, 6, 110  # pixels
_BLUE, _GREY = "#1a56a0", "#8a94a0"


@dataclasses.dataclass(eq=False)
class Node:
    """title: the user's line. blocks: those of its last op, each with a label."""

    number: int
    title: str
    rows: list[str] = dataclasses.field(default_factory=list)
    blocks: list[tuple[str, list[Node]]] = dataclasses.field(default_factory=list)


class Graph:
    """edges: from the node that defines a value to each node that reads it."""

    def __init__(self, program: Program) -> None:
        self.printer, self.count = Printer(program), 0
        first = Node(0, f"def {program.name}", [self.printer.typed([x]) for x in program.inputs])
        self.homes: dict[Atom, Node] = dict.fromkeys(program.inputs, first)
        self.edges: dict[tuple[Node, Node], dict[str, None]] = {}
        self.nodes = [first, *self._nodes(program.body, program.root)]

    def _nodes(self, block: Block, owner: Op) -> list[Node]:
        nodes: list[Node] = []
        for op in block.ops:
            where, title = op.location, nodes[-1].title if nodes and not nodes[-1].blocks else ""
            if where and op.name != "exit":
                title = f"{where.line}: {linecache.getline(where.file, where.line).strip()}"
            if not nodes or nodes[-1].blocks or title != nodes[-1].title:
                self.count += 1
                nodes.append(Node(self.count, title))
            node = nodes[-1]
            node.rows.append(self.printer.statement(op, owner))
            for atom in op.inputs:
                if (home := self.homes.get(atom, node)) is not node:
                    self.edges.setdefault((home, node), {})[self.printer.atom(atom)] = None
            for inner, label in zip(op.blocks, ["then", "else"] if op.name == "if" else [op.name]):
                self.homes.update(dict.fromkeys(inner.params, node))
                node.blocks.append((label, self._nodes(inner, op)))
            self.homes.update(dict.fromkeys(op.outputs, node))
        return nodes


def _short(text: str) -> str:
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def to_dot(program: Program) -> str:
    def statements(nodes: list[Node]) -> Iterator[str]:
        for node in nodes:
            rows = [html.escape(_short(row)) for row in (node.title, *node.rows)]
            rows[0] = rows[0] and f'<font color="{_BLUE}"><b>{rows[0]}</b></font>'
            text = "".join(f'{row}<br align="left"/>' for row in rows if row)
            yield f"n{node.number} [label=<{text}>]"
            for label, inner in node.blocks:
                yield f'subgraph cluster_{node.number}_{label} {{ label="{label}"'
                yield from statements(inner)
                yield "}"
                yield f"n{node.number} -> n{inner[0].number} [style=dashed]"

    graph = Graph(program)
    style = f'graph [labeljust=l style=rounded color="{_GREY}" fontname=Courier]'
    lines = [style, "node [shape=box fontname=Courier fontsize=11]", *statements(graph.nodes)]
    for (source, target), names in graph.edges.items():
        label = f'label="{_short(", ".join(names))}" fontname=Courier fontsize=9'
        lines.append(f'n{source.number} -> n{target.number} [{label} color="{_GREY}"]')
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_svg(program: Program) -> str:
    graph, shapes = Graph(program), list[str]()
    ports: dict[Node, tuple[float, float]] = {}

    def text(x: float, y: float, words: str, style: str) -> float:
        shapes.append(f'<text x="{x}" y="{y + 12}" {style}>{html.escape(_short(words))}</text>')
        return x + _CHARACTER * len(_short(words))

    def frame(x: float, y: float, right: float, bottom: float, style: str) -> None:
        size = f'width="{right - x:.0f}" height="{bottom - y}"'
        shapes.append(f'<rect x="{x}" y="{y}" {size} rx="5" stroke="{_GREY}" {style}/>')

    def place(nodes: list[Node], x: float, y: float) -> tuple[float, float]:
        """Draws them downwards from this corner, and gives the opposite one."""
        widest = x
        for node in nodes:
            top, right, ports[node] = y, x, (x, y + _PAD + _ROW / 2)
            titles = [(node.title, f'fill="{_BLUE}" font-weight="bold"')] * bool(node.title)
            for row, style in titles + [(row, "") for row in node.rows]:
                right, y = max(right, text(x + _PAD, y + _PAD, row, style)), y + _ROW
            y += _PAD
            for label, inner in node.blocks:
                text(x + 3 * _PAD, y + _PAD, label, f'fill="{_GREY}"')
                edge, bottom = place(inner, x + 3 * _PAD, y + _PAD + _ROW)
                frame(
                    x + 2 * _PAD, y + _PAD, edge + _PAD, bottom, 'fill="none" stroke-dasharray="4"'
                )
                right, y = max(right, edge + _PAD), bottom
            frame(x, top, right + _PAD, y + _PAD, f'fill="{_BLUE}" fill-opacity="0.04"')
            widest, y = max(widest, right + _PAD), y + 2 * _PAD
        return widest, y

    width, height = place(graph.nodes, _MARGIN, _PAD)
    for (source, target), names in graph.edges.items():
        (x, y), (to_x, to_y) = ports[source], ports[target]
        bend = min(x, to_x) - min(_MARGIN, 15 + (to_y - y) / 5)
        curve = f"M{x},{y} C{bend:.0f},{y} {bend:.0f},{to_y} {to_x},{to_y} l-6,-3 m6,3 l-6,3"
        title = f"<title>{html.escape(', '.join(names))}</title>"
        shapes.append(f'<path d="{curve}" fill="none" stroke="#c2570c" opacity=".6">{title}</path>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width + _PAD:.0f}" height="{height}" '
        'font-family="monospace" font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
