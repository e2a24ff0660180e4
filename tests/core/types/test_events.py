import copy
import json
from dataclasses import FrozenInstanceError, dataclass, replace
from datetime import date
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel

from guardbus import (
    BatchResult,
    Failure,
    Input,
    Memory,
    Message,
    ModelCall,
    ModelResult,
    Output,
    Rewrite,
    Tool,
    ToolBatch,
    ToolCall,
    ToolReply,
    ToolResult,
)
from guardbus.adapter import Messages
from guardbus_contract.support import SECRET

CALL = ToolCall("note", {"to": {"cc": [SECRET]}, "priority": 2, "on": date(2030, 1, 2)})
MESSAGE = Message(
    "assistant",
    [SECRET],
    tool_calls=[CALL],
    tool_replies=[ToolReply("c1", SECRET)],
    reasoning=[SECRET],
    extras=[SECRET],
)
EVENTS = [
    (Input(SECRET), 1),
    (Memory([MESSAGE]), 5),
    (ModelCall([MESSAGE], instructions=SECRET), 6),
    (ModelResult(ModelCall(), SECRET, [CALL], reasoning=[SECRET], extras=[SECRET]), 4),
    (Output(SECRET, reasoning=[SECRET]), 2),
    (CALL, 1),
    (ToolBatch([CALL]), 1),
    (ToolResult(CALL, [SECRET]), 1),
    (ToolResult(CALL, error=OSError(SECRET)), 1),
    (BatchResult([ToolResult(CALL, SECRET)]), 1),
]


@pytest.mark.parametrize(("event", "count"), EVENTS)
def test_texts_and_map_text_reach_every_string_and_a_repr_shows_none(event, count):
    assert event.texts() == [SECRET] * count
    assert event.map_text(lambda text: text.replace(SECRET, "[X]")).texts() == ["[X]"] * count
    assert event.map_text(lambda text: text[:1] + text[1:]) is event
    assert SECRET not in repr([event, Rewrite(event), Failure(OSError(SECRET), CALL)])


def test_only_strings_change():
    assert CALL.map_text(str.lower).args == {**CALL.args, "to": {"cc": [SECRET.lower()]}}


def test_a_key_that_is_data_is_reached_and_none_is_lost():
    event = ToolResult(CALL, {"a@example.org": 1, "b@example.org": 2, "line_2": 3})
    changed = event.map_text(lambda text: "[EMAIL]")
    assert changed.value == {"[EMAIL]": 1, "[EMAIL] (2)": 2, "line_2": 3}


def test_strings_inside_objects_are_reached_and_the_objects_are_left_alone():
    @dataclass(frozen=True)
    class Row:
        name: str

    class Page(BaseModel):
        rows: list[Row]

    value = (Page(rows=[Row(SECRET)]), {SECRET}, PurePosixPath(SECRET), b"\x89PNG")
    changed = ToolResult(CALL, value).map_text(lambda text: "[X]").value
    assert changed == (Page(rows=[Row("[X]")]), {"[X]"}, PurePosixPath("[X]"), b"\x89PNG")
    assert value[0].rows[0].name == SECRET


@pytest.mark.parametrize(
    "change",
    [
        lambda: setattr(CALL, "name", "other"),
        lambda: CALL.args.update(priority=1),
        lambda: CALL.args["to"].pop("cc"),
        lambda: CALL.args["to"]["cc"].append("x"),
        lambda: ToolResult(CALL, {"rows": []}).value["rows"].extend([1]),
        lambda: Input([MESSAGE]).messages.append(MESSAGE),
        lambda: setattr(Tool("refund"), "description", "other"),
    ],
)
def test_an_event_cannot_be_changed_in_place(change):
    with pytest.raises((TypeError, AttributeError, FrozenInstanceError)):
        change()


def test_frozen_arguments_serialise_and_copy_as_plain_ones():
    args = ToolCall("note", {"cc": ["a"]}).args
    assert json.dumps(args) == '{"cc": ["a"]}'
    copy.deepcopy(args)["cc"].append("b")
    assert args == {"cc": ["a"]}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Output(None),
        lambda: Output("text").map_text(lambda text: None),
        lambda: ToolCall("note", ["a"]),
        lambda: ModelCall([{"role": "user"}]),
        lambda: Memory("text"),
    ],
)
def test_a_field_of_the_wrong_type_is_refused_at_once(mistake):
    with pytest.raises(TypeError):
        mistake()


def test_a_message_or_an_instruction_is_added_in_one_call():
    call = ModelCall(tools=["refund"]).with_instruction("a").with_instruction("b")
    call = call.with_message("c", role="system")
    assert (call.instructions, call.messages) == ("a\nb", (Message("system", "c"),))
    assert "refund" in call.tools
    assert call.tools[0].name == "refund"


def test_a_view_reads_on_demand_and_rebuilds_only_what_changed():
    read = []

    def reader(host):
        read.append(host)
        return Message("user", host[0], reasoning=["about " + host[0]], source=host)

    hosts = [["a"], ["b"], ["c"]]
    view = Messages(hosts, reader)
    assert (len(view), view[-1].text, read) == (3, "c", [["c"]])
    changed = [
        view[0],
        view[1].map_text(lambda text: text.replace("b", "B") if len(text) == 1 else text),
    ]
    changed.append(replace(view[2], parts="C"))
    kept, mapped, replaced = view.restore(changed, lambda message: message.texts())
    assert kept is hosts[0]
    assert (mapped, replaced) == (["B", "about b"], ["C"])
    more = [MESSAGE]
    assert (more + view, view + more) == ((MESSAGE, *view[:]), (*view, MESSAGE))
