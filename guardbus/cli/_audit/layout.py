"""The frame and the parts that the report's page and the replay's page share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.resources import files

from .markup import Markup, tag

_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def document(title: str, source: str, *sections: str | None) -> str:
    """One page, with no script and nothing to fetch."""
    style = Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{title}: {source}"), tag("style", style))
    body = tag("body", tag("h1", f"{title} ", tag("span", source)), *sections)
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def tiles(figures: Iterable[tuple[str, str, str]]) -> Markup:
    """Each has a class that colours it, a figure and a label."""
    return tag(
        "div",
        *(tag("div", tag("b", figure), label, class_=kind) for kind, figure, label in figures),
        class_="tiles",
    )


def table(kind: str, header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body, class_=kind), class_="card")
