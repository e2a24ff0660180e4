"""Translates a host's messages into events, and the checked events back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from guardbus._types.comparison import identical
from guardbus._types.error_summary import adapter_failure
from guardbus._types.errors import ConfigError, GuardFailed
from guardbus._types.events import ModelCall, ModelResult, ToolResult, Usage
from guardbus._types.messages import Message, Messages, ToolCall
from guardbus._types.values import Refused
from guardbus._types.verdicts import Deny
from guardbus.adapter._results import as_text
from guardbus.adapter._text_parts import TextParts
from guardbus.adapter._visitor import Reader, Visitor, Writer

M = TypeVar("M")
C = TypeVar("C")
T = TypeVar("T")
P = ParamSpec("P")

_OF_A_MESSAGE = frozenset({"parts", "reasoning", "references", "tool_calls", "tool_replies"})
_OF_A_REPLY = frozenset({"parts", "reasoning", "tool_calls"})
_OF_A_RESULT = frozenset({"parts", "references"})


class Unwritable(GuardFailed):
    """Some value cannot hold a rewrite. `verdict` is for where a deny can stand in its place."""

    verdict: Deny


def _blaming_the_adapter(method: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    """Otherwise a codec's bug would pass for a failure of the model or tool, and be retried."""

    @wraps(method)
    def translate(codec: C, /, *positional: P.args, **named: P.kwargs) -> T:
        try:
            return method(codec, *positional, **named)
        except Refused as refused:
            if method.__name__.startswith("read"):  # the event is denied
                raise
            unwritable = Unwritable(f"A rewrite cannot be applied. {refused.message}")
            unwritable.verdict = Deny(refused.code, refused.message)
            failure: GuardFailed = unwritable
        except (GuardFailed, ConfigError):
            raise
        except Exception as error:
            failure = adapter_failure(error, codec)
        raise failure  # out here, since the original may quote content

    return translate


class Codec(ABC, Generic[M]):
    """How one framework's messages look. Define `role`, `map` and `add`; the rest follows.

    If one of those three raises, the run stops with a `GuardFailed` that names the adapter.
    """

    @abstractmethod
    def role(self, message: M) -> str:
        """Who speaks: "system", "user", "assistant" or "tool"."""

    @abstractmethod
    def map(self, message: M, visit: Visitor) -> M | None:
        """Hand every part of `message` to `visit`, and give the message with what comes back.

        Never change `message` itself. Give None if nothing is left of it.
        """

    @abstractmethod
    def add(self, message: M | None, added: Message) -> list[M]:
        """`message`, if any, followed by the text parts, tool calls and tool replies in `added`."""

    def with_role(self, message: M, role: str) -> M | None:
        """A copy of `message` in another role. Without one, only its text and calls are kept."""
        return None

    def signatures(self, message: M) -> Sequence[str]:
        """The signatures of the reasoning in `message` that Anthropic's models have signed.

        Define it and `unsigned`, and reasoning that a guard's change has voided is not sent again.
        """
        return ()

    def unsigned(self, message: M) -> M | None:
        """A copy of `message` without that reasoning, or None if nothing else is in it."""
        return message

    def view(self, messages: Sequence[M]) -> View[M]:
        """`messages` for an event. Each is translated only when a guard looks at it."""
        return View(messages, self)

    def restore(self, view: Messages[M], checked: Sequence[Message]) -> list[M]:
        """What the guards made of `view`, as the host's messages. Unchanged ones are the same."""
        mixed: Messages[Any] = view  # one of ours may become several of the host's
        restored = mixed.restore(checked, lambda message: _Several(self._write(message)))
        if checked is view:
            return restored
        return [one for each in restored for one in (each if type(each) is _Several else [each])]

    def read(self, message: M) -> Message:
        """One message in neutral terms. Override it only to read the commonest ones faster."""
        found: Any = self._reader([message], _OF_A_MESSAGE).found
        return Message(self.role(message), source=message, **found)

    def plain_strings(self, message: M) -> tuple[str, ...] | None:
        """The parts and references that `read` would give, or None if `message` has anything else.

        Define it only for speed: a guard can then read a long history without translating it.
        """
        return None

    @_blaming_the_adapter
    def read_reply(
        self, /, call: ModelCall, reply: Sequence[M], usage: Usage | None = None, **about: Any
    ) -> ModelResult:
        """The messages of one `reply` as an event. `about` are further fields of `ModelResult`."""
        found: Any = self._reader(reply, _OF_A_REPLY).found
        found["signatures"] = []
        parts = TextParts(found.pop("parts", ()))
        if parts.extras:
            found["extras"] += parts.extras
        for message in reply:
            found["signatures"] += self.signatures(message)
        return ModelResult(call, parts.text, usage=usage, **found, **about)

    @_blaming_the_adapter
    def write_reply(self, reply: Sequence[M], result: ModelResult) -> Sequence[M]:
        """`reply` as the guards left it in `result`: `reply` itself if they changed nothing."""
        reader = self._reader(reply, _OF_A_REPLY)
        parts, extras = TextParts(reader.found["parts"]).split(result.text, result.extras)
        wanted = Message(
            "assistant",
            parts,
            tool_calls=result.tool_calls,
            reasoning=result.reasoning,
            extras=extras,
        )
        return self._rewritten(reply, _OF_A_REPLY, reader, wanted)

    @_blaming_the_adapter
    def read_result(
        self, call: ToolCall, output: Sequence[M], error: Exception | None = None
    ) -> ToolResult:
        """A tool's `output` as an event. Its value is its text, or a list of its text parts."""
        found: Any = self._reader(output, _OF_A_RESULT).found
        parts = found.pop("parts", ())
        return ToolResult(call, parts if len(parts) > 1 else "".join(parts), error, **found)

    @_blaming_the_adapter
    def write_result(self, output: Sequence[M], result: ToolResult) -> Sequence[M]:
        """`output` as the guards left it in `result`: `output` itself if they changed nothing."""
        reader, value = self._reader(output, _OF_A_RESULT), result.value
        several = len(reader.found["parts"]) > 1 and isinstance(value, list)
        parts = [as_text(part) for part in (value if several else [value])]
        wanted = Message("tool", parts, extras=result.extras, references=result.references)
        return self._rewritten(output, _OF_A_RESULT, reader, wanted)

    @_blaming_the_adapter
    def _write(self, wanted: Message) -> Sequence[M]:
        source = wanted.source
        if source is not None and self.role(source) != wanted.role:
            source = self.with_role(source, wanted.role)
        if source is None:
            return self.add(None, wanted)
        return self._rewritten(
            [source], _OF_A_MESSAGE, self._reader([source], _OF_A_MESSAGE), wanted
        )

    def _reader(self, messages: Sequence[M], fields: Collection[str]) -> Reader:
        reader = Reader(fields)
        for message in messages:
            self.map(message, reader)
        return reader

    def _rewritten(
        self, messages: Sequence[M], fields: Collection[str], reader: Reader, wanted: Message
    ) -> Sequence[M]:
        found = reader.found
        if [*filter(None, wanted.parts)] == found["parts"] and all(
            identical(getattr(wanted, name), found[name])
            for name in {*fields, "extras"} - {"parts"}
        ):
            return messages
        writer = Writer(fields, reader, wanted)
        written = [new for old in messages if (new := self.map(old, writer)) is not None]
        if added := writer.additions():
            written[-1:] = self.add(written[-1] if written else None, added)
        return written


class View(Messages[M]):
    """A host's messages, with the codec that translates them."""

    __slots__ = ("_skimmed", "codec", "hosts")

    def __init__(self, hosts: Sequence[M], codec: Codec[M]) -> None:
        super().__init__(hosts, codec.read)
        self.hosts = hosts
        self.codec = codec
        self._skimmed: list[Message | tuple[str, ...]] | None = None

    def skim(self) -> Sequence[Message | tuple[str, ...]]:
        if self._skimmed is None:
            try:
                plain = list(map(self.codec.plain_strings, self.hosts))
            except Exception:  # `read` has the last word, and its failure names the adapter
                plain = [None] * len(self.hosts)
            self._skimmed = [strings or self._view(index) for index, strings in enumerate(plain)]
        return self._skimmed


class _Several(list[Any]):
    """The host's messages for one of ours."""
