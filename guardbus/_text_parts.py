"""A reply's text parts as the one `text` that guards see, and back."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice


class TextParts:
    """Parts go one to a line, since run together they would hide where a value ends.

    Some readers do run them together, so that form is checked too: put `extras` last among the
    result's extras.
    """

    def __init__(self, parts: Sequence[str]) -> None:
        self._parts = parts
        filled = list(filter(None, parts))
        self.text = "\n".join(filled)
        self.extras = ["".join(filled)] if len(filled) > 1 else []

    def split(self, text: str, extras: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        """The checked parts, or one part if they cannot be told apart; and the other extras."""
        if self.extras and extras:
            *extras, together = extras
            if text == self.text and [together] != self.extras:
                return [together], extras
        if text == self.text:
            return self._parts, extras
        if not self.text or text.count("\n") != self.text.count("\n"):
            return [text], extras
        lines = iter(text.split("\n"))
        return [
            part and "\n".join(islice(lines, part.count("\n") + 1)) for part in self._parts
        ], extras
