"""XML as robot descriptions have it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, indent, tostring
from xml.parsers import expat

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Document(NamedTuple):
    root: Element
    starts: dict[Element, int]  # the byte at which each element begins


def parsed(text: bytes) -> Document:
    """As leniently as urdfdom and MuJoCo read it, or an `expat.ExpatError`.

    They know no namespaces, and allow dashes in a comment and space before the declaration.
    """
    text = re.sub(rb"(?s)<!--.*?-->", lambda comment: re.sub(rb".", b" ", comment[0]), text)
    text = re.sub(rb"^(\xef\xbb\xbf)?(\s+)(<\?xml.*?\?>)", rb"\1\3\2", text)
    builder, parser, starts = TreeBuilder(), expat.ParserCreate(), dict[Element, int]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        starts[builder.start(tag, attributes)] = parser.CurrentByteIndex

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.Parse(text, True)
    return Document(builder.close(), starts)


def written(root: Element) -> bytes:
    indent(root)
    text = _NOT_XML.sub("\ufffd", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def spelled(values: Iterable[float], digits: int = 10) -> str:
    return " ".join(f"{value + 0.0:.{digits}g}" for value in values)
