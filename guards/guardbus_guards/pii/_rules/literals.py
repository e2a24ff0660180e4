"""Tells a secret from what else stands after its label: code, a stand-in, or words about it."""

from __future__ import annotations

import re
from string import ascii_uppercase

from guardbus_guards.pii._rules.labels import ANY_KEY, KEY, WORDS
from guardbus_guards.pii._rules.spelling import (
    is_alternating,
    is_gibberish,
    is_name,
    is_path,
    is_random,
    is_slug,
    without_terms,
)

_STAND_IN = re.compile(
    rb"""
      \$ (?: [A-Z_][A-Z0-9_]*+(?:::.*)? | [a-z_][A-Za-z_]*+\d?(?:(?:->|[.:\[=]).*)? | \d )
    | %\w++% | @[A-Za-z_.]++@? | :[a-z_]++ | (?:%[sdrvq]\W*+)++ | \\\(.*
    | \$?\{[\w .\[\]()'"!:]*+\}?
    | <[\w ./|-]*+>? | <\w++\ .*>                                               # placeholders
    | \[(?:[A-Z][\w:]*+|[a-z_ -]++)\]? | \([a-z ]++\)?
    | (?:required|nullable|sometimes)\|.* | \*[a-z_-]++ | (?:String|ID)!         # rules and aliases
    | \.[*+]\W.* | Optional\[.* | [a-z]++\ \|\ None                                # patterns, types
    | ENC[(\[].* | ![A-Za-z]++                                                    # encrypted
    | \*++.{0,4} | x++ | X++ | [\W_]++                                            # masks
    """,
    re.VERBOSE,
)
_HOLDS_STAND_IN = re.compile(
    rb"\$[{(]|#\{|\{(?:[{%]|[a-z_.]{3,}+\})|<[%?]|%\(\w++\)s|\*\*\*\*|\.\.\.|xxxxxx|XXXXXX"
)
_PLACE = re.compile(
    rb"""(?: (?:~|\.\.?)? / (?:[a-z.][a-z_.-]*+\d?|Users) (?:/|\Z) | [A-Z]:[\\/]
          | [a-z][a-z0-9+]{1,15}:// | (?:arn|env|file|vault|urn|classpath): | os\.environ/ )""",
    re.VERBOSE,
)
_FILES = tuple(
    b""".txt .pem .key .json .yaml .yml .env .crt .html .py .js .ts .php .png .jpg .pdf .csv
    .gz""".split()
)
# Words of languages, schemas, forms and messages. None is taken for a password.
_PLAIN_WORDS = frozenset(
    b"""none null nil true false undefined yes off not new await yield lambda return raise pass
    break continue function async typeof this self str string bytes bool boolean int integer number
    text any object char varchar unknown never value values val arg args param params data input
    entry item line result field name user username email login hash hashed encrypted plain
    plaintext required optional hidden empty blank missing invalid incorrect wrong expired changed
    reset unchanged correct valid accepted denied failed error enabled disabled default auto always
    prompt ask redacted masked removed omitted filtered sensitive example placeholder todo tbd unset
    set same option options requires flag argument parameter file stdin files compat
    here below above include omit write read strong weak protected""".split()
)
_STEMS = frozenset(
    b"""password passwords passwd passphrase pass pwd pw secret secrets key keys apikey token tokens
    cred creds credential credentials auth hash hashed env your""".split()
)
_OF_VARIABLES = _STEMS.union(
    _PLAIN_WORDS,
    b"""config cfg conf settings options opts var ref form raw buf buffer tmp temp old current
    confirm type types get arr array list db base encoded decoded decrypted generated random
    optional mapped handle on""".split(),
)
# A password such as "MySecretPass" only looks like a type's name.
_BOAST = re.compile(rb"(?i:my|super|top|very)(?:_|[A-Z][a-z])")
_OF_FORMS = _PLAIN_WORDS.union(b"current confirm old db auth".split())
_SENTENCE = re.compile(
    rb"""(?i)(?<![^ ])(?:an?|the|is|are|was|be|must|should|not|no|of|to|for|your|this|or|and|in|at
    |too|please|enter|pass\w*|secret|required|invalid|min\w*|de|la|le|du)
    (?![^ .:,])|[:.?]\ ?\Z""",
    re.VERBOSE,
)
_CALL = re.compile(
    rb"[*&!@$-]{0,2}(?:[A-Za-z_](?:[\w.!?]|::|->)*+)?[(\[<]|[{|]|&?\w++\.[A-Z]\w*+\{"
)
_EXPRESSION = re.compile(
    rb"[A-Za-z_.]++(?:(?:[+*/%,=<>:]|\|\||\?\?|==)[A-Za-z_.]*+)++|-?\d{1,3}%?|[a-z]++'s"
)
_BASE64 = re.compile(rb"[A-Za-z0-9+/]++={0,2}")
_CLOSED = re.compile(rb"(?:[)\]]|(?<![-=])>)[A-Za-z0-9]")
_JOINED = re.compile(rb"[._/]|->|::|[a-z][A-Z]")
_PATH = re.compile(rb"[./]|->|::|\A[_*&]")
_MADE_UP_KEY = re.compile(rb".*(?:key|secret|token).*[_-]\d{3,}")
_ALPHABET = ascii_uppercase.encode()
_DIGIT = re.compile(rb"\d")
_STRONG = re.compile(rb"\d|[!@#$%^&*+~?][A-Za-z]|[A-Za-z][@#$%^&*]")
# A word and a number, unlike "sha256", or three words.
_MADE_UP_PASSWORD = re.compile(
    rb"[A-Za-z]{2,}+(?!16|32|64|128|256|384|512)\d{2,}+|[A-Za-z]{4,}+(?:-[A-Za-z]{4,}+){2,}+"
)
_MEASURE = re.compile(
    rb"[^A-Za-z\xe0]++|v?\d[\d.:-]*+(?:[a-z+-]{0,6}|T\d.*)|[\w.+-]++@[\w-]++\.[a-z.]++|[a-z_]{3,}=.*"
)
_UUID = re.compile(rb"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_KEY_CHARACTERS = re.compile(rb"[\w.+/~|=:%$!*\x96-]++")
_PARTS = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_HEX = re.compile(rb"(?:0x)?[0-9a-f]+|[0-9A-F]+")


def _words(value: bytes) -> list[bytes]:
    return b" ".join(WORDS.findall(value)).lower().split()


def is_call(value: bytes, *, at_end: bool) -> bool:
    """Whether this starts a call, an index or a collection. `at_end`: it ends its line."""
    if not (call := _CALL.match(value)):
        return False
    if _CLOSED.search(value):
        return value.startswith(b"(")  # a cast
    is_open = at_end and value[-1:].isalnum() and not _JOINED.search(call[0])
    return not (is_open and _DIGIT.search(value))


def is_stand_in(value: bytes) -> bool:
    return bool(_STAND_IN.fullmatch(value) or _HOLDS_STAND_IN.search(value, 0, 64))


def is_nothing(value: bytes) -> bool:
    """Whether this stands in for a secret, or says where one is."""
    if value.isalnum():
        return value.lower() in _PLAIN_WORDS or not value.strip(b"xX")
    return is_stand_in(value) or bool(_PLACE.match(value)) or value.endswith(_FILES)


def is_reference(value: bytes) -> bool:
    """Whether this names a secret, as `cfg.password` and `YOUR_PASSWORD` do."""
    if not (value.isupper() or value.find(b".") > 0 or value.lower().find(b"your") >= 0):
        return False
    return not _STEMS.isdisjoint(_words(value)) and is_name(value.replace(b"-", b"_"))


def is_label(value: bytes, name: bytes) -> bool:
    """For a string: whether it only says what it is for, as `"new-password"` does."""
    if value.endswith(b":") or is_reference(value):
        return True
    if not value.translate(None, b"_.-/").isalpha():
        return False
    words, said = set(_words(value)), {b"password", *_words(name)}
    return not words.isdisjoint(said) and words - said <= _OF_FORMS


def is_expression(value: bytes) -> bool:
    return bool(_EXPRESSION.fullmatch(value))


def is_base64(value: bytes) -> bool:
    """Whether the value after `Basic` or `Bearer` is Base64 and not a word."""
    return (
        len(value) >= 8
        and bool(_BASE64.fullmatch(value))
        and not value[1:].islower()
        and (value.endswith(b"=") or len(_PARTS.findall(value)) * 3 > len(value))
    )


def is_variable(value: bytes) -> bool:
    """For a name: whether it is a path, or has a word that programs use for what holds a secret."""
    words = map(bytes.lower, WORDS.findall(value))
    return bool(_PATH.search(value) or not (_OF_VARIABLES.isdisjoint(words) or _BOAST.match(value)))


def is_sentence(value: bytes) -> bool:
    return bool(_SENTENCE.search(value)) or len(value) > 80


def is_strong(value: bytes) -> bool:
    """Whether this looks like a password by itself."""
    if len(value) < 6 or _MEASURE.fullmatch(value):
        return False
    if _MADE_UP_PASSWORD.fullmatch(value):
        return True
    if not _STRONG.search(without_terms(value)):
        return len(value) >= 8 and value.isalpha() and is_gibberish(value)
    return not (is_variable(value) and is_name(value))


def is_made_up_key(value: bytes) -> bool:
    return bool(_MADE_UP_KEY.fullmatch(value))


def is_surely_key(value: bytes) -> bool:
    """Whether a long token looks like a key, even though its label is uncertain."""
    value = value[:256]
    is_other = is_nothing(value) or is_path(value) or _ALPHABET in value.upper()
    return is_random(value) and not is_other


def is_key(value: bytes, sort: str, *, is_setting: bool) -> bool:
    """`is_setting`: the label is an environment variable, or a parameter of a URL."""
    if sort == KEY:
        if is_alternating(value) or (len(value) > 15 and (value.isdigit() or is_random(value))):
            return True
        if is_slug(value):  # a "secret" of this form is mostly the name of one
            return is_made_up_key(value)
        return len(value) >= 8 and is_strong(value)
    if _ALPHABET in value.upper():
        return False
    if len(value) < (20 if sort == ANY_KEY else 12) or not _KEY_CHARACTERS.fullmatch(value):
        return False
    if sort == ANY_KEY and not is_setting:
        return value.isalnum() and not _HEX.fullmatch(value) and is_random(value)
    return is_random(value) and not (sort == ANY_KEY and _UUID.search(value))
