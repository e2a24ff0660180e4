import base64
from dataclasses import replace

import pytest

from guardbus import Bus, Denied, GuardFailed, Message, ModelCall, Rewrite, ToolCall
from guardbus.adapter import Codec, Turn
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, hooked, redacts_secret

CALL = ToolCall("find")


class Blocks(Codec):
    """A message is a list of strings, calls as (id, arguments, signature), and other blocks."""

    def role(self, message):
        return "user"

    def map(self, message, visit):
        blocks = []
        for block in message:
            if isinstance(block, tuple):
                blocks += visit.call(ToolCall("find", block[1], block[0]), block, self.item)
            elif new := visit.text(block) if isinstance(block, str) else visit.block(block):
                blocks.append(new)
        return blocks

    def add(self, message, added):
        return [[*(message or ()), *added.parts, *(self.item(None, c) for c in added.tool_calls)]]

    def item(self, old, call):
        return call.id, dict(call.args), old and old[2]


CODEC = Blocks()


def rewritten(message, change):
    view = CODEC.view([message])
    [written] = CODEC.restore(view, [change(view[0])])
    return written


def redacted(block):
    return rewritten([block], lambda m: m.map_text(lambda t: t.replace(SECRET, "[X]")))[0]


def encoded(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"type": "document", "title": text, "source": {"type": "url", "url": "x:/"}},
        lambda text: {"type": "novel", "deep": [{"er": ({"still": text},)}]},
        lambda text: {"type": "json", "data": {"id": text, "type": "order"}},
        lambda text: {"type": "tool_use", "input": {"type": "order", "signature": text}},
        lambda text: {"type": "novel", "id": f"not a token: {text}"},
        lambda text: {"type": "novel", "owner": {"id": text}},
        lambda text: {"type": "novel", "by_owner": {f"{text} Ltd.": 1}},
        lambda text: {"type": "image", "url": f"https://example.org/{text}.png"},
        lambda text: {"type": "file", "mime_type": "text/csv", "base64": encoded(text)},
        lambda text: {"mimeType": "application/vnd.ms-excel", "blob": encoded(text, "utf-16")},
        lambda text: {"mime_type": "text/plain; charset=cp500", "data": encoded(text, "cp500")},
        lambda text: {"mime_type": "text/csv", "data": encoded(f"Zoë,{text}", "cp1252")},
        lambda text: {"type": "input_file", "file_data": f"data:text/yaml;base64,{encoded(text)}"},
        lambda text: {"type": "input_file", "file_data": encoded(text, "utf-8-sig")},
        lambda text: {"type": "image", "url": f"data:image/svg+xml;base64,{encoded(text)}"},
        lambda text: {"url": f"data:text/csv;name={text} list.csv;base64,{encoded(text)}"},
        lambda text: {"document": {"format": "csv", "source": {"bytes": text.encode()}}},
        lambda text: {"source": {"type": "text", "media_type": "text/plain", "data": text}},
    ],
)
def test_a_string_is_rewritten_wherever_it_stands(shape):
    assert redacted(shape(SECRET)) == shape("[X]")


def test_a_percent_encoded_file_is_read():
    assert redacted({"url": "data:text/plain,a%20PLAN%2DORCHID"}) == {
        "url": "data:text/plain,a%20%5BX%5D"
    }


def test_structured_data_is_read_with_its_keys_and_numbers():
    message = CODEC.read([{"type": "json", "data": {"phone": 5550104477}}])
    assert message.extras == ('{"phone": 5550104477}',)


def test_ids_and_signatures_are_not_shown():
    block = {"type": "x", "id": "a_1", "extras": {"signature": "Eq+/="}, "note": "hello"}
    assert CODEC.read([block]).texts() == ["hello"]


@pytest.mark.parametrize(
    ("block", "unread"),
    [
        ({"type": "image", "mime_type": "image/png", "base64": encoded("text")}, "image/png"),
        ({"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}, "image"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, "audio"),
        ({"type": "input_file", "file_id": "file-1"}, "file"),
        ({"file_data": f"data:application/pdf;base64,{encoded('%PDF')}"}, "application/pdf"),
        ({"mime_type": "application/zip", "data": encoded("PK\3\4abc")}, "application/zip"),
        ({"mime_type": "text/csv; charset=unknown", "data": encoded("a")}, "text/csv"),
    ],
)
def test_what_holds_no_text_is_listed_and_survives_new_text(block, unread):
    assert CODEC.read([block]).unread == (unread,)
    assert rewritten(["old", block], lambda m: replace(m, parts=["new"])) == ["new", block]


def test_an_iterator_is_listed_and_not_used_up():
    rows = iter([1])
    assert (CODEC.read([{"rows": rows}]).unread, list(rows)) == (("list_iterator",), [1])


def test_a_citation_goes_when_the_text_is_set_without_a_look_at_it():
    message = [SECRET, {"type": "citation", "quote": SECRET}]
    assert rewritten(message, lambda m: replace(m, parts=["gone"])) == ["gone"]


@pytest.mark.parametrize(
    ("parts", "written"),
    [(["a", "b", "c"], ["a", "b", "c"]), (["a"], ["a"]), (["x", "y", "z"], ["x\ny\nz"]), ([], [])],
)
def test_parts_can_be_added_and_removed(parts, written):
    assert rewritten(["a", "b"], lambda m: replace(m, parts=parts)) == written


def test_calls_take_the_order_that_guards_left_and_keep_their_own_signatures():
    reply = [[("a", {"n": 1}, "sig-a"), "text", ("b", {"n": 1}, "sig-b")]]
    result = CODEC.read_reply(ModelCall(), reply)
    assert CODEC.write_reply(reply, replace(result)) is reply
    a, b = result.tool_calls
    calls = [ToolCall("find", {}, "new"), replace(b, args={"n": True}), a]
    [written] = CODEC.write_reply(reply, replace(result, tool_calls=calls))
    assert repr(written) == repr(
        [("new", {}, None), "text", ("b", {"n": True}, "sig-b"), reply[0][0]]
    )


def test_a_result_keeps_its_parts_apart():
    output = [["one", {"type": "image", "url": "x:/"}, SECRET]]
    result = CODEC.read_result(CALL, output)
    assert (result.value, result.unread) == (["one", SECRET], ("image",))
    written = CODEC.write_result(output, redacts_secret(result, None).event)
    assert written == [["one", output[0][1], "[X]"]]


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "text"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: nested(150), "too_deep"),
        (lambda: {"mime_type": "text/csv", "data": bytes(33 * 2**20)}, "too_large"),
    ],
)
async def test_what_is_past_a_limit_is_denied_even_under_fail_open(make, code):
    bus = Bus([hooked(on_input=redacts_secret).using(fail_open=True)])
    with pytest.raises(Denied, match=code):
        await Turn(bus).check_input([[make()]], CODEC)

    async def invoke(call):
        return CODEC.read_result(call, [[make()]])

    assert (await Turn(bus).tool(CALL, invoke)).value["error"]["code"] == code


class Printed:
    def __repr__(self):
        return SECRET


@pytest.mark.anyio
async def test_a_result_that_cannot_hold_a_rewrite_is_denied_and_the_run_goes_on():
    records, output = [], [[{"type": "row", "value": Printed()}]]
    turn = Turn(Bus([hooked(after_tool=redacts_secret)], observers=[records.append]))
    checked = redacts_secret(CODEC.read_result(CALL, output), None).event
    with pytest.raises(Denied, match="cannot_rewrite"):
        turn.write_result(output, checked, CODEC)
    assert (turn.stop, records[-1].hook, records[-1].verdict) == (None, "after_tool", "deny")


class Broken(Blocks):
    def map(self, message, visit):
        raise KeyError(message)


def hides_errors(event, run):
    try:
        return Rewrite(event.map_text(str.lower))
    except Exception:
        return None


@pytest.mark.anyio
@pytest.mark.parametrize("check", [redacts_secret, hides_errors])
async def test_a_codec_that_breaks_stops_the_run_and_is_named(check):
    turn = Turn(Bus([hooked(on_input=check).using(fail_open=True)]))
    with pytest.raises(GuardFailed, match=r"adapter tests .* KeyError in Broken\.map") as raised:
        await turn.check_input([[SECRET]], Broken())
    assert turn.stop is raised.value
    assert not holds(raised.value, SECRET)


@pytest.mark.anyio
async def test_a_codec_that_breaks_under_a_shadow_alone_stops_nothing():
    turn = Turn(Bus([hooked(on_input=redacts_secret).using(shadow=True)]))
    assert await turn.check_input([["hello"]], Broken()) == [["hello"]]


def test_a_codec_that_skips_a_string_when_writing_is_caught():
    class Forgetful(Blocks):
        def map(self, message, visit):
            return message if visit.writing else super().map(message, visit)

    view = Forgetful().view([[SECRET]])
    with pytest.raises(GuardFailed, match="LookupError"):
        Forgetful().restore(view, [replace(view[0], parts=["[X]"])])


def test_labels_are_references_and_a_codec_may_keep_a_message_in_another_role():
    class Labelled(Blocks):
        def map(self, message, visit):
            return [visit.text(message[0]), visit.labels().fields(message[1])]

        def with_role(self, message, role):
            return [message[0], {**message[1], "role": role}]

    codec = Labelled()
    view = codec.view([["Hi.", {"shop": "north"}]])
    assert (view[0].references, view[0].extras) == (("north",), ())
    written = codec.restore(view, [replace(view[0], role="system", parts="Bye.")])
    assert written == [["Bye.", {"shop": "north", "role": "system"}]]


def test_a_new_message_is_made_by_the_codec():
    view = CODEC.view([["old"]])
    assert CODEC.restore(view, [*view, Message("user", "new")]) == [["old"], ["new"]]


def test_the_strings_of_a_block_of_reasoning_count_as_reasoning():
    class Thinking(Blocks):
        def map(self, message, visit):
            return [visit.thoughts().block(block) for block in message]

    read = Thinking().read([{"type": "reasoning", "summary": [{"text": "Hm."}], "id": "rs_1"}])
    assert (read.reasoning, read.extras) == (("Hm.",), ())


class Skimming(Blocks):
    def __init__(self):
        self.translated = []

    def plain_strings(self, message):
        return tuple(message) if all(isinstance(block, str) for block in message) else None

    def read(self, message):
        self.translated.append(message)
        return super().read(message)


def test_a_skim_translates_only_the_messages_that_hold_more_than_text():
    codec, picture = Skimming(), ["Look.", {"type": "image", "data": b"\x89PNG"}]
    view = codec.view([["One.", "Two."], picture])
    assert ModelCall(view).unread == view[1].media != ()
    assert view.skim() == [("One.", "Two."), view[1]]
    assert codec.translated == [picture]


def test_a_skim_that_breaks_falls_back_on_translating():
    codec = Skimming()
    codec.plain_strings = lambda message: 1 / 0
    assert codec.view([["One."]]).skim() == [Message("user", "One.")]
