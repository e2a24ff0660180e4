"""Objects, and content that no guard can read."""

from types import SimpleNamespace

import pandas as pd
import pytest

from guardbus import Bus, ConfigError, Denied, Input, Message, ModelCall, ToolCall, ToolResult
from guardbus_guards import PII

pytestmark = pytest.mark.anyio

CALL = ToolCall("find")
PHOTO = Message("user", "Look.", media=["image/png", "image/png"])


async def checked(event, **options):
    """The event as it was left, and the guard's verdict, code and details."""
    records = []
    async with Bus([PII(**options)], observers=[records.append]).run() as run:
        event = await run.check(event)
    [hop] = [hop for record in records for hop in record.hops]
    return event, (hop.verdict, hop.code, hop.details)


@pytest.mark.parametrize(
    ("event", "unread"),
    [
        (Input([PHOTO]), {"image/png": 2}),
        (ModelCall([PHOTO]), {"image/png": 2}),
        (ToolCall("save", {"file": b"\x89PNG"}), {"bytes": 1}),
        (ToolResult(CALL, iter([1])), {"list_iterator": 1}),
    ],
)
async def test_unread_content_is_flagged_or_refused(event, unread):
    assert await checked(event) == (event, ("flag", "unread", {"unread": unread}))
    with pytest.raises(Denied) as raised:
        await checked(event, unread="deny")
    denial = raised.value.verdict
    assert (denial.code, denial.details) == ("unread", {"unread": unread})
    assert all(name in denial.message for name in unread)


async def test_a_redaction_beside_unread_content_records_both():
    event, hop = await checked(Input([PHOTO, Message("user", references=["ann@example.org"])]))
    assert event.messages[1].references == ("[EMAIL]",)
    assert hop == ("rewrite", "pii", {"kinds": {"EMAIL": 1}, "unread": {"image/png": 2}})


async def test_unread_content_counts_only_where_the_guard_scans():
    _, hop = await checked(ModelCall([PHOTO]), scan=["instructions"], unread="deny")
    assert hop == ("allow", None, None)


def test_another_word_for_unread_is_refused():
    with pytest.raises(ConfigError, match="Choose from: flag, deny"):
        PII(unread="block")


async def test_the_name_of_a_column_or_an_attribute_says_what_a_number_is():
    number = 4155550132
    value = pd.DataFrame({"id": [number], "phone": [number]}), SimpleNamespace(phone=number)
    result, _ = await checked(ToolResult(CALL, value))
    assert result.value[0].to_dict("list") == {"id": [number], "phone": ["[PHONE]"]}
    assert result.value[1].phone == "[PHONE]"
