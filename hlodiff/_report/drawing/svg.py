"""Graphviz's SVG, cut down to what can be inlined many times in a page: no ids, links or comments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from markupsafe import Markup

from hlodiff._report.drawing.dot import FONT_SIZE
from hlodiff._report.drawing.layout import DrawingFailure, lay_out
from hlodiff._wording import clipped, one_line

_FONT = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
_TAGS = ("g", "polygon", "path", "text")
_GEOMETRY = ("points", "d", "x", "y")
_STYLES = ("class", "transform", "fill", "stroke", "stroke-width", "stroke-dasharray")
_HUNDREDTHS = re.compile(r"(?<=\.\d)\d+")
_ZOOM = 1.12  # from points to pixels
# A sheet's layout, in points.
_MARGIN, _TEXT_MARGIN, _PANEL_GAP = 8, 12, 32
_TITLE_BASELINE, _CAPTION_BASELINE = 22, 48
_TOP_BELOW_TITLE, _TOP_BELOW_CAPTIONS = 34, 56
_TITLE_CHARACTER = 8
_LONGEST_TITLE = 120  # characters, or the title would be wider than the pictures
_FRAME = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" class="drawing" role="img" aria-label="{name}" '
    'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {across:.0f} {down:.0f}" '
    'font-family="{font}" font-size="{size}" text-anchor="middle" fill="#1c2128">{content}</svg>'
)
_TEXT = Markup('<text x="{}" y="{}" text-anchor="start" font-size="13" font-weight="bold">{}</text>')


@dataclass(frozen=True, slots=True)
class Picture:
    width: float
    height: float
    content: Markup

    def svg(self, name: str) -> Markup:
        return _FRAME.format(
            name=_xml(name),
            width=self.width * _ZOOM,
            height=self.height * _ZOOM,
            across=self.width,
            down=self.height,
            font=_FONT,
            size=FONT_SIZE,
            content=self.content,
        )


def pictures(sources: Sequence[str]) -> list[Picture | DrawingFailure]:
    return [svg if isinstance(svg, DrawingFailure) else _picture(svg) for svg in lay_out(sources)]


def sheet(title: str, panels: Sequence[tuple[str, Picture]]) -> Markup:
    """Pictures side by side under their captions, on white, as one SVG that needs no style sheet."""
    title = clipped(_xml(title), _LONGEST_TITLE)
    parts, x = [_TEXT.format(_TEXT_MARGIN, _TITLE_BASELINE, title)], float(_MARGIN)
    top = _TOP_BELOW_CAPTIONS if len(panels) > 1 else _TOP_BELOW_TITLE
    for caption, picture in panels:
        parts.append(_TEXT.format(x + (_TEXT_MARGIN - _MARGIN), _CAPTION_BASELINE, caption))
        parts.append(Markup('<g transform="translate({} {})">{}</g>').format(x, top, picture.content))
        x += picture.width + _PANEL_GAP
    width = max(x - (_PANEL_GAP - _MARGIN), len(title) * _TITLE_CHARACTER + 2 * _TEXT_MARGIN)
    height = max(picture.height for _, picture in panels) + top + _MARGIN
    paper = Markup('<rect width="{}" height="{}" fill="#ffffff"/>').format(width, height)
    return Picture(width, height, paper + Markup("").join(parts)).svg(title)


def _xml(text: str) -> str:
    """Without the two characters that XML forbids and `one_line` lets through."""
    return re.sub("[\ufffe\uffff]", "?", one_line(text))


def _picture(svg: str) -> Picture | DrawingFailure:
    try:
        root = ElementTree.fromstring(svg)
    except ElementTree.ParseError:
        return DrawingFailure("Graphviz wrote SVG that cannot be read. --dot writes its input.")
    width, height = (float(number) for number in root.attrib["viewBox"].split()[2:])
    for element in root.iter():
        element.tag, element.tail = element.tag.rpartition("}")[2], None
    for element in list(root.iter()):
        element[:] = [child for child in element if child.tag in _TAGS]
        styles = {key: value for key, value in element.attrib.items() if key in _STYLES}
        shape = {key: _HUNDREDTHS.sub("", value) for key, value in element.attrib.items() if key in _GEOMETRY}
        element.attrib = {**styles, **shape}
        if element.tag == "text":
            element.attrib.pop("fill", None)
        else:
            element.text = None
    for group in root.iterfind(".//g[@class]"):
        _embolden(group, group.attrib["class"].split())
    for graph in root:
        _lift_cluster_names(graph)
    return Picture(width, height, Markup("".join(ElementTree.tostring(g, encoding="unicode") for g in root)))


def _lift_cluster_names(graph: ElementTree.Element) -> None:
    """Paints them last and with a halo, so that an arrow passes behind a name and not through it."""
    halo = {"class": "name", "stroke": "#f3f5f8", "stroke-width": "5", "paint-order": "stroke"}
    for cluster in graph.findall("g[@class='cluster']"):
        for name in cluster.findall("text"):
            cluster.remove(name)
            ElementTree.SubElement(graph, "g", halo).append(name)


def _embolden(group: ElementTree.Element, classes: list[str]) -> None:
    """Sets the first line in bold, except in boxes and on edges that are only context."""
    first = group.find("text")
    quiet = {"outside", "folded"} & set(classes) or ("edge" in classes and "destination" not in classes)
    if first is not None and not quiet:
        first.set("font-weight", "bold")
