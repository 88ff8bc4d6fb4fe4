"""Builds HTML. Every plain string is escaped; only `Markup` is inserted as it is."""

from collections.abc import Iterable, Sequence

from dtrain.text import markup_text


class Markup(str):
    """A string that is already HTML."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """A trailing underscore frees an attribute's name from Python's keywords."""
    listed = "".join(
        f' {key.rstrip("_")}="{markup_text(value)}"' for key, value in attributes.items()
    )
    inside = "".join(c if isinstance(c, Markup) else markup_text(c) for c in children)
    return Markup(f"<{name}{listed}>" + ("" if name in ("img", "meta") else f"{inside}</{name}>"))


def table(texts: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    """Columns of text, then columns of figures. It scrolls sideways where it does not fit."""

    def row(cell: str, values: Sequence[str]) -> Markup:
        kinds = ["text"] * len(texts) + ["figure"] * len(figures)
        cells = (tag(cell, value, class_=kind) for value, kind in zip(values, kinds, strict=True))
        return tag("tr", *cells)

    whole = tag("table", row("th", [*texts, *figures]), *(row("td", values) for values in rows))
    return tag("div", whole, class_="scrolls")


def card(title: str, *children: str, is_wide: bool = False) -> Markup:
    return tag("figure", tag("figcaption", title), *children, class_="wide" * is_wide)


def legend(entries: Iterable[tuple[str, str, str]]) -> Markup:
    """A chart's legend, from the label, colour and dashes of each entry."""
    items = (
        tag("li", tag("i", style=f"border-top: 3px {dashes} {colour}"), label)
        for label, colour, dashes in entries
    )
    return tag("ul", *items, class_="key")
