"""No copy of what a guard removed survives anywhere in MAF's objects."""

import base64
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from agent_framework import Content, MCPStdioTool, Message, observability
from pydantic import BaseModel

from guardbus import HoldBack, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, allows, blocks_secret, hooked, redacts_secret
from guardbus_guards import PII
from guardbus_maf import denial
from guardbus_maf.testing import ScriptedClient

from .support import guarded, history, run

pytestmark = pytest.mark.anyio

ADDRESS = "help.desk@example.org"
OPENING = "Here is a long and harmless opening, and then the name: "


def image():
    return Content.from_data(b"\x89PNG\r\n\x1a\n pixels", "image/png")


def reply_full_of_copies():
    citation = {
        "type": "citation",
        "title": "Plans",
        "snippet": SECRET,
        "raw_representation": SECRET,
    }
    return [
        Content.from_text_reasoning(text=f"I recall {SECRET}.", protected_data=f"sealed {SECRET}"),
        Content.from_text(OPENING, raw_representation={"whole": SECRET}),
        Content.from_text(SECRET, annotations=[citation], additional_properties={"echo": SECRET}),
        Content.from_usage({"input_token_count": 1}, raw_representation=SECRET),
    ]


def sets_the_text(event, run):
    return Rewrite(replace(event, text=event.text.replace(SECRET, "[X]")))


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("check", [blocks_secret, redacts_secret, sets_the_text])
@pytest.mark.parametrize("hook", ["after_model", "on_output"])
async def test_reasoning_citations_and_raw_payloads_lose_it(streamed, per_call, hook, check, gated):
    gate = {"gate": lambda run: HoldBack(SECRET)} if gated else {}
    agent = guarded([hooked(**{hook: check}, **gate)], [reply_full_of_copies()], per_call=per_call)
    session = agent.create_session()
    assert not holds([await run(agent, "hi", streamed, session=session), session], SECRET)


async def test_a_redaction_keeps_the_reasoning_and_citations_in_their_places(streamed, per_call):
    guard = hooked(on_output=redacts_secret, gate=lambda run: HoldBack(SECRET))
    agent = guarded([guard], [reply_full_of_copies()], per_call=per_call)
    session = agent.create_session()
    response, _ = await run(agent, "hi", streamed, session=session)
    for message in (response.messages[-1], history(session)[-1]):
        reasoning, text = message.contents
        assert (reasoning.text, text.text) == ("I recall [X].", OPENING + "[X]")
        assert text.annotations == [{"type": "citation", "title": "Plans", "snippet": "[X]"}]


@pytest.mark.parametrize("hook", ["on_output", "before_tool"])
async def test_an_allowed_reply_is_stored_exactly_as_without_guards(streamed, per_call, hook):
    async def lookup() -> str:
        return "found"

    async def stored(guards):
        thought = Content.from_text_reasoning(id="r1", text="Hmm.", protected_data="sealed")
        call = Content.from_function_call("c1", "lookup", arguments="{}", id="o1")
        script = [[thought, OPENING, image(), OPENING, call, OPENING], [thought, OPENING, "none."]]
        agent = guarded(guards, script, per_call=per_call, tools=[lookup], name="clerk")
        session = agent.create_session()
        response, _ = await run(agent, "hi", streamed, session=session)
        messages = [response.messages, history(session), *agent.client.requests]
        return [
            [message.to_dict() for message in each] for each in messages
        ], response.usage_details

    gate = {"gate": lambda run: HoldBack(SECRET)} if hook == "on_output" else {}
    assert await stored([hooked(**{hook: allows}, **gate)]) == await stored(None)


async def test_a_structured_value_is_parsed_from_the_redacted_text(streamed):
    class Plan(BaseModel):
        name: str

    class Eager(ScriptedClient):
        """Reads the value, which caches it, before any guard sees the reply."""

        def _inner_get_response(self, **request):
            result = super()._inner_get_response(**request)

            def read(response):
                assert response.value.name == SECRET
                return response

            async def whole():
                return read(await result)

            return result.with_result_hook(read) if request["stream"] else whole()

    agent = guarded([hooked(on_output=redacts_secret)], Eager([f'{{"name": "{SECRET}"}}']))
    response, updates = await run(agent, "hi", streamed, options={"response_format": Plan})
    assert response.value == Plan(name="[X]")
    assert not holds([response, updates], SECRET)


async def test_a_message_keeps_its_parts_and_metadata_and_the_callers_is_untouched(
    streamed, per_call
):
    notes = []

    def save_note(meta: dict, priority: int) -> str:
        notes.append((meta, priority))
        return "saved"

    parts = [f"mail {ADDRESS}", image(), "please"]
    given = Message(
        "user", parts, additional_properties={"channel": "web"}, raw_representation=ADDRESS
    )
    before = given.to_dict()
    script = [ToolCall("save_note", {"meta": {"cc": [ADDRESS]}, "priority": 2}), "Saved."]
    agent = guarded([PII()], script, per_call=per_call, tools=[save_note])
    session = agent.create_session()
    result = await run(agent, [given, Message("user", ["thanks"])], streamed, session=session)
    sent = agent.client.requests[0][0]
    assert sent.contents == [
        Content.from_text("mail [EMAIL]"),
        image(),
        Content.from_text("please"),
    ]
    assert sent.additional_properties == {"channel": "web"}
    assert notes == [({"cc": ["[EMAIL]"]}, 2)]
    assert given.to_dict() == before
    assert not holds([result, session, agent.client.requests], ADDRESS)


async def test_an_address_in_an_early_message_of_a_transcript_blocks_the_call(streamed):
    agent = guarded([PII(action="block")], [])
    transcript = [
        Message("user", [ADDRESS]),
        Message("assistant", ["ok"]),
        Message("user", ["thanks"]),
    ]
    response, _ = await run(agent, transcript, streamed)
    assert denial(response)
    assert agent.client.requests == []


async def test_an_attached_text_file_is_checked(streamed):
    agent = guarded([hooked(on_input=redacts_secret)], ["Read."])
    attached = Content.from_data(f"on {SECRET}".encode(), "text/plain")
    await run(agent, Message("user", [attached]), streamed)
    assert base64.b64decode(agent.client.requests[0][0].contents[0].uri.split(",")[1]) == b"on [X]"


@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
async def test_a_tools_image_survives_a_redaction_but_not_a_deny(streamed, check):
    def scan() -> list[Content]:
        return [Content.from_text("page 1"), image(), Content.from_text(SECRET)]

    agent = guarded([hooked(after_tool=check)], [ToolCall("scan"), "Done."], tools=[scan])
    await run(agent, "hi", streamed)
    items = agent.client.requests[1][-1].contents[0].items
    if check is redacts_secret:
        assert items == [Content.from_text("page 1"), image(), Content.from_text("[X]")]
    else:
        assert [item.type for item in items] == ["text"]


async def test_an_mcp_payload_goes_with_the_result_that_it_repeats():
    server = str(Path(__file__).with_name("mcp_server.py"))

    async def leaks(guards, name, streamed, per_call):
        agent = guarded(guards, [ToolCall(name), "Done."], per_call=per_call, tools=[files])
        session = agent.create_session()
        result = await run(agent, "hi", streamed, session=session)
        assert result[0].text == "Done."
        return holds([result, session, agent.client.requests], SECRET)

    async with MCPStdioTool(name="files", command=sys.executable, args=[server]) as files:
        for name in ("dossier", "locked"):
            assert await leaks(None, name, False, False)
            for check in (redacts_secret, blocks_secret):
                for mode in [(False, False), (False, True), (True, False), (True, True)]:
                    assert not await leaks([hooked(after_tool=check)], name, *mode)


async def test_sensitive_telemetry_gets_a_warning(monkeypatch):
    settings = type(observability.OBSERVABILITY_SETTINGS)
    monkeypatch.setattr(settings, "SENSITIVE_DATA_ENABLED", True)
    with pytest.warns(RuntimeWarning, match="sensitive telemetry.*PII"):
        await guarded([PII()], ["Hi."]).run("hi")


@pytest.mark.parametrize("action", ["redact", "block"])
@pytest.mark.parametrize(
    ("before", "after", "redacted"),
    [
        ("Card 5555 5555 5555 4444", "Anything else?", ["Card [CREDIT_CARD]", "Anything else?"]),
        ("Write to help.desk@", "example.org now.", ["Write to [EMAIL] now."]),
    ],
    ids=["a value ends a part", "a value spans two"],
)
async def test_text_parts_are_checked_apart_and_together(streamed, action, before, after, redacted):
    agent = guarded([PII(action=action)], [[before, image(), after]])
    response, updates = await run(agent, "hi", streamed)
    assert not any(holds([response, updates], piece) for piece in ("5555", "help.desk"))
    if action == "redact":
        assert [c.text for c in response.messages[0].contents if c.type == "text"] == redacted


async def test_a_result_that_cannot_hold_its_rewrite_is_denied_and_the_run_goes_on(streamed):
    def dossier() -> Content:
        return Content.from_text("Found.", additional_properties={"data": {"name": SECRET}})

    def breaks_the_json(result, run):
        return Rewrite(result.map_text(lambda text: text.replace(f'{SECRET}"', "")))

    agent = guarded(
        [hooked(after_tool=breaks_the_json)], [ToolCall("dossier"), "Done."], tools=[dossier]
    )
    response, _ = await run(agent, "hi", streamed)
    assert response.text == "Done."
    assert "cannot_rewrite" in agent.client.requests[-1][-1].contents[0].result
    assert not holds(response, SECRET)
