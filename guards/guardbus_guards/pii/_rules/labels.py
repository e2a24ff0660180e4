"""What a name such as `db.password` or `X-Api-Key` says about the value that it labels."""

from __future__ import annotations

import re
from functools import lru_cache

PASSWORD = "password"  # any value counts
KEY = "key"  # a value that is no word counts
MAYBE_KEY = "maybe key"  # only a long random value counts
ANY_KEY = "any key"  # as MAYBE_KEY, but the value may well be a digest or an id
LONGEST = 48  # what is read of a name

WORDS = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# As in DB_PASSWORD_PROD: these come after the word that counts.
_SUFFIXES = b"""value val str string plain plaintext raw data base b hex prod production dev test
    staging stage live local old new confirm confirmation again repeat primary secondary admin root
    default backup eu us v""".split()
_PASSWORDS = b"password passwd passphrase passcode passwort kennwort wachtwoord senha pwd".split()
_FOREIGN_PASSWORDS = ("contraseña", "hasło", "пароль", "密码", "密碼", "パスワード", "비밀번호")
_ENDINGS = (
    dict.fromkeys([*_PASSWORDS, b"passwords", b"pass", b"passe", b"pw", b"psk"], PASSWORD)
    | dict.fromkeys(b"secret bearer authorization".split(), KEY)
    | dict.fromkeys(
        b"token pat sig auth credential credentials sid sessid sessionid".split(), MAYBE_KEY
    )
    | dict.fromkeys(b"key signature session".split(), ANY_KEY)
)
#: The last word of a name that may label a secret, in lower-case text.
ENDING = re.compile(
    rb"(?:%s)(?:[_.-]?(?:\d{1,3}+|%s)){0,3}(?![a-z0-9_])"
    % tuple(b"|".join(sorted(words, reverse=True)) for words in (_ENDINGS, _SUFFIXES))
)
_CLUES = b"key,token,cre,sig,sid,sess".split(b",")
#: One of these stands, in lower-case text, before each secret that can be a plain word.
BEFORE_WORDS = b"pass,pw,psk,secret,auth,bearer,fied by, -,nwort,woord,senha,\xe0,\xe1".split(b",")
_FUSED = re.compile(
    rb"(\w*?)(%s|secret|token|key|sessid|sessionid|pass\b)\Z" % b"|".join(_PASSWORDS)
)

# What the word before the last one makes of it.
_NO_PASSWORD = frozenset(
    b"""has is use no show hide need needs require requires forgot forgotten ask prompt invalid
    wrong missing empty get read load fetch find generate""".split()
)
_NO_PASS = frozenset(
    b"""by com sur tres over under first second last next single multi one two render compiler
    boarding low high band proxy fastcgi uwsgi grpc forward backward test tests must will to should
    all not day season""".split()
)
_NO_KEY = frozenset(
    b"""page paging next continuation sync cursor pagination resume cancel cancellation idempotency
    public pub publishable site host foreign sort partition cache object row hash range dedup dedupe
    routing shard lookup index map unique issue kms gpg file s eos bos pad unk change contract mon
    don hot tur websocket recv""".split()
)
# After a key's name, these make it the name of something else.
_ABOUT_KEY = frozenset(
    b"""id ids uuid guid name names file path dir url uri endpoint arn ref hash hashed digest sha md
    fingerprint thumbprint checksum prefix hint type kind header version address mint contract vault
    ring pair label alias owner count length size public pub index map list error exchange
    algorithm usage class field param pattern regex""".split()
)
_SURELY_KEY = frozenset(
    b"""api access secret private account auth subscription master app application client signing
    encryption license consumer admin service shared functions refresh bearer bot security oauth
    sas jwt""".split()
)


@lru_cache(maxsize=4096)
def sort_of(name: bytes) -> str:
    """One of the sorts above, or "" for a name that labels no secret."""
    words = WORDS.findall(name)
    last = b""
    while words and (last := words.pop().lower()) in _SUFFIXES:
        pass
    before = words[-1].lower() if words else b""
    if last == b"id" and before in (b"session", b"sess"):
        return MAYBE_KEY
    if last == b"by":
        return PASSWORD if before in (b"identified", b"password") else ""
    if last not in _ENDINGS:  # it may be two words in one, as in PGPASSWORD
        if not (fused := _FUSED.match(last)):
            return ""
        before, last = fused.groups()
    sort = _ENDINGS[last]
    if sort == PASSWORD or last == b"secret":
        if last == b"pass" and before in _NO_PASS:
            return ""
        is_about = before in _NO_PASSWORD and not name.endswith(b"requirepass")  # of Redis
        return "" if is_about or name == b"OLDPWD" else sort
    if before in _NO_KEY or b"public" in name.lower():
        return ""
    if before in _SURELY_KEY and last in (b"key", b"token"):
        return KEY
    if last == b"signature":
        return MAYBE_KEY if before in (b"amz", b"goog") else sort
    return MAYBE_KEY if sort == ANY_KEY and before else sort


def sort_of_foreign(lead: str) -> str:
    """Like `sort_of`, for text that ends in a non-ASCII name, which folding would lose."""
    return PASSWORD if lead.lower().endswith(_FOREIGN_PASSWORDS) else ""


def names_key(name: bytes, rest: bytes) -> bool:
    """Whether a name labels a key. For API_KEY_OPENAI, `name` is API_KEY and `rest` is _OPENAI."""
    sort = sort_of(name)
    if sort == MAYBE_KEY and name[-4:].lower() == b" key":  # in prose, any word comes before it
        return False
    return sort in (KEY, MAYBE_KEY) and _ABOUT_KEY.isdisjoint(map(bytes.lower, WORDS.findall(rest)))


def may_be_in(text: bytes) -> bool:
    """A quick first test of lower-case text. It also passes any flag of a command."""
    return any(map(text.count, _CLUES)) or any(map(text.count, BEFORE_WORDS))


def may_name_key(text: bytes) -> bool:
    """A quicker test than `may_be_in`, for the commonest names of keys."""
    find = text.find
    return (
        find(b"ke") >= 0
        or find(b"code=") >= 0
        or find(b"cre") >= 0
        or find(b"bearer") >= 0
        or find(b"auth") >= 0
    )
