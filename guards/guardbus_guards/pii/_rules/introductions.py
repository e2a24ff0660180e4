"""The label of a long random value, when no link that `fields` knows ties the two together.

Such a value is so likely to be a key that it is enough for a key's name to stand before it, with
only signs, markup and a few empty words in between.
"""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import labels

REACH = 120
_STEM = re.compile(rb"(?:key|token|secret|credential)s?|bearer")
_START_OF_NAME = re.compile(rb"(?:[A-Za-z]{1,12} (?=[A-Za-z]{3,7}\Z))?[\w.-]{1,48}\Z")
_REST_OF_NAME = re.compile(rb"(?:[_.-]|[A-Z\d])[\w.-]*+|(?![a-z])")
_GAP = re.compile(
    rb"""(?i)(?: [^\w<(;\xe0\xe1]++ | </?[a-z]{1,6}+(?:\ [^<>]{1,60}+)?>
      | \((?:[a-z\ ]{1,24}+\))? | <<-?\w++
      | (?:for|of|from)(?:\ [\w.'-]{1,24}+){1,4}? (?=:|\ is\b)
      | (?: [bru]|is|was|are|to|as|now|set|here|below|provided|used|created|generated|new|key|value
          | string|str|body|data|default|android|base64 )\b
    )*+""",
    re.VERBOSE,
)
_PARTED = re.compile(rb"""[^:=>"',\n]*+[,\n]|["'](?:,?\s*\n|, ?\Z)""")  # as the items of a list are
# OAuth's grant or the key of an Azure function, and a header with any scheme.
_IN_HTTP = re.compile(rb"""(?:[?&]code=|[Aa]uthorization["']?: ?["']?[\w-]{3,24} (?:\w++:)?)\Z""")


def introduces_key(lead: bytes) -> bool:
    """Whether `lead`, the `REACH` characters before a value, names the value as a key."""
    for stem in reversed(list(_STEM.finditer(lead.lower()))[-2:]):
        rest = _REST_OF_NAME.match(lead, stem.end())
        if not rest or not _GAP.fullmatch(lead, rest.end()) or _PARTED.match(lead, rest.end()):
            continue
        name = _START_OF_NAME.search(lead, max(stem.end() - labels.LONGEST, 0), stem.end())
        if name and labels.names_key(name[0].rstrip(b"sS"), rest[0]):
            return True
    return bool(_IN_HTTP.search(lead))
