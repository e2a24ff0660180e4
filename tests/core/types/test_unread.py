from dataclasses import replace

import pytest

from guardbus import (
    BatchResult,
    Bus,
    Denied,
    Input,
    Message,
    ModelCall,
    ModelResult,
    Output,
    Rewrite,
    ToolCall,
    ToolResult,
    guard,
)
from guardbus._types.values import Refused

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n\xff"
CALL = ToolCall("draw", {"over": [PNG]})


def test_an_event_lists_its_own_media_and_what_its_parts_cannot_show():
    message = Message("user", media="image/png", tool_calls=[CALL])
    assert Input([message]).unread == ("image/png", "bytes")
    assert ModelResult(ModelCall([message]), media=["audio/wav"]).unread == ("audio/wav",)
    result = ToolResult(CALL, {"rows": (row for row in "ab")}, media=["image/gif"])
    assert BatchResult([result]).unread == ("image/gif", "generator")
    assert Output("Hello").unread == ()


async def test_a_rewrite_cannot_change_the_media():
    @guard
    def rewrite(event: Output | Input, run):
        if isinstance(event, Output):
            return Rewrite(Output("new"))
        return Rewrite(Input([replace(event.messages[0], parts="new", media=())]))

    for event in (
        Output("old", media=["image/png"]),
        Input([Message("user", "old", media=["image/png"], source=object())]),
    ):
        async with Bus([rewrite]).run() as run:
            checked = await run.check(event)
        assert (checked.text, checked.unread) == ("new", ("image/png",))


async def test_a_refusal_is_a_deny_even_under_fail_open():
    @guard
    def reads(event: Output, run):
        raise Refused("too_deep", "This is too deep.")

    with pytest.raises(Denied, match="too_deep"):
        async with Bus([reads.using(fail_open=True)]).run() as run:
            await run.check(Output("text"))
