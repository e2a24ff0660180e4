# ruff: noqa: RUF001
"""Seeded texts made of values, near misses, cue words and everything that joins or escapes them."""

import json

from . import samples
from .support import unmarked

VALUES = [
    "help.desk@example.org",
    "zoë.müller@bücher.example",
    "田中@例子.中国",
    "tom@example.com",
    "5555 5555 5555 4444",
    "4111111111111111",
    "3782-822463-10005",
    "４１１１ １１１１ １１１１ １１１１",
    "+1 (415) 555-0132",
    "+ 44 20 7946 0958",
    "(+49) 30 1234567",
    "415-555-0132 ext. 12",
    "020 7946 0958",
    "4155550132",
    "089 / 123456",
    "219-09-9999",
    "219 09 9999",
    "219099999",
    "GB29 NWBK 6016 1331 9268 19",
    "de89370400440532013000",
    "NL 91 ABNA 0417 1643 00",
    "MT84  MALT  0110  0001  2345  MTLC  AST0  01S",
    "TH895527829479",
    "0132283616",
    "6123 4567",
    "125.250.100.200",
    "abcd:ef01::1",
    "203.0.113.7",
    "1.2.3.4",
    "2001:db8::8a2e:370",
    "fe80::1%eth0",
    "ghp_" + "a1B2" * 9,
    "Bearer " + "x7Kq" * 6,
    "postgres://app:s3cr%40t@db.example",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
    "?password=hunter2",
    "ACC-123456",
    "ID 77 x",
    "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEA7bq9\nabc=\n-----END RSA PRIVATE KEY-----",
]
GLUE = [
    *" " * 14,
    *"\n\t,.:;-–/()+@%_*\\\"'[]{}=xé日。0179\u00a0\u200b\ud800",
    "  ",
    ", ",
    ". ",
    " - ",
    "\\n",
    "\\t",
    "\\\\",
    '\\"',
    "\\u0040",
    "\\u0031",
    "\\u200b",
    "\\ud835\\udfcf",
    "%40",
    "%20",
    "phone ",
    "call me at ",
    "order ",
    "card ",
    "SSN ",
    "version ",
    "ip ",
    "电话",
    " (mobile)",
    "ssh ",
    " is my ssn",
    " as your number",
    " EUR",
    " extension 4",
    " x",
    "api_key = ",
    "the quick brown fox ",
    "请把邮件发到这个地址给我",
    "-----BEGIN PRIVATE KEY-----",
    "-----",
    "[EMAIL_1]",
    "2025-01-31",
    "10:30",
    "true",
    '": ',
    "at 10 ",
    "\\_",
    "\\@",
    "\\-",
    " or ",
    " Lee at ",
    "p: ",
    "☎ ",
    "Rp ",
    " downloads",
    ".pdf",
    "IBAN ",
    "social security ",
    "Message-ID: <",
    "телефон ",
]
GLUE += [
    *"&<>`|#$~^{\x1b│", "\x1b[0m", "\x1b[1;31m", "\\x1b[K", "\\xa0", "^[[m", "&amp;", "&#64;",
    "&#32;", "&quot;", "&nbsp;", "%22", "%25", "%C3%AB", "%2B", "q=", "password", "PASSWORD=",
    "pwd: ", "token ", "swordfish", "hunter2", " value=", "</a>", "<td>", "curl -u ", "np.int64(",
    "\n  ", "; User Id=",
]  # fmt: skip
SAMPLES = [
    unmarked(marked)[0]
    for marked in samples.ENCODED + samples.KEYS + samples.PASSWORDS + samples.UNCHANGED
]


def text(random, parts=14):
    def part():
        if random.random() < 0.7:
            return random.choice(GLUE)
        value = random.choice(random.choice([VALUES, SAMPLES]))
        return value if random.random() < 0.8 else value[: random.randrange(len(value))]

    return "".join(part() for _ in range(random.randint(1, parts)))


def json_text(random):
    def value(depth):
        pick = random.randrange(8 if depth else 4)
        if pick < 3:
            return text(random, 5)
        if pick == 3:
            return random.choice([4111111111111111, -4111111111111111, 4155550132, 0.25, None, 7])
        if pick == 4:
            return json.dumps(value(depth - 1))
        if pick == 5:
            return [value(depth - 1) for _ in range(random.randint(0, 3))]
        keys = random.sample(["phone", "id", "note", text(random, 2)], 3)
        return {key: value(depth - 1) for key in keys}

    return json.dumps(
        [value(3)],
        ensure_ascii=random.random() < 0.5,
        indent=random.choice([None, 1]),
        separators=random.choice([None, (",", ":")]),
    )


def table(random):
    def row(cells):
        chosen = [random.choice(cells) for _ in range(random.randint(1, 4))]
        return opening + separator.join(cell.rjust(width) for cell in chosen) + closing

    opening, separator, closing, between = random.choice(
        [("", s, "", end) for s in (",", ";", "\t", " | ", " ", "  ") for end in ("\n", "\r\n")]
        + [("<tr><td>", "</td><td>", "</td></tr>", "\n")] * 2
        + [("(", ", ", ")", ",\n"), ("[", ",", "]", ",")] * 2
        + [("│", "│", "│", "\n├──┼──┤\n"), ('"phone": [', ", ", "]", ", ")]
    )  # fmt: skip
    width = random.choice([0, 11])
    names = ["phone", "SSN", '"cell no"', "full name", "order", "password", "api_key"]
    wide = "x y " * random.randint(120, 126)
    cells = ["4155550132", "219099999", '"555 0132"', "(12) 34567", "", "Ann Lee", '"a, b"', '"']
    cells += ["hunter22", samples.KEY, "7", wide, text(random, 3)]
    lines = [
        row([*names, wide] if random.random() < 0.15 else cells)
        for _ in range(random.randint(1, 12))
    ]
    whole = between.join([row(names), *lines])
    return whole if random.random() < 0.8 else json.dumps(whole)


def any_text(random):
    pick = random.random()
    if pick < 0.6:
        return text(random, random.choice([6, 20, 60]))
    whole = json_text(random)
    return whole if pick < 0.85 else whole[: random.randrange(len(whole))] + text(random)


def chunked(random, whole):
    longest = random.choice([1, 3, 8, 40])
    chunks, done = [], 0
    while done < len(whole):
        size = random.randint(1, longest)
        chunks.append(whole[done : done + size])
        done += size
    return chunks
