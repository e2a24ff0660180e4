"""API keys, JWTs, private keys, and passwords in URLs and connection strings."""

from __future__ import annotations

import re
from collections.abc import Iterator

from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import translated

_TOKENS = bytes(
    ord("w") if bytes([byte]).isalnum() or byte in b"_-.+/" else ord(" ") for byte in range(256)
)
_LONG_TOKEN = b" " + b"w" * 20
_PREFIXED = re.compile(
    rb"""(?<![A-Za-z0-9]) (?:
      sk-(?:proj|ant|svcacct|admin|or)-[\w-]{16,}                 # OpenAI, Anthropic, OpenRouter
    | sk-(?=[a-z_-]{0,24}[A-Z0-9])[\w-]{0,24}?[A-Za-z0-9]{16}[\w-]*
    | sk_(?:live|test)_\w{10,} | rk_(?:live|test)_\w{10,} | whsec_\w{20,}   # Stripe
    | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{22,} | gl(?:pat|rt|dt|ptt)-[\w-]{20,}
    | A(?:KIA|SIA|BIA|CCA)[A-Z0-9]{16}\b                          # AWS
    | AIza[\w-]{30,} | ya29\.[\w-]{20,} | GOCSPX-[\w-]{20,}       # Google
    | x(?:ox[abeprs]|app)-[A-Za-z0-9-]{10,}                       # Slack
    | hooks\.slack\.com/services/[\w/]{20,}
    | SG\.[\w-]{16,64}\.[\w-]{16,}                               # SendGrid
    | SK[0-9a-f]{32}\b | key-[0-9a-f]{32}\b                       # Twilio, Mailgun
    | hf_[A-Za-z0-9]{30,} | gsk_[A-Za-z0-9]{30,} | r8_[A-Za-z0-9]{30,}      # model hosts
    | xai-[A-Za-z0-9]{30,} | pplx-[A-Za-z0-9]{30,} | lsv2_\w{30,} | nvapi-[\w-]{30,}
    | npm_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{30,} | dckr_pat_[\w-]{20,}       # registries
    | do[opr]_v1_[0-9a-f]{40,} | dapi[0-9a-f]{32}\b | hvs\.[\w-]{24,}       # clouds
    | shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32,} | sq0(?:atp|csp)-[\w-]{22,}       # Shopify, Square
    | lin_api_\w{30,} | ntn_\w{30,} | ATATT[\w=-]{30,} | AGE-SECRET-KEY-1[A-Z0-9]{50,}
    | e(?<![_-]e)yJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+(?:\.[\w-]++\.[\w-]++)?   # JWT, JWE
    | e(?<=[_-]e)yJ[A-Za-z0-9]{8,}+\.[\w-]{2,}+\.[\w-]*+
    )""",
    re.VERBOSE,
)
_UNPUNCTUATED = (b"A", b"SK", b"dapi")  # the prefixes above that have no punctuation
_LABEL = re.compile(
    rb"""(?i)(?:(?:(?:api|access|secret|private|account|auth|subscription)[ _-]?key|secret|token)
    ["']?(?:\ {0,3}[:=]\ {0,3}|\ is\ )["']? | bearer\ | authorization["']?:\ ["']?basic\ )\Z""",
    re.VERBOSE,
)
_LABEL_ENDINGS = {b"key", b"ret", b"ken", b"rer", b"sic", b" is"}  # a quick first test
_ID_FIELDS = (b'id": "', b'id":"')
_UUID = re.compile(rb'(?s).{8}-.{4}-.{4}-.{4}-.{12}"')
_PAGING = re.compile(rb"(?i)(?:page|next|continuation|sync)[_-]?token")
_LABELLED = re.compile(rb"[\w.+/~|-]*[\w+/]=*")
_RANDOM = re.compile(rb"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d|[a-z][A-Z]{2}|[a-z]\d{3}")

_URL_PASSWORD = re.compile(rb"://[^\s/:\"\x80\xe1]*+:(?!\d{2,5}[?#,;&)])([^\s/\"\x80\xe1]+)@")
_FIELD_PASSWORD = re.compile(
    rb"""=(?:(?i:(?<=[?&;]password=)|(?<=[?&;]passwd=)|(?<=[?&;]pwd=))|(?<=PASSWORD=))
    ([^\s&;"'\\\x80\xe1]++)""",
    re.VERBOSE,
)
_STAND_IN = re.compile(rb"\$[A-Z_]+|\$?\{.*\}|<.*>|\[[A-Z].*\]|\*+.{0,4}|%s")

_PEM_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_PEM_UNFINISHED_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,40}-{0,4}\Z")
_PEM_FOOTER = re.compile(rb"-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_LONGEST_FOOTER = 52
_PEM_LINES = re.compile(rb"(?:\s*+[A-Za-z0-9+/=]{16,}+)*(?:\r?\n[A-Za-z0-9+/=]++(?![^\r\n\"]))?")


def _labelled(data: bytes, start: int) -> list[Match]:
    """A key with no known prefix, as in `api_key = "..."` or `Bearer ...`."""
    lead = data[start - 40 if start > 40 else 0 : start]
    if not _LABEL.search(lead) or _PAGING.search(lead):
        return []
    value = _LABELLED.match(data, start)
    return [(start, value.end(), "SECRET")] if value and _RANDOM.search(value[0][:64]) else []


def _keys_in(data: bytes, start: int, end: int) -> list[Match]:
    """The keys in one long token."""
    token = data[start:end].rstrip(b".")
    if token.isalnum():
        key = token.startswith(_UNPUNCTUATED) and _PREFIXED.match(data, start)
        if key:
            return [(start, key.end(), "SECRET")]
    elif token[8:24:5] != b"----" or len(token) != 36:  # not a UUID
        key = _PREFIXED.match(data, start)
        keys = [key] if key and key.end() >= end else list(_PREFIXED.finditer(data, start, end))
        if keys:
            return [(key.start(), key.end(), "SECRET") for key in keys]
    label = data[start - 12 if start > 12 else 0 : start].rstrip(b"\"':= ")
    return _labelled(data, start) if label[-3:].lower() in _LABEL_ENDINGS else []


def _private_keys(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each key's start and end, and how far the text was read to find that end."""
    at = data.find(b"V")  # hopping between a rare letter is faster than a search for the header
    while at >= 0 and not data.startswith(b"VATE KEY", at):
        at = data.find(b"V", at + 1)
    if at < 0:
        return
    for header in _PEM_HEADER.finditer(data):
        dashes = data.find(b"-----", header.end())
        if dashes >= 0 and (footer := _PEM_FOOTER.match(data, dashes)):
            yield header.start(), footer.end(), footer.end()
        elif lines := _PEM_LINES.match(data, header.end()):  # a key that was cut short
            read = (len(data) if dashes < 0 else dashes) + _LONGEST_FOOTER
            yield header.start(), lines.end(), read


def find_keys(data: bytes) -> list[Match]:
    found: list[Match] = [(start, end, "SECRET") for start, end, _ in _private_keys(data)]
    tokens = translated(b" %s " % data, _TOKENS)  # an offset here is one more than in `data`
    starts, start = [], len(tokens)
    while (start := tokens.rfind(_LONG_TOKEN, 0, start)) >= 0:  # twice as fast as `find`
        starts.append(start)
    done = 0
    for start in reversed(starts):
        if start < done or (data.endswith(_ID_FIELDS, 0, start) and _UUID.match(data, start)):
            continue
        if keys := _keys_in(data, start, tokens.find(b" ", start + 1) - 1):
            found += keys
            done = keys[-1][1]
    return found


def find_passwords(data: bytes) -> list[Match]:
    return [
        (*match.span(1), "SECRET")
        for anchor, pattern in ((b"@", _URL_PASSWORD), (b"=", _FIELD_PASSWORD))
        if data.find(anchor) >= 0
        for match in pattern.finditer(data)
        if not _STAND_IN.fullmatch(match[1])
    ]


def unbroken(data: bytes) -> Iterator[tuple[int, int, int]]:
    for start, _, read in _private_keys(data):
        yield start, read, 0
    if header := _PEM_UNFINISHED_HEADER.search(data):
        yield *header.span(), 1
