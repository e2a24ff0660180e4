"""Translates a framework's messages into events, and checked events back into messages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from itertools import compress, count
from operator import not_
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
    """A value cannot hold a rewrite. A caller that can deny the event instead uses `verdict`."""

    verdict: Deny


def _blaming_the_adapter(method: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    """Report a codec's bug as the adapter's failure, so that no guard retries the call."""

    @wraps(method)
    def translate(codec: C, /, *positional: P.args, **named: P.kwargs) -> T:
        try:
            return method(codec, *positional, **named)
        except Refused as refused:
            if method.__name__.startswith("read"):  # the caller denies the event
                raise
            unwritable = Unwritable(f"A rewrite cannot be applied. {refused.message}")
            unwritable.verdict = Deny(refused.code, refused.message)
            failure: GuardFailed = unwritable
        except (GuardFailed, ConfigError):
            raise
        except Exception as error:
            failure = adapter_failure(error, codec)
        raise failure  # outside `except`, because the original error may quote guarded content

    return translate


class Codec(ABC, Generic[M]):
    """Describes the messages of one framework, so that guards can read and rewrite them.

    Subclass `Codec[M]`, where `M` is the framework's message type, and define `role`, `map` and
    `add`. The other methods are built on those three. If one of the three raises, the run stops
    with a `GuardFailed` that names the adapter.
    """

    @abstractmethod
    def role(self, message: M) -> str:
        """Say who wrote a message.

        :param message: A message of the framework.
        :return: `"system"`, `"user"`, `"assistant"` or `"tool"`.
        """

    @abstractmethod
    def map(self, message: M, visit: Visitor) -> M | None:
        """Pass every part of a message to a visitor, and rebuild the message from the results.

        The kit calls this method both to read a message and to apply a rewrite. It must visit the
        same parts in the same order each time.

        :param message: A message of the framework. Never change it in place.
        :param visit: The visitor, which has a method for each kind of part.
        :return: The message with the parts that the visitor returned, or `None` if no part is left.
        """

    @abstractmethod
    def add(self, message: M | None, added: Message) -> list[M]:
        """Build the framework's messages for content that a guard added.

        :param message: The message that the content follows, or `None` if the content stands alone.
            Never change it in place.
        :param added: The role, and the text parts, tool calls and tool replies to add.
        :return: One or more messages that hold the content of `message`, then the added content.
        """

    def with_role(self, message: M, role: str) -> M | None:
        """Copy a message with another role. Overriding this method is optional.

        :param message: A message whose role a guard has changed.
        :param role: The new role.
        :return: The copy. The default is `None`: the message is then rebuilt with `add`, which
            keeps only its text, tool calls and tool replies.
        """
        return None

    def signatures(self, message: M) -> Sequence[str]:
        """List the signatures of the reasoning that an Anthropic model signed in a message.

        Anthropic rejects signed reasoning if anything before it has changed. Override this method
        and `unsigned`, and the kit leaves out reasoning that a guard's change made invalid.

        :param message: A message of the framework.
        :return: The signatures, in order. The default is an empty tuple.
        """
        return ()

    def unsigned(self, message: M) -> M | None:
        """Copy a message without its signed reasoning. Override this together with `signatures`.

        :param message: A message that has signatures.
        :return: The copy, or `None` if the message holds nothing else.
        """
        return message

    def view(self, messages: Sequence[M]) -> View[M]:
        """Wrap the framework's messages for use in an event.

        :param messages: The framework's messages.
        :return: A `Messages` sequence, which translates a message only when a guard reads it.
        """
        return View(messages, self)

    def restore(self, view: Messages[M], checked: Sequence[Message]) -> list[M]:
        """Convert checked messages back to the framework's messages.

        :param view: The result of `view` for the original messages.
        :param checked: The `messages` of the checked event.
        :return: The framework's messages. A message that no guard changed is the original object.
        :raises GuardFailed: If a rewrite cannot be applied.
        """
        mixed: Messages[Any] = view  # one `Message` may become several framework messages
        restored = mixed.restore(checked, lambda message: _Several(self._write(message)))
        if checked is view:
            return restored
        return [one for each in restored for one in (each if type(each) is _Several else [each])]

    def read(self, message: M) -> Message:
        """Translate one message. Override this only to read common messages faster.

        :param message: A message of the framework.
        :return: The message as guards see it, with the original in `source`.
        """
        found: Any = self._reader([message], _OF_A_MESSAGE).found
        return Message(self.role(message), source=message, **found)

    def plain_strings(self, message: M) -> tuple[str, ...] | None:
        """Get the strings of a message that holds only text. Override this only for speed.

        A guard can then scan a long history without translating each message.

        :param message: A message of the framework.
        :return: The `parts` and `references` that `read` would find, or `None` if the message holds
            anything else. The default is `None`.
        """
        return None

    @_blaming_the_adapter
    def read_reply(
        self, /, call: ModelCall, reply: Sequence[M], usage: Usage | None = None, **about: Any
    ) -> ModelResult:
        """Translate a model's reply into an event. Call this in the `invoke` of `Turn.model`.

        :param call: The request that the reply answers.
        :param reply: The framework's messages that make up the reply.
        :param usage: The usage that the provider reported, if any.
        :param about: Other fields of `ModelResult`, such as `source`.
        :return: The event.
        :raises GuardFailed: If the codec fails.
        """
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
        """Apply the guards' rewrites to a model's reply.

        :param reply: The messages that were passed to `read_reply`.
        :param result: The result that `Turn.model` returned.
        :return: The rewritten messages, or `reply` itself if nothing changed.
        :raises GuardFailed: If a rewrite cannot be applied.
        """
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
        """Translate a tool's output into an event. Call this in the `invoke` of `Turn.tool`.

        :param call: The call that the output answers.
        :param output: The framework's messages that hold the output.
        :param error: The tool's exception, if the tool failed.
        :return: The event. Its `value` is the output's text, or a list if there are several text
            parts.
        :raises GuardFailed: If the codec fails.
        """
        found: Any = self._reader(output, _OF_A_RESULT).found
        parts = found.pop("parts", ())
        return ToolResult(call, parts if len(parts) > 1 else "".join(parts), error, **found)

    @_blaming_the_adapter
    def write_result(self, output: Sequence[M], result: ToolResult) -> Sequence[M]:
        """Apply the guards' rewrites to a tool's output.

        Prefer `Turn.write_result`, which denies only this result if a rewrite cannot be applied.

        :param output: The messages that were passed to `read_result`.
        :param result: The result that `Turn.tool` returned.
        :return: The rewritten messages, or `output` itself if nothing changed.
        :raises GuardFailed: If a rewrite cannot be applied.
        """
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
    """A framework's messages, with the codec that translates them."""

    __slots__ = ("_skimmed", "codec", "sources")

    def __init__(self, sources: Sequence[M], codec: Codec[M]) -> None:
        super().__init__(sources, codec.read)
        self.sources = sources
        self.codec = codec
        self._skimmed: list[Message | tuple[str, ...]] | None = None

    def skim(self) -> Sequence[Message | tuple[str, ...]]:
        if self._skimmed is None:
            try:
                plain: list[Any] = list(map(self.codec.plain_strings, self.sources))
            except Exception:  # fall back to `read`, whose failure names the adapter
                plain = [None] * len(self.sources)
            for index in compress(count(), map(not_, plain)):
                plain[index] = self._view(index)
            self._skimmed = plain
        return self._skimmed


class _Several(list[Any]):
    """The framework's messages that one `Message` became."""
