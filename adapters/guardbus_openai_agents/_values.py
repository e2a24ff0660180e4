"""What a tool returns, as guards see it, and back."""

from __future__ import annotations

import json
from typing import Any

from agents import ItemHelpers
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from guardbus import Fail, Ok

_ANY_CALL = ResponseFunctionToolCall(type="function_call", call_id="any", name="any", arguments="")


class Returned:
    """Of content parts, such as an MCP tool gives, `value` is the text: a str, or a list of them.

    Anything else is shown as it is.
    """

    def __init__(self, returned: Any) -> None:
        self._returned = returned.value if isinstance(returned, Ok) else returned
        self._parts = _parts(self._returned)
        self.value = returned
        if self._parts is not None:
            texts = [part["text"] for part in self._parts if part["type"] == "input_text"]
            self.value = texts[0] if len(texts) == 1 else texts

    def is_intact(self, checked: Any) -> bool:
        return checked is self.value or checked is self._returned

    def restore(self, checked: Any) -> Any:
        """What to give the SDK. Images and files stay beside rewritten text."""
        if self.is_intact(checked):
            return self._returned
        if self._parts is None:
            return checked
        left = [as_text(text) for text in (checked if isinstance(checked, list) else [checked])]
        originals = self._returned if isinstance(self._returned, list | tuple) else [self._returned]
        kept = []
        for part, original in zip(self._parts, originals, strict=True):
            if part["type"] != "input_text":
                kept.append(original)
            elif left:
                kept.append({"type": "text", "text": left.pop(0)})
        return kept + [{"type": "text", "text": text} for text in left] or ""


def as_text(value: Any) -> str:
    """JSON, where the SDK would give the model a Python repr."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=_jsonable)


def _jsonable(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str)


def _parts(returned: Any) -> list[Any] | None:
    if isinstance(returned, Fail) or not isinstance(returned, list | tuple | dict | BaseModel):
        return None
    output = ItemHelpers.tool_call_output_item(_ANY_CALL, returned)["output"]
    return None if isinstance(output, str) else list(output)
