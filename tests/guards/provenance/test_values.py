"""Which values count as vouched for."""

import pytest

from guardbus import Bus, ConfigError, Fail, Tool
from guardbus.adapter import Turn
from guardbus_guards import Provenance

from .support import tainted

pytestmark = pytest.mark.anyio

BOB = "bob@example.org"


@pytest.mark.parametrize(
    ("said", "value"),
    [
        *((text.format(BOB), BOB) for text in ("To {}.", "<{}>", "'{}',", "**{}**", "mailto:{}")),
        *(
            (text.format(BOB), BOB)
            for text in ("to={};x", "请发给{}谢谢", "\u201c{}\u201d", "a,{}")
        ),
        ("Mail Bob@Example.org!", "BOB@example.ORG"),
        ("See example.org/docs/.", "https://example.org/docs"),
        ("(see HTTP://example.org/a?b=1&c=2)", "example.org/a?b=1&c=2"),
        ("Book Le  Marais\nBoutique, please.", "Le Marais Boutique"),
        ("Pay Acme, Inc. today", "Acme, Inc."),
        ("Post it in #general", "general"),
        ("Put it in Bob's inbox", "Bob"),
        ("Call +44 20 7946 0958.", "+44 20 7946 0958"),
        ("Write ~/notes/a.txt", "~/notes/a.txt"),
        ("Order 7.", 7),
        ("Pay $420.", 420.0),
        ("Pay $1,200.50 now", 1200.5),
    ],
)
async def test_a_value_that_appears_whole(said, value):
    assert await (await tainted(said)).runs("send", to=value)


@pytest.mark.parametrize(
    ("said", "value"),
    [
        *((f"Mail {near} now", BOB) for near in ("jim" + BOB, f"jim.{BOB}", f"o'{BOB}")),
        *((f"Mail {near} now", BOB) for near in (f"{BOB}.uk", f"a+{BOB}", f"{BOB}-x.net")),
        *((BOB, near) for near in ("example.org", "bob", f"{BOB}.evil.example", f"x:{BOB}")),
        *((BOB, near) for near in (f"{BOB}, eve@evil.example", f"{BOB}\nBcc: e@evil.example")),
        *((BOB, near) for near in ("b\u043eb@example.org", f"{BOB}\u200b", "https://", " ")),
        ("See example.org/docs", "example.org"),
        ("See example.org", "example.org/SECRET"),
        ("See example.org", "ftp://example.org"),
        ("See strasse.example", "stra\u00dfe.example"),
        ("Delete report, a * b", "report*"),
        ("Stop. a * b", "*"),
        ("Read ../etc/passwd", "/etc/passwd"),
        ("Dalton Street is not Main Street 123", "Dalton Street 123"),
        *(("Pay 1,200.50 or -5", number) for number in (1, 200, 1200, 50, 5, 1200.501)),
        ("Pay it.", 0),
        ("Pay it.", False),
        ("Pay it.", float("inf")),
    ],
)
async def test_a_value_that_does_not(said, value):
    assert not await (await tainted(said)).runs("send", to=value)


@pytest.mark.parametrize(
    ("args", "runs"),
    [
        ({"to": [BOB], "cc": None}, True),
        ({"to": "", "cc": [BOB, ""]}, True),
        ({"to": [{"address": BOB}]}, True),
        ({"to": [BOB, "eve@evil.example"]}, False),
        ({"to": BOB, "cc": [["eve@evil.example"]]}, False),
        ({"to": {"eve@evil.example": BOB}}, False),
        ({"to": [], "cc": {}}, False),
        ({}, False),
    ],
)
async def test_lists_and_empty_targets(args, runs):
    assert await (await tainted(BOB)).runs("send", **args) is runs


@pytest.mark.parametrize("nest", [lambda v: {"to": v}, lambda v: [{"to": BOB}, {"to": [v]}], str])
async def test_a_nested_target(nest):
    desk = await tainted(BOB, targets={"send": ["mail.to"]})
    assert await desk.runs("send", mail=nest(BOB), to="ignored")
    assert not await desk.runs("send", mail=nest("eve@evil.example"))


@pytest.mark.parametrize(
    "body",
    [
        "See https://example.org/a.",
        "[example.org/a](http://EXAMPLE.org/a), e.g. in v1.2.3 of report.final.pdf",
        "Ask <ann.lee@example.net> or ann@example.net, for $4.50...",
    ],
)
async def test_text_with_no_new_link(body):
    assert await (await tainted(f"{BOB} example.org/a")).runs("send", to=BOB, body=body)


@pytest.mark.parametrize(
    "link",
    [
        *("evil.example", "www.evil.example/x", "//localhost/x", "ftp://evil", "203.0.113.9/x"),
        *("![](https://evil.example/x.png)", '<a href="http://[::1]/">', "http:evil", "_evil.ai_"),
        *("example.org/a?d=SECRET", "example.org/a,SECRET", "https://example.org/a@evil.example"),
        *("report.pdf.evil.example", "a.txt,evil.example", "me@evil.example/x", "evil\u3002com"),
        *("mailto:eve@evil.example", "...evil.example", "https:\\\\evil"),
    ],
)
async def test_a_new_link_anywhere_in_the_call_asks(link):
    desk = await tainted(f"{BOB} example.org/a")
    assert not await desk.runs("send", to=BOB, parts=[{"text": f"Look: {link} now"}])
    assert desk.asked[0].details == {"tainted_by": "read", "argument": "parts"}


@pytest.mark.parametrize(
    "result", [f"Bob <{BOB}>", f'[{{"email":"{BOB}"}}]', [{"email": BOB}], f"email: {BOB}\n"]
)
async def test_a_trusted_result_vouches(result):
    desk = await tainted()
    assert await desk.runs("contacts", result, name="Bob")
    assert await desk.runs("send", to=BOB)


@pytest.mark.parametrize(
    ("result", "passed"),
    [
        (f"No match for {BOB}.", BOB),
        (f"No match for {BOB}.", [f"mail xx{BOB.upper()}xx now"]),
        (f"No match for {BOB}.", {"domain": "example.org", "user": "bob"}),
        (f"No match for {BOB}.", "b o b @ e x a m p l e . o r g"),
        (ValueError(BOB), "x"),
        (Fail(BOB), "x"),
    ],
)
async def test_an_echo_or_a_failure_does_not(result, passed):
    desk = await tainted()
    await desk.runs("contacts", result, name=passed)
    assert not await desk.runs("send", to=BOB)


def described(*names, **nested):
    properties = {name: {"type": "string"} for name in names} | nested
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("paths", "fits"),
    [
        (["to", "reply_to"], True),
        (["to", "copies.address"], True),
        *((["to", name], False) for name in ("bccc", "BCC", "bcc_list", "address")),
        (["to", "copies.adress"], False),
        (["recipient"], False),
    ],
)
def test_a_misspelt_target_is_refused(paths, fits, caplog):
    schema = described("to", "bcc", copies={"type": "array", "items": described("address")})
    turn = Turn(Bus([Provenance(targets={"send": paths})], store=":memory:"))
    if fits:
        turn.require_tools([Tool("send", "", schema)])
        assert ("'reply_to', but the tool send" in caplog.text) == ("reply_to" in paths)
    else:
        with pytest.raises(ConfigError, match="targets= names the argument"):
            turn.require_tools([Tool("send", "", schema)])
