"""Where a text that is still growing can be cut, so that no later text changes what came before."""

from __future__ import annotations

import re
from collections.abc import Iterator

from guardbus_guards.pii._escapes import UNFINISHED
from guardbus_guards.pii._rules import digits, emails, ibans, secrets
from guardbus_guards.pii._view import View

# No value runs across these, unless its rule reports it as unbroken. A tab is no break, as
# the `t` of `\t` may turn out to start an address.
_BREAKS = re.compile(rb'[ \n"\x80\xe1]')
_MAY_BE_UNBROKEN = re.compile(rb"[0-9+(]|[A-Z][A-Z] ")
_BEFORE_IBAN = 24  # where its label may stand
_AROUND_AT = 2 * emails.UNSPACED_REACH


def _is_clear_of_addresses(data: bytes, cut: int) -> bool:
    """A Chinese or Thai letter is a break too, unless it may be part of an e-mail address."""
    ahead = cut + emails.UNSPACED_REACH
    return ahead < len(data) and b"@" not in data[max(cut - _AROUND_AT, 0) : ahead + 1]


def _unbroken(view: View, data: bytes, after: int) -> Iterator[tuple[int, int, int]]:
    skip = max(after - _BEFORE_IBAN, 0)  # no number runs across an earlier cut
    for rule in (digits, ibans) if _MAY_BE_UNBROKEN.search(data, after) else ():
        for start, end, lookahead in rule.unbroken(data[skip:]):
            if skip + end > after:
                yield skip + start, skip + end, lookahead
    yield from secrets.unbroken(view)


def cuts(view: View, after: int) -> Iterator[int]:
    """The safe offsets past `after` in a view's `data`, last first."""
    data = view.data
    if unfinished := UNFINISHED.search(data, max(len(data) - 48, after)):
        data = data[: unfinished.start()]
    limit = len(data)
    whole: list[tuple[int, int]] = []
    for start, end, lookahead in _unbroken(view, data, after):
        if end + lookahead > len(data):
            limit = min(limit, start)
        elif end > after:
            whole.append((start, end))
    whole.sort(key=lambda span: span[1])
    for cut in reversed([found.end() for found in _BREAKS.finditer(data, after, limit)]):
        while whole and whole[-1][1] > cut:
            limit = min(limit, whole.pop()[0])
        if cut <= limit and (data[cut - 1] != 0xE1 or _is_clear_of_addresses(data, cut)):
            yield cut
