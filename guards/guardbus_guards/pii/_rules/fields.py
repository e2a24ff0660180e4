"""One grammar for a labelled value in any syntax: a name, a link and the value.

The link is what ties the two, such as `=`, `": "`, `>`, `" value="` or ` is `. It also says how
sure it is that a literal follows. Whether that is a secret is for `labelled` to say.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from string import ascii_letters, digits
from typing import Literal, TypeAlias

from guardbus_guards.pii._rules import anchors, labels
from guardbus_guards.pii._view import View

#: "delimited": quotes or tags enclose it. "setting": it is bare where there are no variables, as in
#: a shell or a URL. "bare": it may be code. "loose": it may not be the label's value at all.
Form: TypeAlias = Literal["delimited", "setting", "bare", "loose"]

LOOKAHEAD = 32  # past a field's `read`
LONGEST_DELIMITED = 256
LONGEST_LINK = 140

# Where a name may end. All that is known of it here is its last letters.
_END = rb"(?:rd|wd|ss|pw|se|de|sk|et|ey|en|ig|th|on|ls)"
_EQUALS = re.compile(
    rb"""= (?<![^A-Z\d\ "'?\]dswektyngh]=) (?<![^A-Z\ "'\]dswektyngh]\ =)
    (?: (?<=END=) | (?<=END[\ "'?\]]=) | (?<=END["'\]]\ =) | (?<=END["']\]=)
      | (?<=[A-Z\d]=) | (?<=[A-Z\ \]]\ =) | (?<=[sn_]id=|ure=) )""".replace(b"END", _END),
    re.VERBOSE,
)
_TAG = re.compile(rb"<[\w:.-]{2,48}+(?<=%s|[A-Z][A-Z])" % _END)
_IDENTIFIED_BY = re.compile(rb"Y(?<=FIED BY|word BY)")
_PASSWORD = re.compile(rb"wor(?<=sswor)[dt]\w{0,24}+")
_IN_CAPITALS = re.compile(rb"W(?<=PASSW)(?:OR)?D\w{0,24}+")
_BEFORE_VALUE = re.compile(rb"""[A-Za-z](?=["']?,?\s++value\Z)""")
_EQUALS_SIGN, _SPACE, _W = b"= w"
_LETTERS = ascii_letters.encode()
_NAME_CHARACTERS = f"{ascii_letters}{digits}_.-".encode()
_AFTER_NAME = b" \t\"'`*?[]"
_SECOND_WORDS = frozenset(b"key Key KEY token Token TOKEN BY".split())  # as in "API key"

_LINK = re.compile(
    rb"""(?:
    # Both name and value are data, as in <add key="Password" value="..."/>.
      (?P<pair>
        ["']? (?:,|:?\ ?\{(?:[^{}]{0,90}?(?=default))?)? \s{0,40}+
        (?: (?:[\w:-]{1,20}+=|"[Tt]ype":\ ?) "[^"\n]{0,30}+",?\s{1,40}+ ){0,2}?
        (?<![\w.-]) ["']? (?i:(?:parameter|[a-z]{1,8}:)?value|content|default(?:value)?) ["']?
        \ {0,20}+[:=]\ {0,3}+
      | "\r?\n\r?\n (?=\w) )                                      # a part of a multipart form
    | (?P<element>
        (?: :?</[\w-]{1,16}+>\s{0,40}+
            <(?i:(?:[a-z-]{1,12}-)?value|string|(?P<cell>td|dd))[^<>]{0,40}+
          | (?P<attribute>["'])? (?:\ [\w:-]{1,20}+="[^"\n]{0,120}+"){0,3}+ )
        >\s{0,40}+ (?:<value>|<code>|<!\[CDATA\[)? )
    | (?P<second> (?<=[aA]uth) (?:\ ?=\ ?\w{0,20}+)? \(["'][^"'\n]{1,40}+["'],\ ? (?=["']) )
    | ["'`]? (?:\[\d{0,4}\]|\]|\*\*|\?)?
      (?: (?: (?::\ ?|\ As\ |\ ) (?:&'static\ )?[A-Za-z&][\w.\[\]&'?]{2,16}+   # a type
              (?:\ \|\ None)?
            | \ \{\ get;[a-z;\ ]{1,16}+\} ) (?=\ =\ [a-z]?["'`SF]) )?
      (?P<sign> [\ \t]{0,40}+ (?::=|=>|<-|\|\|=|[?!=]==?|=|:-(?=\w)|:(?![:/]))
                (?:\*\*?(?=\ )|</(?:b|strong)>)? [\ \t\x96]{0,40}+ (?:<code>)? )
      (?: (?P<block> [|>][-+]?\r?\n\ {1,24}+ | (?<=:\ ) (?:&[a-z_-]{1,24}+|!!str)\ (?=\w) )
        | (?P<doubt> (?<=:) \r?\n[\ \t]{0,24}+ (?=[^\s:"']{6,24}+(?!:)) | \[ (?=["'])
            | (?<==) \{ (?![a-z_.]++[!:(\[}]) )
        | (?: (?:Secret\w{0,6}|\[\]byte|String::from|Some|sensitive|new\ String)\(  # a wrapper
            | Field\((?:default=)? | ConvertTo-SecureString\ (?:-String\ )? | string\(\d{1,3}\)\x20
            | \{ (?=["'][^"'\n]{1,24}+["']\}) | (?<![:=]:) (?<!:\ ) [(\\]?\r?\n[\ \t]{1,24}+
            | [A-Za-z$][\w.$?]{2,40}+ (?:[(\[]["':][\w.:-]{1,40}+["']?[)\]])?   # or it is a default
              \ (?:\|\||\?[?:]|or)\x20
          ) (?=b?["']) )?
    | (?P<argument> ["'],\ ?b? (?=["']) ) | (?P<setter> [({] (?=["']) )
    | ["'`*]{0,2} (?: (?:\ (?:for|of|on|to)(?:\ [\w.@'-]{1,24}+){1,4}?)?                # in prose
                      (?: :\ | [\ \x96](?:is|was)(?:\ now|\ set\ to)?:?[\ \x96] )
                    | \ (?:(?:re)?set\ |changed\ )?to:?\ | (?<=')s\ | \ [-\x96]>?\ | \ [07]\x20
                    | \.{4,40}+ | \ {1,40}+\|\ {0,40}+ | \|\ {1,40}+ | [\ \t\x96]{1,40}+ )
    )
    (?: (?:[brufLNE@]|u8)? (?P<quote>["'`]) (?:(?P=quote){2}(?=\w))? | \x80 )?
    (?P<scheme> (?i:bearer|basic|token|api-?key|key|bot|oauth|ssws|ntlm|negotiate)[\ \x96] (?=\w) )?
    """,
    re.VERBOSE,
)
# A bare value runs up to the next field, and may hold the signs that part fields elsewhere.
_BARE = re.compile(
    rb"""(?: [^\s"'`<&;,(){}\]?|\x80\xe1]++ | <(?!/|[a-z]{1,6}/?>) | ['`](?=\w)
           | [&,(?|](?![\w.\[\]-]{1,24}+=|[&|]) | ;(?![\w\ ]{1,24}+=) | \{(?![\w.]{1,32}+[:=])
           | [)\]}](?![.:;,)\]}(\[]) )*+ \(?""",
    re.VERBOSE,
)
_START_OF_KEY = re.compile(rb"""[^\s"'<]{8}""")
_START_OF_PASSWORD = re.compile(
    rb"""(?!\$\{|<[a-z]{2,8}>|[A-Za-z]{2,4}(?::\s|=["']\w)|(?<=[dD] )(?i:passw(?:or)?d) )"""
    rb"""\S(?:\S\S|(?<=["'>].))"""
)
_CELL = re.compile(rb"""[^\s"'`<,;|)\x80\xe1]{1,%d}""" % LONGEST_DELIMITED)
_TRAILING = b",;.)]}>&|\x96"
_IN_ELEMENT = re.compile(rb"([^\n<]*+(?:<(?!/)[^\n<]*+){0,2}?)\s{0,20}+</")
_UP_TO_SEMICOLON = re.compile(rb"(?: [^\s;=\"']++){1,3}(?=;)")
# The quote ended a string that holds the label, as in `"password=" + word + "&"`.
_AFTER_STRING = re.compile(
    rb"""[\s"'`]|[),;\]}]++[\s"'.:]|[+.%][\s$(]|[+,][\w.()]{1,24}+[+,]["']"""
)
_IS_NO_LITERAL = re.compile(rb"[A-Za-z0-9]| % |\.format\(")  # the next string opens, or a template
_DOUBLED = re.compile(rb"''\w")
_FIRST_OF_TWO = re.compile(rb"""[^"'\n]{0,24}+["'], ?["']""")  # user, password = "ann", "..."
_NEXT_FIELD = re.compile(rb"[&;] ?[\w ]{1,24}+=| [\w.-]{1,24}+=| -")
_AFTER_FIELD = re.compile(rb"(?:[\n?&;]|=[^\s,]*+ |; )\Z")
_NAMING_ATTRIBUTE = re.compile(rb"""(?i)(?:name|key)=["']\Z""")
_AS_DATA = re.compile(rb"""(?i)(?:name|key)(?:["']?: ?|=)["']?\Z""")
_CLOSING_TAG = re.compile(rb"</(?:\w++:)?\Z")
_SETTER = re.compile(rb"(?i)(?:.*\.)?(?:set|with)\w+|.*\.(?:password|api_?key|client_?secret)")
_OPENS_PAIR = (b"(", b"[", b"{", b"(b", b'("', b"('")
_EXPORTS = (b"ENV ", b"ARG ", b"setenv ", b"SetEnv ", b"export ")
_OF_OBJECT = (b"self.", b"this.", b"cls.")


class Field:
    """`data[start:end]` is the value. The text up to `read` was needed to find its end."""

    __slots__ = ("end", "form", "has_scheme", "name", "read", "sign", "sort", "start")

    def __init__(
        self,
        name: bytes,
        sort: str,
        start: int,
        form: Form,
        sign: bytes = b"",
        has_scheme: bool = False,
    ) -> None:
        self.name = name
        self.sort = sort
        self.start = self.end = self.read = start
        self.form = form
        self.sign = sign
        self.has_scheme = has_scheme

    def take_bare(self, data: bytes) -> None:
        if bare := _BARE.match(data, self.start):
            self.end = self.start + len(bare[0].rstrip(_TRAILING))
            if bare.end() > self.read:
                self.read = bare.end()

    def take_cell(self, data: bytes) -> None:
        cell = _CELL.match(data, self.start)
        self.end = self.read = cell.end() if cell else self.start

    def take_quoted(self, view: View, quote: int) -> bool:
        """Take the string that opens at offset `quote`. False if it may have been cut short."""
        data, start = view.data, self.start
        if _AFTER_STRING.match(data, start):
            return True
        opening, limit = view.width(quote), start + LONGEST_DELIMITED
        end = data.find(data[quote], start, limit)
        # An escaped quote is spelt wider than the one that opened the string.
        while (
            end >= 0 and (width := view.width(end)) > opening and width % (2 * opening) != opening
        ):
            end = data.find(data[quote], end + 1, limit)
        while end >= 0 and _DOUBLED.match(data, end):  # as SQL and YAML escape one
            end = data.find(b"'", end + 2, limit)
        if not self._is_closed(data, end):
            return False
        if _IS_NO_LITERAL.match(data, end + 1):
            self.end = start
        return True

    def take_content(self, data: bytes) -> bool:
        """Take an element's content as the value. False if its closing tag was not seen."""
        inside = _IN_ELEMENT.match(data, self.start, self.start + LONGEST_DELIMITED)
        value = inside[1].rstrip().removesuffix(b"]]>") if inside else b""
        is_closed = self._is_closed(data, self.start + len(value) if inside else -1)
        self.read = max(self.read, inside.end() if inside else 0)
        return is_closed

    def _is_closed(self, data: bytes, end: int) -> bool:
        limit = self.start + LONGEST_DELIMITED
        line_end = data.find(b"\n", self.start, limit if end < 0 else end)
        if end >= 0 > line_end:
            self.end = self.read = end
            return True
        self.read = limit if line_end < 0 else line_end
        return False


def password_ends(data: bytes) -> list[int]:
    """Where each name with the word "password" ends. It needs no sign after it."""
    words = chain(
        _PASSWORD.finditer(data) if _W in data else (), anchors.matches(_IN_CAPITALS, data, b"SW")
    )
    return list(map(re.Match.end, words))


def name_ends(data: bytes, colons: list[int]) -> list[int]:
    """Where any other name that labels a secret may end."""
    equals = map(re.Match.start, _EQUALS.finditer(data)) if _EQUALS_SIGN in data else ()
    names = chain(anchors.matches(_TAG, data, b"<"), anchors.matches(_IDENTIFIED_BY, data, b"BY"))
    ends = list(map(re.Match.end, names))
    for at in (*colons, *equals):
        if data[at - 6 : at] == b" value":  # the name is data, on the line before
            ends += map(re.Match.end, _BEFORE_VALUE.finditer(data, max(at - 64, 0), at))
        elif data[at - 1] in _AFTER_NAME:
            lead = data[at - 48 if at > 48 else 0 : at]
            at -= len(lead) - len(lead.rstrip(_AFTER_NAME))
        ends.append(at)
    return ends


def _is_setting(data: bytes, field: Field, name_start: int) -> bool:
    """Whether an unquoted value after `=` is written as in a shell or a URL, and not as code."""
    name = field.name
    if name.startswith(_OF_OBJECT):
        return False
    if name.startswith(b"-") or data[name_start - 1 : name_start] in (b"?", b"&", b";"):
        return True
    if data.startswith((b",", b")"), field.end):  # a keyword argument
        return False
    return bool(
        not name_start
        or name.isupper()
        or name.find(b".") > 0
        or _NEXT_FIELD.match(data, field.end)
        or _AFTER_FIELD.search(data, max(name_start - 40, 0), name_start)
    )


def _in_element(data: bytes, link: re.Match[bytes], field: Field, name_start: int) -> Field | None:
    if link["attribute"]:
        if not _NAMING_ATTRIBUTE.search(data, max(name_start - 6, 0), name_start):
            return None
    elif _CLOSING_TAG.search(data, max(name_start - 24, 0), name_start):
        return None
    field.form = "loose" if link["cell"] else "delimited"
    if not field.take_content(data):
        field.take_bare(data)
        if field.end - field.start < LONGEST_DELIMITED - 24:  # as in "login <password> now"
            field.end = field.start
    return field


def _is_data(data: bytes, name_start: int) -> bool:
    """Whether a name is itself a value, as in `name: DB_PASSWORD`."""
    return bool(_AS_DATA.search(data, max(name_start - 16, 0), name_start))


def _is_sure(data: bytes, link: re.Match[bytes], name: bytes) -> bool:
    """Whether the string after this link is surely the name's value."""
    if link["pair"]:  # unlike f(password, value="a")
        return link[0].startswith((b'"', b"'", b":")) or _is_data(data, link.start() - len(name))
    if link["setter"]:
        return bool(_SETTER.fullmatch(name))
    return name.isascii() and not (link["argument"] or link["doubt"])


def _quoted(view: View, link: re.Match[bytes], field: Field, name_start: int) -> Field | None:
    data, quote = view.data, link.start("quote")
    if link["argument"] and not data.endswith(_OPENS_PAIR, 0, max(name_start - 1, 0)):
        return None
    is_last_name = field.sign == b" = " and data.endswith(b", ", 0, name_start)
    if is_last_name and (first := _FIRST_OF_TWO.match(data, field.start)):
        field.start = field.end = field.read = first.end()
        quote = first.end() - 1
    if not field.take_quoted(view, quote):
        field.take_bare(data)
    elif _is_sure(data, link, field.name):
        field.form = "delimited"
    return field


def _end_setting(data: bytes, field: Field, name_start: int) -> None:
    """A connection string's value may hold spaces, and a URL's ends at its fragment."""
    rest = _UP_TO_SEMICOLON.match(data, field.end, field.end + LOOKAHEAD - 2)
    if rest and data.endswith((b";", b"; "), 0, name_start):
        field.end = field.read = rest.end()
    elif field.sort != labels.PASSWORD and data.endswith((b"?", b"&"), 0, name_start):
        fragment = data.find(b"#", field.start, field.end)
        field.end = fragment if fragment > 0 else field.end


def _unquoted(data: bytes, link: re.Match[bytes], field: Field, name_start: int) -> Field | None:
    sign = field.sign
    if sign == b" :" or (sign == b":" == data[name_start - 1 : name_start]):  # a symbol, or an ARN
        return None
    if sign == b" : " and data.endswith(b"? ", 0, name_start):  # a choice between two values
        return None
    field.take_bare(data)
    if link["doubt"] or not field.name.isascii():
        return field
    if not sign:
        if (link["pair"] and _is_data(data, name_start)) or data.endswith(_EXPORTS, 0, name_start):
            field.form = "setting"
    elif link["block"] or sign == b":-":
        field.form = "setting"
    elif sign == b"=" and _is_setting(data, field, name_start):
        field.form = "setting"
        _end_setting(data, field, name_start)
    else:
        field.form = "bare"
    return field


def _phrase(lead: bytes, name: bytes) -> bytes:
    """A name with the word before it, as in "API key"."""
    before = lead[: -len(name) - 1]
    return lead[max(len(before.rstrip(_LETTERS)), len(before) - 15) :]


def at(view: View, ends: Iterable[int]) -> Iterator[Field]:
    """The fields whose names end at these offsets, which are in order. Values hold no names."""
    data, done = view.data, 0
    for end in ends:
        if end < done:
            continue
        lead = data[end - labels.LONGEST if end > labels.LONGEST else 0 : end]
        name = lead[len(lead.rstrip(_NAME_CHARACTERS)) :]
        is_second = name in _SECOND_WORDS and lead.endswith(b" " + name)
        sort = labels.sort_of(_phrase(lead, name) if is_second else name)
        if not (sort or lead[-2:].isascii()):
            name, sort = lead[-2:], labels.sort_of_foreign(view.text[max(end - 12, 0) : end])
        if not sort or not (link := _LINK.match(data, end)):
            continue
        start, sort = link.end(), labels.PASSWORD if link["second"] else sort
        enough = _START_OF_PASSWORD if sort == labels.PASSWORD else _START_OF_KEY
        if start - end > LONGEST_LINK or not enough.match(data, start):
            continue
        field: Field | None
        field = Field(name, sort, start, "loose", link["sign"] or b"", bool(link["scheme"]))
        if link["element"]:
            field = _in_element(data, link, field, end - len(name))
        elif link["quote"]:
            field = _quoted(view, link, field, end - len(name))
        else:
            field = _unquoted(data, link, field, end - len(name))
        if field:
            yield field
            if _SPACE not in data[field.start : field.end]:
                done = field.end - 2 * (field.form != "delimited")  # which keeps the cost linear
