"""A tool's value may be any object, and guards see all that the SDK makes of it."""

import base64
from dataclasses import replace
from datetime import date

import pytest
from agents import (
    Agent,
    AgentOutputSchema,
    Runner,
    ToolOutputFileContent,
    ToolOutputText,
    function_tool,
)
from pydantic import BaseModel, computed_field

from guardbus import Rewrite
from guardbus_guards import PII

from .support import Script, Session, call, code, go, holds, on, outputs, runner, shown

pytestmark = pytest.mark.anyio

EMAIL = "ana@example.com"


class Row:
    def __init__(self, email):
        self.email = email

    def __str__(self):
        return "a row"

    def __repr__(self):
        return f"Row({self.email})"


class Account(BaseModel):
    user: str

    @computed_field
    @property
    def email(self) -> str:
        return f"{self.user}@example.com"


async def find(guarded, value, *, tool_options=None, streamed=False, **options):
    """The result of a run whose tool gives `value`, and what the session holds for that."""

    @function_tool(**tool_options or {})
    async def lookup():
        return value

    agent = Agent("A", model=Script(call("lookup"), "Done."), tools=[lookup], **options)
    result = await go(guarded, agent, session=(session := Session()), streamed=streamed)
    return result, outputs(session.items)[0]


async def test_rows_are_redacted_as_they_print_in_a_list(streamed):
    result, stored = await find(runner(PII()), [Row(EMAIL)], streamed=streamed)

    assert (stored, type(result.new_items[1].output[0])) == ("[Row([EMAIL])]", Row)


@pytest.mark.parametrize("typed", [False, True])
async def test_a_computed_field_that_cannot_be_rewritten_is_denied(typed):
    value = {"user": "ana"} if typed else Account(user="ana")
    options = {"tool_options": {"output_type": Account}} if typed else {}
    assert EMAIL in (await find(Runner, value, **options))[1]

    result, stored = await find(runner(PII()), value, **options)

    assert "cannot_rewrite" in stored
    assert not holds(EMAIL, shown(result))


async def test_binary_data_is_listed_and_read_as_it_prints():
    unread, scan = [], b"\x89PNG\0 "
    guarded = runner(on("after_tool", lambda result: unread.append(result.unread)), PII())

    _, stored = await find(guarded, {"scan": scan + EMAIL.encode()})
    assert stored == str({"scan": scan + b"[EMAIL]"})
    result, _ = await find(guarded, {"scan": scan, "to": EMAIL})
    assert result.new_items[1].output == {"scan": scan, "to": "[EMAIL]"}
    assert unread == [("bytes",)] * 2


async def test_a_redacted_file_keeps_its_class_and_its_name():
    def csv(text):
        data = base64.b64encode(f"id,to\n7,{text}\n".encode()).decode()
        return ToolOutputFileContent(file_data=f"data:text/csv;base64,{data}", filename="a.csv")

    result, _ = await find(runner(PII()), [ToolOutputText(text="One."), csv(EMAIL)])

    assert result.new_items[1].output == [ToolOutputText(text="One."), csv("[EMAIL]")]


TYPED = {"output_type": AgentOutputSchema(dict, strict_json_schema=False)}


@pytest.mark.parametrize("options", [{}, TYPED], ids=["text", "typed"])
@pytest.mark.parametrize("scan", ["tool_results", "replies"])
async def test_a_result_with_dates_as_keys_can_end_the_run(options, scan, streamed):
    options = {**options, "tool_use_behavior": "stop_on_first_tool", "streamed": streamed}
    day, guarded = date(2026, 1, 1), runner(PII(scan=[scan]))

    for given, left in [(5, 5), (EMAIL, "[EMAIL]")]:
        result, stored = await find(guarded, {day: given}, **options)
        unguarded, _ = await find(Runner, {day: left}, **options)
        assert result.final_output == unguarded.final_output
        assert not holds(EMAIL, stored, shown(result))


async def test_on_output_reads_the_text_that_the_caller_gets_of_an_object():
    seen = []
    guarded = runner(on("on_output", lambda output: seen.append(output.text)))

    result, _ = await find(guarded, [Row("a")], tool_use_behavior="stop_on_first_tool")

    assert seen == [result.final_output] == ["[Row(a)]"]


async def test_a_guard_can_set_the_json_of_a_typed_final_output():
    guarded = runner(on("on_output", lambda output: Rewrite(replace(output, text='{"user": "b"}'))))
    options = {"tool_use_behavior": "stop_on_first_tool", "output_type": Account}

    result, _ = await find(guarded, Account(user="a"), **options)

    assert result.final_output == Account(user="b")


async def test_a_generator_is_listed_and_not_used_up():
    rows = (row for row in [EMAIL])

    _, stored = await find(runner(PII(unread="deny")), rows)

    assert (code(stored), list(rows)) == ("unread", [EMAIL])
