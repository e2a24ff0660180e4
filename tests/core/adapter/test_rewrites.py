from dataclasses import replace
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict

from guardbus import GuardFailed, ModelCall, Tool, ToolCall
from guardbus.adapter import Arguments, request_changes


class Line(BaseModel):
    amount: int
    next: "Line | None" = None


class Refund(BaseModel):
    amount: int
    lines: list[Line] = []
    notes: dict[str, Any] = {}


class Open(Refund):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("model", "added", "accepted"),
    [
        (Refund, {"dry_run": True}, False),
        (Open, {"dry_run": True}, True),
        (Refund, {"lines": [{"amount": 1, "next": {"amount": 2}}]}, True),
        (Refund, {"lines": [{"amount": 1, "next": {"amount": 2, "dry_run": True}}]}, False),
        (Refund, {"notes": {"dry_run": True}}, True),
    ],
)
def test_an_argument_that_the_tool_would_drop_does_not_fit(model, added, accepted, as_json):
    sent = {"amount": 5, "the model's own slip": 1}
    arguments = Arguments(sent, model.model_json_schema() if as_json else model)
    assert arguments.accepts(ToolCall("refund", {**sent, **added})) is accepted


def test_a_wrong_type_does_not_fit_unless_the_model_was_wrong_too():
    wrong = ToolCall("refund", {"amount": "[X]"})
    assert not Arguments({"amount": 5}, Refund).accepts(wrong)
    assert Arguments({"amount": "many"}, Refund).accepts(wrong)
    assert Arguments({"amount": "840"}, Refund).args == {"amount": 840}


BEFORE = ModelCall(tools=[Tool("a", "First.", {"default": 1}), Tool("b", "Second."), Tool("web")])


def changes(tools):
    def describe(tool, description, parameters):
        return None if tool == "WEB" else (tool, description, parameters)

    return request_changes(BEFORE, replace(BEFORE, tools=tools), ["A", "B", "WEB"], describe)


def test_tools_come_back_in_the_new_order_and_as_described():
    assert changes(["a", "b", "web"]) == {}
    assert changes(["b", "a", "b"]) == {"tools": ["B", "A"]}
    assert changes([Tool("a", "New.")]) == {"tools": [("A", "New.", {"default": 1})]}
    [(_, _, schema)] = changes([Tool("a", "First.", {"default": True})])["tools"]
    assert schema["default"] is True


@pytest.mark.parametrize("tool", ["new", Tool("web", "Changed.")])
def test_a_tool_that_the_host_cannot_offer_is_a_failure(tool):
    with pytest.raises(GuardFailed, match="cannot be applied"):
        changes([tool])
