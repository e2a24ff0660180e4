"""Secrets that are known by their format: API keys, JWTs, private keys and passwords in URLs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set

from guardbus_guards.pii._rules import anchors, labelled, labels
from guardbus_guards.pii._rules.literals import is_stand_in
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

_TOKENS = bytes(
    ord("w") if bytes([byte]).isalnum() or byte in b"_-.+/~\x96" else ord(" ")
    for byte in range(256)
)
_LONG_TOKEN = b" " + b"w" * 20
_PREFIXED = re.compile(
    rb"""(?<![A-Za-z0-9]) (?:
      sk-(?:proj|ant|svcacct|admin|or)-[\w-]{16,}                 # OpenAI, Anthropic, OpenRouter
    | sk-(?=[a-z_-]{0,24}[A-Z0-9])[\w-]{0,24}?[A-Za-z0-9]{16}[\w-]*
    | sk_(?:live|test|prod|org)_\w{10,} | rk_(?:live|test|prod)_\w{10,} | whsec_\w{20,}  # Stripe
    | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{22,} | gl(?:pat|rt|dt|ptt)-[\w-]{20,}
    | A(?:KIA|SIA|BIA|CCA)[A-Z0-9]{16}\b                          # AWS
    | ABSK[A-Za-z0-9+/\x96]{32,}+={0,2} | bedrock-api-key-[A-Za-z0-9+/\x96]{20,}+={0,2}
    | AIza[\w-]{30,} | ya29\.[\w-]{20,} | GOCSPX-[\w-]{20,}       # Google
    | x(?:ox[abeprs]|app)-[A-Za-z0-9-]{10,}                       # Slack
    | hooks\.slack\.com/services/[\w/]{20,}
    | discord(?:app)?\.com/api/webhooks/\d{16,}/[\w-]{40,}        # bots
    | A(?<=\d{8}:A)A[\w-]{33}(?![\w-])
    | SG\.[\w-]{16,64}\.[\w-]{16,}                               # SendGrid
    | SK[0-9a-f]{32}\b | key-[0-9a-f]{32}\b                       # Twilio, Mailgun
    | hf_[A-Za-z0-9]{30,} | gsk_[A-Za-z0-9]{30,} | r8_[A-Za-z0-9]{30,}      # model hosts
    | xai-[A-Za-z0-9]{30,} | pplx-[A-Za-z0-9]{30,} | lsv2_\w{30,} | nvapi-[\w-]{30,}
    | npm_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{30,} | dckr_pat_[\w-]{20,}       # registries
    | do[opr]_v1_[0-9a-f]{40,} | dapi[0-9a-f]{32}\b | hvs\.[\w-]{24,}       # clouds
    | shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32,} | sq0(?:atp|csp)-[\w-]{22,}       # Shopify, Square
    | lin_api_\w{30,} | ntn_\w{30,} | ATATT[\w=-]{30,} | AGE-SECRET-KEY-1[A-Z0-9]{50,}
    | gl(?:sa|c)_[\w+/=]{30,} | sntry[su]_[\w+/=]{30,} | NRAK-[A-Z0-9]{27}  # monitoring
    | tvly-[\w-]{24,} | pcsk_\w{30,} | sb(?:p|_secret)_[\w-]{30,} | xkeysib-[\w-]{40,}
    | dp\.(?:st|pt|sa)\.[\w.]{30,} | PMAK-[0-9a-f-]{40,} | figd_[\w-]{30,} | tskey-[\w-]{24,}
    | e(?<![_-]e)yJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+(?:\.[\w-]++\.[\w-]++)?   # JWT, JWE
    | e(?<=[_-]e)yJ[A-Za-z0-9]{8,}+\.[\w-]{2,}+\.[\w-]*+
    )""",
    re.VERBOSE,
)
# Microsoft's keys have their mark inside: Entra's client secrets, and those of Azure's services.
_MARKED = re.compile(
    rb"""(?<![\w~.-]) (?: [\w~.-]{3}\dQ~[\w~.-]{30,40}(?<!\.)
                        | [A-Za-z0-9]{52}JQQJ9[9DH][A-Za-z0-9]{26,30}+={0,2} )""",
    re.VERBOSE,
)
_AT, _TILDE = b"@~"
_UNPUNCTUATED = (b"A", b"SK", b"dapi")  # the prefixes above that have no punctuation
# Long tokens that a text may have thousands of.
_NO_KEY = re.compile(
    rb"""(?<=id":\ ") .{8}-.{4}-.{4}-.{4}-.{12}" | (?<=id":") .{8}-.{4}-.{4}-.{4}-.{12}"  # a UUID
    | (?: [A-Z]{2}\d\d[A-Z]{0,4}+\d{10,30}+                                 # an IBAN
        | (?:[_./]*+[A-Z]?[a-z]{2,15}+){1,12}+ _*+                          # a name, or a path
        | [A-Z]?[a-z]{7,15}+ (?:-[a-z]{2,15}+){1,4}+                        # joined words
      ) \.? (?![\w.+/~\x96-])""",
    re.VERBOSE,
)

_URL_PASSWORD = re.compile(
    rb""": (?: //[^\s/:"\x80\xe1]*+: (?!\d{2,5}[?\#,;&)])
             | ~~[\w.-]{0,40}+: (?=[^~&@]{1,64}+@)               # percent-encoded
             | thin:\w{1,40}+/ )                                 # Oracle's
    ([^\s/"\x80\xe1]+)@""",
    re.VERBOSE,
)
_IN_GO_ADDRESS = re.compile(rb":(?<=\w:)([^\s:\"\x80\xe1]{1,64})@tcp\(")

_PEM_WORD = re.compile(rb"V(?<=PRIV)ATE KEY")
_PEM_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_PEM_UNFINISHED_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,40}-{0,4}\Z")
_PEM_FOOTER = re.compile(rb"-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_LONGEST_FOOTER = 52
_PEM_LINES = re.compile(
    rb"(?:\s*+[A-Za-z0-9+/=\x96]{16,}+)*(?:\r?\n[A-Za-z0-9+/=]++(?![^\r\n\"]))?"
)


def _keys_in(view: View, start: int, end: int, judged: Set[int]) -> list[Match]:
    """The keys in one long token."""
    data = view.data
    token = data[start:end].rstrip(b".")
    is_marked = _TILDE in token or (end - start > 80 and token[52:56] == b"JQQJ")
    if is_marked and (key := _MARKED.search(data, start, end + 2)):
        return [(key.start(), key.end(), "SECRET")]
    if token.isalnum():
        if token.startswith(_UNPUNCTUATED) and (key := _PREFIXED.match(data, start)):
            return [(start, key.end(), "SECRET")]
    elif token[8:24:5] != b"----" or len(token) != 36:  # not a UUID
        key = _PREFIXED.match(data, start)
        keys = [key] if key and key.end() >= end else list(_PREFIXED.finditer(data, start, end))
        if keys:
            return [(key.start(), key.end(), "SECRET") for key in keys]
    return labelled.find_at(view, start, end, is_judged=start in judged)


def _private_keys(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each key's start and end, and how far the text was read to find that end."""
    if not any(anchors.matches(_PEM_WORD, data, b"IV")):  # faster than the header
        return
    for header in _PEM_HEADER.finditer(data):
        dashes = data.find(b"-----", header.end())
        if dashes >= 0 and (footer := _PEM_FOOTER.match(data, dashes)):
            yield header.start(), footer.end(), footer.end()
        elif lines := _PEM_LINES.match(data, header.end()):  # a key that was cut short
            read = (len(data) if dashes < 0 else dashes) + _LONGEST_FOOTER
            yield header.start(), lines.end(), read


def _long_tokens(data: bytes) -> list[tuple[int, int]]:
    """The start and end of each token that may contain a key."""
    tokens = bytearray(b" ").join((b"", data, b"")).translate(_TOKENS)  # one ahead of `data`
    found, start = [], len(tokens)
    while (start := tokens.rfind(_LONG_TOKEN, 0, start)) >= 0:  # twice as fast as `find`
        if not _NO_KEY.match(data, start):
            found.append((start, tokens.find(b" ", start + 1) - 1))
    return found[::-1]


def find_keys(view: View, known: list[Match], judged: Set[int]) -> list[Match]:
    """The keys that are not in `known`, which has the secrets found by their label."""
    found: list[Match] = [(start, end, "SECRET") for start, end, _ in _private_keys(view.data)]
    ends = {start: end for start, end, _ in known} if known else {}
    done = 0
    for start, end in _long_tokens(view.data):
        if start < done or ends.get(start, 0) >= end:
            continue
        if keys := _keys_in(view, start, end, judged):
            found += keys
            done = keys[-1][1]
    return found


def find_in_urls(data: bytes) -> list[Match]:
    if _AT not in data:
        return []
    matches = list(_URL_PASSWORD.finditer(data))
    if data.rfind(b"@tcp(") >= 0:
        matches += _IN_GO_ADDRESS.finditer(data)
    return [(*match.span(1), "SECRET") for match in matches if not is_stand_in(match[1])]


def unbroken(view: View) -> Iterator[tuple[int, int, int]]:
    data = view.data
    if labels.may_be_in(data.lower()):
        yield from labelled.unbroken(view, _long_tokens(data))
    for start, _, read in _private_keys(data):
        yield start, read, 0
    if data.find(b"-----") >= 0 and (header := _PEM_UNFINISHED_HEADER.search(data)):
        yield *header.span(), 1
