"""Checks, as input, the values that a caller passes for variables in an agent's instructions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from semantic_kernel.agents import Agent

from guardbus import Message
from guardbus.adapter import Codec, Visitor

from ._codec import MESSAGES

# Every template format of the framework puts its variables inside {{ }} or {% %}.
_EXPRESSION = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)


@dataclass(frozen=True, repr=False)
class Variable:
    name: str
    value: Any


def variables_of(agent: Agent, arguments: Mapping[str, Any]) -> list[Variable]:
    """The `arguments` that the instructions name. The others may be secrets meant for a tool."""
    template = agent.prompt_template
    text = template.prompt_template_config.template if template else agent.instructions
    names = set(re.findall(r"\w+", " ".join(_EXPRESSION.findall(text or ""))))
    return [Variable(name, value) for name, value in arguments.items() if name in names]


class InputCodec(Codec[Any]):
    """Translates messages as usual, and shows each `Variable` as a message from the user."""

    def role(self, message: Any) -> str:
        return "user" if isinstance(message, Variable) else MESSAGES.role(message)

    def with_role(self, message: Any, role: str) -> Any:
        return None if isinstance(message, Variable) else MESSAGES.with_role(message, role)

    def map(self, message: Any, visit: Visitor) -> Any:
        if not isinstance(message, Variable):
            return MESSAGES.map(message, visit)
        read = visit.text if isinstance(message.value, str) else visit.data
        value = read(message.value)
        if value is message.value:
            return message
        return None if value is None else Variable(message.name, value)

    def add(self, message: Any, added: Message) -> list[Any]:
        if isinstance(message, Variable):
            return [message, *MESSAGES.add(None, added)]
        return MESSAGES.add(message, added)


INPUTS = InputCodec()
