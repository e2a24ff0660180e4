"""HTML in which a plain string can only ever be text."""

from __future__ import annotations

import html
from collections.abc import Iterable

from guardbus._formats.text import duration, shortened

_LONGEST_TEXT = 400
_SHORT_NAME = 16


class Markup(str):
    """HTML that we built. Any other string is escaped."""


def tag(element: str, *children: str | None, **attributes: str) -> Markup:
    """An element. `class_` is written with an underscore, and a child that is None is left out."""
    written = "".join(f' {key.rstrip("_")}="{_text(value)}"' for key, value in attributes.items())
    return Markup(f"<{element}{written}>{joined(children)}</{element}>")


def joined(children: Iterable[str | None]) -> Markup:
    return Markup("".join(c if type(c) is Markup else _text(c) for c in children if c is not None))


def badge(kind: str, text: str) -> Markup:
    return tag("span", text, class_=f"badge {kind}")


def name(text: str | None, element: str = "span") -> Markup | None:
    """A name that may be of any length. The page shows its start, and more under the pointer."""
    if not text:
        return None
    hover = {"title": text} if len(text) > _SHORT_NAME else {}
    return tag(element, text, class_="name", **hover)


def time(nanoseconds: float) -> str:
    return duration(nanoseconds).replace("us", "\xb5s")


def _text(text: str) -> str:
    return html.escape(shortened(text, _LONGEST_TEXT))
