"""Escapes users' names and paths for terminals, HTML and SVG."""

import re
from html import escape

# What XML and HTML forbid. Python holds the bytes of a path that are not UTF-8 as surrogates.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text with an escape such as \\x01 for each control character or undecodable byte."""
    return _FORBIDDEN.sub(lambda match: ascii(match[0])[1:-1].replace("\\udc", "\\x"), text)


def markup_text(text: str) -> str:
    """Escape text for the content of an element or attribute, in SVG or HTML."""
    return escape(printable(text))
