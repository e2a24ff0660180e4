"""Phone numbers. The less a format says by itself, the nearer a cue word must stand."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import amounts, countries, cues
from guardbus_guards.pii._rules.cues import FAR, Cues
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

# Formats that are enough by themselves.
_NATIONAL = re.compile(
    rb"""
      (?:1[ .-]?|001[ .-])? (?: \(\d{3}\)[ .-]{0,3}\d{3}[ .-]{0,3}\d{4}     # North America
                              | \d{3}(?:[.-]\d{3}[ .-]|\ \d{3}[.-]|\ -\ \d{3}\ -\ )\d{4}
                              | [2-9]\d\d[ ./-]\d{3}[ .-]\d{4} )
    | (?:[078][ -]?)? \((?!(?:19|20)\d\d\))0?\d{2,4}\)[ ./-]?\d{2,8}(?:[ .-]\d{2,5}){0,3}  # (area)
    | 0[1-9]\d{0,3} (?:[ ./-]|\ [/-]\ ) \d{2,8} (?:[ .-]\d{2,6}){0,3}       # a trunk prefix
    | 06[ -][1-9]\d?[ -]\d{3}[ -]\d{3,4}                                    # Hungary
    | (?:[078][ -])? \d{3}[ -]\d{3}-\d\d-\d\d | [078]\ \d{3}\ \d{3}\ \d\d\ \d\d  # Russia, Turkey
    | 1[3-9]\d[ -]\d{4}[ -]\d{4}                                            # China
    | [1-9]\d\ 9?\d{4}-\d{4}                                                # Brazil
    | [6-9]\d{4}[ -]\d{5}                                                   # India
    | 3\d\d\ \d{7} | [6-9]\d\d(?:\ \d\d){3} | 5\d\d\ \d{3}\ \d\d\ \d\d       # Italy, Spain, Turkey
    | [2-9]\d\ \d{3}\ \d\d\ \d\d                                            # Spain, Poland
    | 1[38]00\ \d{3}\ \d{3}                                                 # Australia
    """,
    re.VERBOSE,
)
_EXIT_CODE = re.compile(rb"(?!\d{6}|.{0,3}\.)(?:00|011)")
_SWEDISH = re.compile(rb"0[1-9]\d{0,2}-\d{2,3}(?: \d\d){1,2}")
# No label outweighs these: "Orders: (415) 555-0132" names a department.
_UNMISTAKABLE = re.compile(rb"\([2-9]\d\d\) ?\d{3}-\d{4}|1-8\d\d-\d{3}-\d{4}")
_SERIES = re.compile(
    rb"[1-7]00[ .-]\d00[ .-]\d{1,2}00|0\d0 0\d0 0\d0|\d\d \d\d 20[0-3]\d .*|[01]{4}(?: [01]{4})+"
)
# Formats that are something else far more often.
_LOOK_ALIKE = re.compile(
    rb"""
      (?:19|20)\d\d (?:[ /-]{1,3}(?:19|20)\d\d)+          # years
    | (?:19|20)\d\d (?:0[1-9]|1[0-2]) [0-3]\d - \d{6}     # a date and a time
    | (?:0\d|1\d|2[0-4])\.?[0-5][05] \ ?-\ ? (?:0\d|1\d|2[0-4])\.?[0-5][05]  # opening hours
    | (?:19|20)\d\d [./-] \d{3,5}                          # the 1689th of a year
    | \d{1,3}+(?:[ .]\d00)?(?:[ .]000)+ | \d[ .]\d{3}[ .]\d{3}  # round amounts and millions
    | \d++\.\d+ | \d{1,3}(?:\ \d{3})+\.\d\d?               # amounts
    | \d{5}-\d{4} | \d{3}-\d\d-\d{4}                      # ZIP+4, SSN
    | \d{1,2}(?:\.\d{1,2}){3,}(?<!\d\d\.\d\d\.\d\d)       # a version
    """,
    re.VERBOSE,
)
_BARE_LOOK_ALIKE = re.compile(
    rb"""
      (?:19|20)\d\d (?:0[1-9]|1[0-2]) [0-3]\d (?:\d{6})?    # a date, perhaps with a time
    | 1[4-9]\d{8} (?:\d{3})?                              # Unix time
    | \d{3}0{4,}+ (?<=00000)                              # round amounts
    """,
    re.VERBOSE,
)
_NOT_DIGITS = b" ()+./-\x96"  # all that a run can hold
_HYPHENS = bytes.maketrans(b"\x96", b"-")
_SIGNED_AMOUNT = re.compile(rb"\+ ?(?:\d{1,3}(?:[ .]\d{3})+|\d+)(?:\.\d+)?")
# A trunk prefix, unless it is a padded id after its label or in a file's name, or a Chinese mobile.
# Digits that count up or down are a program's alphabet.
_BARE_NATIONAL = re.compile(
    rb"(?!01234567|09876543)"
    rb"(?:0[1-9]\d{9}|(?<![a-z]{3} )0[1-9]\d{8}|(?<=\xe1)1[3-9]\d{9})(?!\d|\.[a-z])"
)
_WRAPPED = re.compile(rb"[=:] ?[A-Za-z.]++\(\Z")
# What a signature or a contact list has before a number.
_INTRODUCTION = re.compile(
    rb"""(?:
      @[\w.-]+\.[a-z]+ (?:\ (?:or|and)(?:\ on|\ at)?\ | \ ?[,;|/\t]\ ?)           # an address
    | \ [A-Z][a-z]++\ at\                                                       # a name
    | :\ (?<=[pfmtPFMT]:\ ) (?<![^\ \n].:\ )                                    # an initial
    ) \Z""",
    re.VERBOSE,
)
_AFTER_NOUN = re.compile(rb" (?!from |and |was |via )[a-z_]{3,}+[ (]\Z")  # "payment 4155550132"
_PHONE_CUES = frozenset({"phone", "call", "owner", "help"})
_OTHER_LABELS = frozenset({"thing", "id", "account", "version"})
_ICONS = tuple(icon + rest for icon in "☎✆📞📱" for rest in ("", " ", "\ufe0f ", ": "))
_FIELD_NAME_ENDS = (b"=", b'":', b'": ', b'":"', b'": "')
_WORD_END = re.compile(rb"\d(?=[ /])")
EXTENSION = re.compile(
    rb"(?i:,?+ ?+(?=[xep])(?:x|ext\.?|extn\.?|extension|poste):? ?|;ext=)\d{1,6}(?!\d)"
)
NORTH_AMERICAN = re.compile(
    rb"\+1[ -](?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4}(?:%s|(?![\w-]))" % EXTENSION.pattern
)


def _digits(value: bytes) -> bytes:
    return value.translate(None, _NOT_DIGITS)


def extended(data: bytes, end: int) -> int:
    """Where a number ends, with its extension if it has one."""
    extension = EXTENSION.match(data, end)
    return extension.end() if extension else end


def _is_cued(near: Cues, reach: int) -> bool:
    """Whether a phone word stands within `reach` words, and nearer than any other label."""
    if _PHONE_CUES.isdisjoint(near):
        return False
    if near.get("phone") == 0 or near.get("call") == 0:
        return True
    other = near.get("other", FAR)
    call = near.get("call", FAR)
    return (
        near.get("phone", FAR) < min(other, reach + 1)
        or call < min(other, 6 if 0 in (near.get("at"), near.get("number")) else reach)
        or (near.get("number", FAR) < 2 and near.get("owner", FAR) < min(other, reach))
    )


def _is_invited(near: Cues) -> bool:
    """Whether the cues are as in "contact us about your order at ...", despite another label."""
    return near.get("at") == 0 and ("call" in near or "phone" in near or "help" in near)


def _without_next_number(value: bytes) -> bytes:
    """Cut an overlong international number at the last space that gives it the right length."""
    for word in reversed(list(_WORD_END.finditer(value))):
        if countries.fit(_digits(value[: word.end()])) == 0:
            return value[: word.end()]
    return value


def _is_plain_international(value: bytes, digits: bytes, fit: int | None, *, signed: bool) -> bool:
    """Whether this is surely no signed amount or coordinate."""
    if len(value) == len(digits) + 1:
        is_number = digits.endswith(b"000000") or not digits.strip(b"01")  # round, or binary
        return fit is not None and abs(fit) < len(digits) - 9 and not is_number
    if not signed:
        if len(digits) >= 10:
            return not digits.startswith(b"0")
        return fit is not None and -1 <= fit <= 0
    if value.count(b".") == 1:
        return fit == 0 and value.startswith(b"+1.")  # as domain registries write it
    return fit == 0 and len(digits) >= 10 and not digits.endswith(b"000000")


def international(view: View, start: int, end: int) -> Match | None:
    """Match a run that starts with a plus. Other numbers may follow the phone number in the run."""
    value = view.data[start : end if end - start < 40 else start + 40]
    digits = value.translate(None, _NOT_DIGITS)
    fit = countries.fit(digits) if len(digits) > 9 or len(value) > len(digits) + 1 else None
    if fit and fit > 0:
        value = _without_next_number(value)
        digits = _digits(value)
        fit = countries.fit(digits)
    if not 7 <= len(digits) <= 15:
        return None
    signed = _SIGNED_AMOUNT.fullmatch(value) is not None
    is_plain = _is_plain_international(value, digits, fit, signed=signed)
    if not (is_plain or _is_cued(cues.before(view, start + 1), 2)):
        return None
    end = start + len(value)
    if signed and amounts.has_unit(view, start, end):
        return None
    start += value.startswith(b"(") and b")" not in value
    return start, extended(view.data, end), "PHONE"


def _is_plain(value: bytes, digits: int) -> bool:
    """Whether the way that the digits are grouped is enough."""
    if digits <= 13 and _NATIONAL.fullmatch(value):
        if digits > 9 or (digits == 9 and not value[:4].isdigit()):
            return not _SERIES.fullmatch(value)
        return value[:1] == b"(" or bool(_SWEDISH.fullmatch(value))
    if digits <= 10 or not (exit_code := _EXIT_CODE.match(value)):
        return False
    return countries.fit(_digits(value[exit_code.end() :])) == 0


def _has_other_signs(data: bytes, start: int, end: int, other: int) -> bool:
    """What stands in for a cue word, when another label stands `other` words away."""
    if other == FAR and (bare := _BARE_NATIONAL.match(data, start)) and bare.end() == end:
        return True
    low = start - 32 if start > 32 else 0
    return other > 2 and bool(EXTENSION.match(data, end) or _INTRODUCTION.search(data, low, start))


def _is_suggested(data: bytes, start: int, end: int, digits: int, near: Cues) -> bool:
    """Whether the context suggests a phone number, though no phone word directly labels it."""
    if data.endswith(_FIELD_NAME_ENDS, 0, start):  # its own name counts, and not its neighbours
        return digits >= 9 and _is_cued(near, 1)
    if data[start - 1] == ord("(") and data[start - 2 : start - 1].isalpha():
        # So does a function's, unless it only wraps a field's value, as in `phone=Some(...)`.
        is_value = "phone" in near and _WRAPPED.search(data, max(start - 24, 0), start)
        return digits >= 9 and (_is_cued(near, 2) if is_value else near.get("call") == 0)
    if not 9 < digits < 12:
        return _is_cued(near, 1 + (digits >= 9) + 2 * (digits < end - start))
    # Most countries' numbers have this length and few counts do, so a cue reaches further.
    if _is_cued(near, 9) and (
        digits < end - start
        or _is_cued(near, 2)
        or not _AFTER_NOUN.search(data, max(start - 24, 0), start)
    ):
        return True
    return _is_invited(near) or _has_other_signs(data, start, end, near.get("other", FAR))


def judge(view: View, start: int, end: int) -> str | None:
    """Judge digits in groups, without a plus."""
    value = view.data[start:end].translate(_HYPHENS)
    digits = len(value.translate(None, _NOT_DIGITS))
    if digits < (8 if value[0] in b"0(" else 9) or not _is_plain(value, digits):
        return judge_by_cues(view, start, end, digits)
    if _UNMISTAKABLE.fullmatch(value):
        return "PHONE"
    if cues.nearest(view, start) in _OTHER_LABELS and "phone" not in cues.around(view, start, end):
        return None
    is_amount = amounts.has_unit(view, start, end)
    return None if is_amount and not _is_cued(cues.before(view, start), 2) else "PHONE"


def judge_by_cues(view: View, start: int, end: int, digits: int = 0) -> str | None:
    """Judge a number by nearby words alone. Pass its count of `digits` if it has separators."""
    digits = digits or end - start
    near = cues.before(view, start)
    if near.get("phone") != 0:
        near = cues.with_trailing(near, view, end)
    if not view.text.isascii() and digits > 7 and view.text.endswith(_ICONS, 0, start):
        near = {"phone": 0}
    elif not 9 < digits < 12 and _PHONE_CUES.isdisjoint(near):
        return None
    is_named = near.get("phone") == 0
    if is_named and digits >= 10:
        return None if amounts.is_money(view, start, end) else "PHONE"
    if not (is_named or _is_suggested(view.data, start, end, digits, near)):
        return None
    if amounts.has_unit(view, start, end):
        return None
    if is_named and digits >= 8:
        return "PHONE"
    if digits == end - start:
        return None if _BARE_LOOK_ALIKE.fullmatch(view.data, start, end) else "PHONE"
    return None if _LOOK_ALIKE.fullmatch(view.data[start:end].translate(_HYPHENS)) else "PHONE"


def judge_leading(view: View, start: int, end: int) -> str | None:
    """Judge the start of a run that is too long to be one number."""
    return "PHONE" if _is_cued(cues.before(view, start), 1) else None


def judge_dotted(view: View, start: int, end: int) -> str | None:
    """Judge a number in the shape of an IP address, such as 02.123.45.67."""
    return "PHONE" if cues.before(view, start).get("phone") == 0 else None
