"""A history that is skimmed shows the same strings as one that is translated."""

import pytest
from agent_framework import Content, Message

from guardbus import Input
from guardbus.adapter import Codec
from guardbus_guards.pii import _walk
from guardbus_maf._codec import MessageCodec

MESSAGES = [
    Message("user", ["plain"]),
    Message("user", [""], author_name="only an author"),
    Message("assistant", ["plain"], author_name="an author"),
    Message("user", ["one", "two"]),
    Message("user", ["plain"], additional_properties={"note": "metadata"}),
    Message("user", ["plain"], raw_representation={"copy": "a payload"}),
    Message("user", [Content.from_text("plain", raw_representation="a payload")]),
    Message("user", [Content.from_text("plain", additional_properties={"note": "metadata"})]),
    Message("assistant", [Content.from_text("plain", annotations=[{"title": "cited"}])]),
    Message("assistant", [Content.from_text_reasoning(text="a thought")]),
    Message("tool", [Content.from_function_result("1", result="a result")]),
]


@pytest.mark.parametrize("message", MESSAGES)
def test_pii_changes_every_string_of_a_skimmed_message(message):
    codec = MessageCodec()
    texts = Codec.read(codec, message).texts()
    event = Input(codec.view([Message("user", ["-"]), message]))
    for text in texts:
        changed = _walk.messages(event, lambda _, seen, text=text: "X" if seen == text else seen)
        assert changed.messages[0] is event.messages[0]
        assert changed.messages[1].texts() == ["X" if each == text else each for each in texts]
    assert texts
