"""Decodes escapes, and remembers where they were, so that offsets can be mapped back."""

from __future__ import annotations

import html
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote

from guardbus_guards.pii._spans import Match

# An encoded space. It parts words and joins digits, but ends no URL and no password in one.
SOFT_SPACE = "\N{SMALL EM DASH}"

_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "": "\\"}
_CONTROLS |= {"e": "\x1b", "033": "\x1b"}
# As in Markdown's ann\_lee@example.org, and in the strings that programs print.
_IN_SOURCE = r"[_.@+'-]|x[0-9a-fA-F]{2}|(?:e|033)(?=\[)|u\{[0-9a-fA-F]{1,5}\}|U000[0-9a-fA-F]{5}"
# What may follow a backslash. BETWEEN is what parts the halves of a surrogate pair.
_ESCAPED = r"""[nrtbf"/]|u(?i:d[89ab][0-9a-f]{2})BETWEENu(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}"""
# For what was percent-encoded, as is "|" for any other sign. They too end no URL.
_STAND_INS = dict.fromkeys(" \xa0\u202f", SOFT_SPACE) | {'"': "`", "'": "`", "/": "~"}
_PROBES = 32


class Offsets(NamedTuple):
    """From `decoded[i]` on, the decoded text runs parallel to the raw text from `raw[i]`."""

    decoded: list[int]
    raw: list[int]

    def start(self, offset: int) -> int:
        index = bisect_right(self.decoded, offset) - 1
        return self.raw[index] + offset - self.decoded[index]

    def end(self, offset: int) -> int:
        """As `start`, but it leaves out what was dropped at that offset."""
        index = bisect_left(self.decoded, offset)
        return self.raw[index] - (self.decoded[index] - offset)

    def matches(self, found: list[Match]) -> list[Match]:
        start, end = self.start, self.end
        return [(start(low), end(high), kind) for low, high, kind in found]


class Escapes(NamedTuple):
    pattern: re.Pattern[str]  # its one group is the whole escape
    meaning: Callable[[str], str]  # at most one character, or the escape itself if it is none
    first: str = ""  # what each escape starts with, if that is always the same

    def may_be_in(self, text: str) -> bool:
        """Finding one character is much faster than a search, and settles it for most texts."""
        at = -1
        for _ in range(_PROBES):
            at = text.find(self.first, at + 1)
            if at < 0 or self.pattern.match(text, at):
                return at >= 0
        return True

    def decode(self, text: str) -> tuple[str, Offsets]:
        pieces = self.pattern.split(text)
        raw = list(accumulate(map(len, pieces), initial=0))
        meanings = {escape: self.meaning(escape) for escape in set(pieces[1::2])}
        pieces[1::2] = map(meanings.__getitem__, pieces[1::2])
        return "".join(pieces), Offsets(list(accumulate(map(len, pieces), initial=0)), raw)


def _backslashed(escape: str) -> str:
    body = escape.lstrip("\\")
    if len(body) <= 1 or body in _CONTROLS:
        return _CONTROLS.get(body, body)
    if "\\" not in body:
        return chr(int(body[1:].strip("{}"), 16))
    return str(json.loads(f'"\\{body[:5]}\\{body[-5:]}"'))


def _referenced(escape: str) -> str:
    name = escape[1:].replace("amp;", "") or "amp;"
    char = "\x1b" if name.lower() in ("#27;", "#x1b;") else html.unescape(f"&{name}")
    return char if len(char) == 1 else escape


def _percent_encoded(escape: str) -> str:
    char = chr(int(escape[2:], 16)) if escape[1] in "uU" else unquote(unquote(unquote(escape)))
    if char in "@+:=()-._[]\x1b" or (len(char) == 1 and char.isalnum() and char < "\u0e00"):
        return char
    return _STAND_INS.get(char, "|")


def _displayed(escape: str) -> str:
    """A change of style takes no room. Whatever moves the cursor parts the text around it."""
    return "" if escape.endswith(("m", "K", "(B")) else "|"


def _spaced(value: re.Match[str]) -> str:
    return _PLUS_FOR_SPACE.sub(SOFT_SPACE, value[0])


def with_form_spaces(text: str) -> str:
    """In a form's value, or after a percent escape, a plus between two words is a space."""
    for sign, pattern in _FORM_VALUES.items():
        if sign in text:
            text = pattern.sub(_spaced, text)
    return text


_FORM_VALUES = {
    start[0]: re.compile(rf"{start}[!#-$(-*,-;?-~]*+\+[!#-%(-;?-~{SOFT_SPACE}]*+")
    for start in (r"=(?<=[\w\]]=)", "%[0-9A-Fa-f]{2}")
}
_PLUS_FOR_SPACE = re.compile(r"\+(?<=[\w).-]\+)(?![\w.-]*+@)")  # not in ann+tag@example.org

_IN_JSON = _ESCAPED.replace("BETWEEN", r"\\")
_IN_NESTED_JSON = _ESCAPED.replace("BETWEEN", r"\\++")
JSON = Escapes(re.compile(rf"(\\(?:\\|{_IN_JSON}))"), _backslashed, "\\")
# A run of backslashes counts as one, which also decodes JSON that is nested in JSON strings.
BACKSLASHES = Escapes(
    re.compile(rf"(\\(?<!\x1b\\)\\*+(?:{_IN_SOURCE}|{_IN_NESTED_JSON})?)"), _backslashed, "\\"
)
# Those of HTML and XML. Like percent escapes, they may have been encoded more than once.
REFERENCES = Escapes(
    re.compile(
        r"(&(?a:(?:amp;){0,2}(?:#\d{1,7}(?:;|(?=[a-z]))|#[xX][0-9a-fA-F]{1,6};|[A-Za-z]{2,12};)))"
    ),
    _referenced,
    "&",
)
_PERCENT = r"""(%(?ai:
    (?:25){0,2} (?:0[9ad]|1b|2[0-9a-f]|3[a-f]|40|[57][b-f])
  | [3-7][0-9a-f] (?:(?=%[2-7][0-9a-f])|(?<=%[2-7][0-9a-f]%..)) | u0[0-9a-f]{3}  # not "%64s"
  | [cd][0-9a-f] NEXT | e[0-9a-f] NEXT NEXT | f[0-4] NEXT NEXT NEXT  # UTF-8
))""".replace("NEXT", "%[89ab][0-9a-f]")
URL = Escapes(re.compile(_PERCENT, re.VERBOSE), _percent_encoded, "%")
# A colour's semicolon is "|" by now, if it was percent-encoded. `cat -v` shows an escape as "^[".
_SEQUENCE = r"(?:\[[0-9;:?|>]{0,40}+(?:[A-Za-z]|(?<=\d) q)|\([B0]|[\\78=>DEMc])"
TERMINAL = Escapes(re.compile(rf"(\x1b{_SEQUENCE})"), _displayed, "\x1b")
CARETS = Escapes(re.compile(r"(\^\[\[[0-9;]{0,40}+[mK])"), _displayed, "^")
SYSLOG = Escapes(re.compile(r"(#033\[[0-9;]{0,40}+[mK])"), _displayed, "#")
#: A change of style, as it stands in raw text.
STYLE = re.compile(r"(?:\x1b|\^\[|#033|\\++(?:u001[bB]|x1[bB]|033|e))\[[0-9;:]{0,40}+[mK]")
#: In folded text, what the next characters may turn into an escape. "|" may be half a pair.
UNFINISHED = re.compile(
    rb"""(?: \\ [uUx0]?[{0-9a-fA-F]{0,7}\}? | % u?[0-9a-fA-F]{0,3} | & \#?\w{0,12} | \|
           | (?:\x1b|\^\[?|\#0?3{0,2}) (?:\(|\[[0-9;:?|>]{0,40}(?:(?<=\d)\ )?)? )++ \Z""",
    re.VERBOSE,
)
# Soft hyphens, zero-width characters and marks of direction.
INVISIBLES = Escapes(
    re.compile("([\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff]+)"), lambda _: ""
)
