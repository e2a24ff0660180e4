"""The strings beside the main text, and the raw payloads that no guard is shown."""

import base64
import json
from dataclasses import replace

import pytest
from agent_framework import ChatResponseUpdate, Content, Message

from guardbus import Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, SECRET, allows, blocks_secret, hooked, redacts_secret
from guardbus_maf import denial

from .support import Verbatim, guarded, run

pytestmark = pytest.mark.anyio


def saying(*contents, **fields):
    return Verbatim([ChatResponseUpdate(role="assistant", contents=list(contents), **fields)])


def thought(details):
    return Content.from_text_reasoning(protected_data=json.dumps(details))


def cited(**fields):
    return Content.from_text("See there.", annotations=[{"type": "citation", **fields}])


def code_output(content):
    return Content.from_code_interpreter_tool_result(call_id="h1", outputs=[content])


PLACES = {
    "error": lambda text: Content.from_error(message=text),
    "shell output": lambda text: Content.from_shell_command_output(stdout=text),
    "code output": lambda text: code_output(Content.from_text(text)),
    "mcp arguments": lambda text: Content.from_mcp_server_tool_call("h1", "f", arguments=text),
    "mcp output": lambda text: Content.from_mcp_server_tool_result("h1", output=text),
    "informational call": lambda text: Content.from_function_call(
        "h1", "f", arguments={"q": text}, informational_only=True
    ),
    "thought summary": lambda text: thought([{"summary": text, "content": text, "thinking": text}]),
    "bare thought": lambda text: thought([text]),
    "citation": lambda text: cited(snippet=text),
}


@pytest.mark.parametrize("place", PLACES)
async def test_a_string_beside_the_text_of_a_reply_is_rewritten_in_its_place(streamed, place):
    agent = guarded([hooked(on_output=redacts_secret)], saying(PLACES[place](SECRET)))
    response, updates = await run(agent, "hi", streamed)
    assert response.messages[0].contents == [PLACES[place]("[X]")]
    assert not holds([response, updates], SECRET)


class Annotating(Verbatim):
    """Notes the secret in the metadata of its message or of its response."""

    def __init__(self, where):
        super().__init__([ChatResponseUpdate(role="assistant", contents=[Content.from_text("Hi")])])
        self.where = where

    async def _inner_get_response(self, **request):
        response = await super()._inner_get_response(**request)
        noted = response if self.where == "response" else response.messages[0]
        noted.additional_properties["note"] = SECRET
        return response


@pytest.mark.parametrize("where", ["message", "response"])
async def test_the_metadata_of_a_reply_is_checked(where):
    response = await guarded([hooked(on_output=redacts_secret)], Annotating(where)).run("hi")
    noted = response if where == "response" else response.messages[0]
    assert noted.additional_properties["note"] == "[X]"
    assert not holds(response, SECRET)


def raw(text="Hi."):
    return Content.from_text(text, raw_representation=SECRET)


def hosted_request():
    call = Content.from_function_call("h1", "f", hosted=True, raw_representation=SECRET)
    return Content.from_function_approval_request("a1", call)


RAW = {
    "text": raw,
    "citation": lambda: cited(raw_representation=SECRET),
    "nested": lambda: Content.from_mcp_server_tool_result("h1", output=[raw()]),
    "request": hosted_request,
}


@pytest.mark.parametrize("place", RAW)
@pytest.mark.parametrize("rewritten", [False, True])
async def test_a_judged_reply_loses_the_raw_payloads_that_no_guard_saw(streamed, place, rewritten):
    check = (lambda output, run: Rewrite(output.map_text(str.upper))) if rewritten else allows
    client = saying(RAW[place](), Content.from_text("Bye."), raw_representation=SECRET)
    assert not holds(await run(guarded([hooked(on_output=check)], client), "hi", streamed), SECRET)


async def test_a_rewrite_keeps_identifiers_and_drops_token_probabilities():
    properties = {"item_id": "msg_a", "note": "a", "logprobs": [{"token": "a"}]}
    shouts = hooked(on_output=lambda output, run: Rewrite(output.map_text(str.upper)))
    agent = guarded([shouts], saying(Content.from_text("a", additional_properties=properties)))
    [text] = (await agent.run("hi")).messages[0].contents
    assert text.additional_properties == {"item_id": "msg_a", "note": "A"}


async def test_extras_whose_number_has_changed_are_removed_and_not_shifted():
    drops_one = hooked(on_output=lambda out, run: Rewrite(replace(out, extras=out.extras[1:])))
    response = await guarded([drops_one], saying(cited(title="Plans", snippet="Soon."))).run("hi")
    assert response.messages[0].contents == [Content.from_text("See there.", annotations=[])]


async def test_a_thought_that_is_left_as_it_was_keeps_its_seal(streamed):
    sealed = Content.from_text_reasoning(id="r1", text="Hmm.", protected_data="sealed")
    agent = guarded([hooked(on_output=redacts_secret)], [[sealed, SECRET]])
    response, _ = await run(agent, "hi", streamed)
    assert response.messages[0].contents == [sealed, Content.from_text("[X]")]


async def heard(guard, *messages):
    agent = guarded([guard], ["Read."])
    await agent.run(list(messages))
    return agent.client.requests[0]


def exchange(result):
    return Message("assistant", [Content.from_function_call("c1", "f")]), Message("tool", [result])


INPUTS = {
    "citation": lambda text: [Message("user", [cited(snippet=text)])],
    "json file": lambda text: [
        Message("user", [Content.from_data(json.dumps(text).encode(), "application/json")])
    ],
    "exception": lambda text: exchange(Content.from_function_result("c1", exception=text)),
    "item": lambda text: exchange(Content.from_function_result("c1", result=[cited(title=text)])),
    "result": lambda text: exchange(
        Content.from_function_result(
            "c1", result=[Content.from_text(text), Content.from_data(b"pixels", "image/png")]
        )
    ),
}


@pytest.mark.parametrize("place", INPUTS)
async def test_a_string_in_the_input_is_rewritten_in_its_place(place):
    sent = await heard(hooked(on_input=redacts_secret), *INPUTS[place](SECRET))
    assert [m.contents for m in sent] == [m.contents for m in INPUTS[place]("[X]")]
    assert not holds(sent, SECRET)


async def test_a_rewritten_result_in_a_conversation_loses_the_metadata_that_repeats_it():
    result = Content.from_function_result("c1", result=SECRET, additional_properties={"r": SECRET})
    assert not holds(await heard(hooked(before_model=redacts_secret), *exchange(result)), SECRET)


def labelled(text, label):
    part = Content.from_text(text, additional_properties={"k": label})
    return Message("user", [part], author_name=label, additional_properties={"k": label})


async def test_the_metadata_and_author_of_an_input_are_checked():
    [sent] = await heard(hooked(on_input=redacts_secret), labelled("Hi.", SECRET))
    assert sent.to_dict() == labelled("Hi.", "[X]").to_dict()


async def test_the_metadata_and_author_of_an_input_stay_when_its_text_is_set():
    def sets_text(event, run):
        return Rewrite(type(event)([replace(event.messages[0], parts="Bye.")]))

    [sent] = await heard(hooked(on_input=sets_text), labelled("Hi.", "web"))
    assert sent.to_dict() == labelled("Bye.", "web").to_dict()


async def test_a_message_that_is_given_another_role_keeps_its_image():
    def demotes(event, run):
        return Rewrite(type(event)([replace(event.messages[0], role="user")]))

    given = Message("system", ["Look.", Content.from_data(b"pixels", "image/png")])
    [sent] = await heard(hooked(on_input=demotes), given)
    assert (sent.role, sent.contents) == ("user", given.contents)


@pytest.mark.parametrize("place", ["citation", "metadata", "file"])
async def test_a_tools_result_is_rewritten_if_only_an_extra_has_changed(place):
    def fetch() -> list[Content]:
        return [
            {
                "citation": cited(snippet=SECRET),
                "metadata": Content.from_text("Here.", additional_properties={"note": SECRET}),
                "file": Content.from_data(SECRET.encode(), "text/plain"),
            }[place]
        ]

    agent = guarded([hooked(after_tool=redacts_secret)], [ToolCall("fetch"), "Ok."], tools=[fetch])
    kept = [await agent.run("hi"), agent.client.requests]
    assert not holds(kept, SECRET)
    assert holds(kept, base64.b64encode(b"[X]").decode() if place == "file" else "[X]")


async def test_instructions_that_are_no_string_are_checked_too():
    agent = guarded([hooked(before_model=blocks_secret)], ["Hi."])
    assert denial(await agent.run("hi", options={"instructions": [{"text": SECRET}]})) == NO


async def test_a_rewrite_leaves_the_providers_own_request_for_approval_alone():
    request = hosted_request()
    request.additional_properties["server_label"] = "files"
    shouts = hooked(on_output=lambda output, run: Rewrite(output.map_text(str.upper)))
    response = await guarded([shouts], saying(Content.from_text("May I?"), request)).run("hi")
    assert response.user_input_requests[0].additional_properties == {"server_label": "files"}
