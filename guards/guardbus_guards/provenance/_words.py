"""Splits text into words, so that a value counts only where it appears whole.

An address, a link, a path or a number is one word, and any other punctuation mark is a word of its
own. A value appears whole in a text if its words appear consecutively among the text's words.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

# These scripts put no space between words, so each character is one.
_UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uff0f\uff1a-\uff20"
_LETTER = rf"[^\W{_UNSPACED}]"
_MARK = rf"[^\s\w{_UNSPACED}\"'`<>()\[\]{{}},;|\u2013\u2014\u2018-\u201f\u00ab\u00bb\u2026]"
_JOINT = rf"{_MARK}++|(?<=\d),(?=\d)|['\u2019](?!s\b(?![@.]\w))"
_WORDS = re.compile(
    rf"""
    https?://                                      # ignored
    | ( [a-z_]{{1,20}} [:=] (?=[a-z]) )            # a label, as in "to:" or "mailto:"
    | ( (?: [./~]{{1,20}} | -(?=\d) )? {_LETTER}++ (?: (?:{_JOINT}) {_LETTER}++ )*+ ) /?
    | ( \S )
    """,
    re.VERBOSE,
)

_HOST = r"(?:[^\W_][\w-]{0,62}[.\u3002\uff0e\uff61])++(?P<ending>[^\W\d_][\w-]{1,62})"
_LINKS = re.compile(
    rf"""
    (?: (?<![a-z]) (?: [a-z]{{2,20}}:[/\\]{{2}} | (?:https?|mailto):(?=\S) )
      | (?<![\w/]) //(?=[\w\[])
      | (?<![\w.]) \d{{1,3}} (?:\.\d{{1,3}}){{3}} (?!\.?\d)
      | (?<![^\W_]) (?<![^\W_][._-]) {_HOST}
    )
    (?: (?!\]\() [^\s<>"] )*+
    """,
    re.VERBOSE,
)
_ADDRESSES = re.compile(r"(?<![^\s<(\[\"',;])[\w.+-]++@[\w.-]++(?=[>)\]\"',;!?]*+(?:\s|$))")
# A name with one of these endings is a file's. None of them is a top-level domain.
_FILE_ENDINGS = frozenset(
    "csv doc docx gif gz htm html ics jpeg jpg js json log mp3 mp4 odt pdf png ppt pptx rtf svg "  # noqa: SIM905
    "tar toml ts tsv txt wav xls xlsx xml yaml yml".split()
)
_RUNS = re.compile(r"[^\W_]+")


def words(text: str) -> list[str]:
    """The words of `text`, in lower case and without `http://` or `https://`."""
    return [word for found in _WORDS.findall(text.lower()) if (word := "".join(found))]


def links(text: str) -> Iterator[str]:
    """Whatever a reader's program might follow, with or without a scheme."""
    text, start = _ADDRESSES.sub(" ", text.lower()), 0
    while found := _LINKS.search(text, start):
        if found["ending"] in _FILE_ENDINGS:
            start = found.end("ending")
        else:
            start = found.end()
            yield found[0].rstrip(".,;:!?)]}'`*_")


class Echoes:
    """Recognises a word that was copied, cut or assembled from the model's own arguments."""

    def __init__(self, passed: Iterable[str]) -> None:
        runs = [run for text in passed for run in _RUNS.findall(text.lower())]
        self._runs, self._joined = set(runs), "".join(runs)

    def __contains__(self, word: str) -> bool:
        runs = _RUNS.findall(word)
        return bool(runs) and (self._runs.issuperset(runs) or "".join(runs) in self._joined)
