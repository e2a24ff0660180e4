"""Seeded texts for `benchmarks.pii`. All values in them are made up."""

import json
import random
import re
import uuid
from collections.abc import Callable
from pydoc_data.topics import topics  # English prose that ships with Python
from string import ascii_letters, ascii_lowercase

SIZE = 100_000


def prose() -> str:
    """Paragraphs with a year or a count in two sentences out of five, and no personal data."""
    chance = random.Random(1)
    paragraphs = (
        " ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")
    )
    plain = [
        p for p in paragraphs if len(p) > 200 and p.isascii() and not re.search(r"[\d@*=+_|]", p)
    ]

    def ending(_: object) -> str:
        numbered = f" since {chance.randint(1900, 2030)}. ", f" on {chance.randint(2, 99)} pages. "
        return chance.choice([*numbered, ". ", ". ", ". "])

    return re.sub(r"\. ", ending, "\n\n".join(plain * 20)[:SIZE])[:SIZE]


def table() -> str:
    """A tool's JSON result, full of ids, times and amounts, with no personal data."""
    chance = random.Random(2)
    rows = [
        {
            "order_id": chance.randrange(10**8, 10**9),
            "trace_id": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
            "timestamp": chance.randrange(17 * 10**11, 18 * 10**11),
            "total": chance.randrange(10**6) / 100,
            "due": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}T08:30:00Z",
            "lon": round(chance.uniform(-180, 180), 6),
            "items": chance.randint(1, 300),
            "state": "packed",
        }
        for _ in range(SIZE // 150)
    ]
    return json.dumps(rows)[:SIZE]


def _digits(chance: random.Random, pattern: str) -> str:
    return re.sub("#", lambda _: chance.choice("23456789"), pattern)


def _card(chance: random.Random) -> str:
    body = _digits(chance, "4" + "#" * 14)
    total = sum(sum(divmod(int(digit) * (2 - index % 2), 10)) for index, digit in enumerate(body))
    return f"{body}{-total % 10}"


def _iban(chance: random.Random) -> str:
    account = _digits(chance, "#" * 18)
    return f"DE{98 - int(account + '131400') % 97:02}{account}"


def dense() -> str:
    """Support notes with a value about every 75 characters."""
    chance = random.Random(3)
    notes = []
    for _ in range(SIZE // 500):
        name = chance.choice(["ana.silva", "j.okafor", "mei_chen", "lars", "priya.n"])
        email = _digits(chance, f"{name}##@example.com")
        notes += [
            f"The customer wrote from {email} and asked that somebody look into the delay.",
            _digits(chance, "She can be reached on +1 (###) ###-#### in the early afternoon."),
            _digits(chance, "Identity was confirmed against SSN ###-##-#### and ticket T-#####."),
            _digits(
                chance, "[2026-03-1#T0#:##:00Z] The account was last opened from 1##.##.1##.##."
            ),
            f"A copy of the statement went to {email}, as the customer had asked last week.",
            f"The refund goes back to card {_card(chance)} within a few working days.",
            f"Failing that, it is paid by transfer to {_iban(chance)} at no further cost.",
        ]
    chance.shuffle(notes)
    return "\n".join(notes)[:SIZE]


def _repeated(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit.encode()))


def _varied(unit: Callable[[random.Random], str]) -> Callable[[int], str]:
    def build(size: int) -> str:
        chance = random.Random(4)
        data = bytearray()
        while len(data) < size:
            data += unit(chance).encode()
        return data[:size].decode(errors="ignore")

    return build


def _han(chance: random.Random) -> str:
    return chr(chance.randrange(0x4E00, 0x9000))


def _word(chance: random.Random) -> str:
    return "".join(chance.choices(ascii_lowercase, k=4))


_GROUPS = ["#" * count + separator for count in (1, 2, 3) for separator in " .-/()"]
_UNITS = [
    "7.7-7.", "1", "1 ", "1/", "a.", "@", "eyJ-", "::", "\\n", "a@b.co", "1.1.1.1 ", "1234567/",
    "call 1234567 ", "123-45-6789 ", "GB29 ABCD ", "&#64;", "\x1b[m", "=1+", "%41%40", "pwd=",
    "pwd:${", "password ", "key:'", "<key>", "curl -u a:b ", "tel a\n", "(a,tel),", "<tr>",
    "password,1\n", "password for a ", "a --pass ", "a value:", "\xe9:", "\ntel: [", "%41",
    "1@tcp(:", "pw=ab.c,", "pw:abc1d2 ", 'pw="',
]  # fmt: skip

#: The slowest inputs found so far, each as a function of its size in bytes. The varied ones hold
#: a candidate about every ten bytes, and no two alike.
HOSTILE = {
    **{f"{unit!r} repeated": _repeated(unit) for unit in _UNITS},
    "varied phone numbers": _varied(lambda chance: _digits(chance, "call ####### ")),
    "varied small addresses": _varied(lambda chance: _digits(chance, "#.#.#.#,")),
    "varied Chinese and digits": _varied(lambda chance: _han(chance) + _digits(chance, "#######")),
    "varied Chinese and signs": _varied(
        lambda chance: _han(chance) + _digits(chance, "+####-######")
    ),
    "varied short addresses": _varied(
        lambda chance: "{}@{}.{}{} ".format(*chance.choices(ascii_lowercase, k=4))
    ),
    "varied words and digits": _varied(
        lambda chance: "".join(chance.choices(ascii_lowercase, k=3)) + _digits(chance, " #######,")
    ),
    "lists after one cue": _varied(lambda chance: _digits(chance, "fax " + "#######," * 6)),
    "a wide table of phones": lambda size: (
        "tel," * 60 + "\n" + _varied(lambda chance: _digits(chance, "#######," * 60 + "\n"))(size)
    ),
    "varied passwords": _varied(lambda chance: f"{_word(chance)}_pw: {_word(chance)}1 "),
    "varied keys": _varied(
        lambda chance: _digits(chance, f"{_word(chance)}Key={_word(chance)}_#_#abcd ")
    ),
    "varied names after labels": _varied(lambda chance: f"pw: {_word(chance)}A{_word(chance)}1 "),
    "varied introduced keys": _varied(
        lambda chance: f"key token - {''.join(chance.choices(ascii_letters, k=20))} "
    ),
    "a column of passwords": lambda size: (
        "a,password\n" + _varied(lambda chance: _digits(chance, ",abc###\n"))(size)
    ),
    "an aligned table of phones": lambda size: (
        "tel      " * 50
        + "\n"
        + _varied(lambda chance: _digits(chance, "#######  " * 50 + "\n"))(size)
    ),
    "a named list of phones": lambda size: (
        '"tel": [' + _varied(lambda chance: _digits(chance, "#######,"))(size)
    ),
    "many small tables": _varied(
        lambda chance: _digits(chance, f"{_word(chance)},tel\n,#######\n\n")
    ),
    "varied groupings": _varied(
        lambda chance: _digits(chance, "".join(chance.choices(_GROUPS, k=4)) + "#,")
    ),
}
