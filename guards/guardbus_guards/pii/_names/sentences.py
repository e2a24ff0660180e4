"""Cuts a text into passages, mostly sentences, which the model reads one at a time.

A cut depends only on its own passage and on the first characters after it, and more text never
undoes one. A stream is therefore cut where the whole text is, whatever its chunks are.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from guardbus_guards.pii._names.lexicon import ABBREVIATIONS, STREET_ENDINGS

_PAUSE = re.compile(r"""(?P<stop>[.!?…])["'”’)\]*_]{0,3}\s++|[。！？]\s*+|\n\s*+""")  # noqa: RUF001
_ITEM = re.compile(r"[-*•] |#{1,6} |\||```|[0-9]{1,3}[.)] [A-Z*]")  # of Markdown
_LAST_WORD = re.compile(r"\w*\Z")
_LONGEST_WORD = 30


def _ends_sentence(before: str, after: str) -> bool:
    """Whether a full stop between `before` and `after` ends a sentence."""
    word = before[_LAST_WORD.search(before).start() :].lower()  # type: ignore[union-attr]
    if word.isdigit():  # as in "3. Stock", or the number of an item
        return after.isupper() and not before.removesuffix(word).rstrip(" ").endswith((",", "\n"))
    is_short = len(word) == 1 or word in ABBREVIATIONS or word.endswith("str")
    return not (is_short or (after.isdigit() and word.endswith(STREET_ENDINGS)))


def ends(text: str) -> Iterator[int]:
    """Where each passage ends, apart from the last, which more text could continue."""
    start = 0
    for pause in _PAUSE.finditer(text):
        end = pause.end()
        if end == len(text):
            return
        lines = pause[0].count("\n")
        if pause["stop"] == ".":
            before = "\n" + text[max(start, pause.start() - _LONGEST_WORD) : pause.start()]
            stops = _ends_sentence(before, text[end])
        else:
            stops = pause[0][0] != "\n"
        # A single line break is no cut, as an address may take several lines.
        if stops or lines > 1 or (lines and _ITEM.match(text, end)):
            yield (start := end)


def passages(text: str) -> Iterator[tuple[int, str]]:
    """The offset and the text of each passage."""
    start = 0
    for end in ends(text):
        yield start, text[start:end]
        start = end
    yield start, text[start:]
