import json
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar

from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.agents import ChatCompletionAgent, ChatHistoryAgentThread
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.completion_usage import CompletionUsage
from semantic_kernel.connectors.ai.function_calling_utils import (
    update_settings_from_function_call_configuration,
)
from semantic_kernel.contents.binary_content import BinaryContent
from semantic_kernel.functions import (
    FunctionResult,
    KernelArguments,
    KernelFunction,
    KernelFunctionMetadata,
    KernelPlugin,
    kernel_function,
)

from guardbus import Tool, ToolCall
from guardbus_contract import EVERYTHING, NEXT_PART, Agent, Conversation, Driver, Entry, Reply, play
from guardbus_contract.shapes import ADDRESS, PNG, Shapes
from guardbus_semantic_kernel import denial, guarded

ASSISTANT = sk.AuthorRole.ASSISTANT


def entries(messages):
    found = []
    for message, item in ((each, item) for each in messages for item in each.items):
        if isinstance(item, sk.TextContent) and item.text:
            found.append(Entry(message.role.value, item.text))
        elif isinstance(item, sk.FunctionCallContent):
            found.append(Entry("call", f"{item.name} {item.arguments}", item.id))
        elif isinstance(item, sk.FunctionResultContent):
            found.append(Entry("result", str(item.result), item.id))
    return found


def item_of(piece):
    if isinstance(piece, ToolCall):
        return sk.FunctionCallContent(
            id=piece.id, name=piece.name, arguments=json.dumps(piece.args)
        )
    return piece


class Settings(PromptExecutionSettings):
    tools: Any = None
    tool_choice: Any = None


class Scripted(ChatCompletionClientBase):
    """Answers from a `guardbus_contract.Model`. A piece may also be an item of a message."""

    SUPPORTS_FUNCTION_CALLING: ClassVar[bool] = True
    ai_model_id: str = "scripted"
    reply: Any

    def get_prompt_execution_settings_class(self):
        return Settings

    def _update_function_choice_settings_callback(self):
        return update_settings_from_function_call_configuration

    def _reset_function_choice_settings(self, settings):
        settings.tools = None

    def pieces(self, history, settings):
        messages = list(history.messages)
        head = messages.pop(0).content if messages[0].role == sk.AuthorRole.SYSTEM else None
        tools = [Tool(*each["function"].values()) for each in settings.tools or ()]
        return play(self.reply(entries(messages), head, tools, list(history.messages)))

    async def _inner_get_chat_message_contents(self, chat_history, settings):
        items, in_text = [], False
        async for piece in self.pieces(chat_history, settings):
            if isinstance(piece, str):
                items.append(sk.TextContent(text=(items.pop().text if in_text else "") + piece))
            elif piece is not NEXT_PART:
                items.append(item_of(piece))
            in_text = isinstance(piece, str)
        raw = [str(item) for item in items]  # as a provider's response is kept
        return [sk.ChatMessageContent(ASSISTANT, items, inner_content=raw, metadata=usage())]

    async def _inner_get_streaming_chat_message_contents(self, chat_history, settings, attempt=0):
        async for piece in self.pieces(chat_history, settings):
            if isinstance(piece, str):
                piece = sk.StreamingTextContent(choice_index=0, text=piece)
            items = [item_of(piece)]
            yield [sk.StreamingChatMessageContent(ASSISTANT, 0, items, inner_content=str(piece))]
        yield [sk.StreamingChatMessageContent(ASSISTANT, 0, metadata=usage())]


def usage():
    return {"usage": CompletionUsage(prompt_tokens=10, completion_tokens=5)}


class Thread(Conversation):
    def __init__(self, tags):
        super().__init__(tags)
        self.chat = sk.ChatHistory()

    def history(self):
        return entries(self.chat.messages)

    def reloaded(self):
        copy = Thread(self.tags)
        copy.id, copy.chat = self.id, sk.ChatHistory.restore_chat_history(self.chat.serialize())
        return copy


def tags_in(arguments):
    return {name: value for name, value in arguments.items() if value is not None}


class SemanticAgent(Agent):
    def build(self):
        # With no plugin's name, functions are known by the bare names that the rules use.
        plugin = KernelPlugin(name="tools")
        for tool in self.tools:
            function = (
                KernelFunction.from_method(kernel_function(tool)) if callable(tool) else tool[0]
            )
            plugin.functions[function.name] = function
        self.agent = ChatCompletionAgent(
            service=Scripted(reply=self.model.reply),
            kernel=Kernel(plugins=[plugin]),
            name="assistant",
            instructions=self.system,
            function_choice_behavior=FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=40),
        )
        if self.bus:
            options = {"tags": tags_in, **self.options}
            self.agent = guarded(self.agent, self.bus, **options)

    def conversation(self, **tags):
        return Thread(tags)

    def arguments(self, conversation):
        if conversation is None:
            return {}
        thread = ChatHistoryAgentThread(conversation.chat, conversation.id)
        return {"thread": thread, "arguments": KernelArguments(**conversation.tags)}

    async def run(self, text, conversation=None):
        steps = []

        async def note(message):
            steps.append(message)

        start = self.agent.invoke_stream if self.streamed else self.agent.invoke
        named = {**self.arguments(conversation), "on_intermediate_message": note}
        items = [item async for item in start(text, **named)]
        stop, between = denial(items[-1]), entries(steps)
        said = [entry.text for entry in entries(item.message for item in items)]
        asides = [entry.text for entry in between if entry.kind == "assistant"]
        text = "".join(
            [*asides, stop.message] if stop else said if self.streamed else asides + said
        )
        calls = [entry.call_id for entry in between if entry.kind == "call"]
        return Reply(text, stop, said * self.streamed, objects=(items, steps), calls=calls)

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        async with aclosing(
            self.agent.invoke_stream(text, **self.arguments(conversation))
        ) as items:
            chunks = (item.message.content async for item in items if item.message.content)
            async with aclosing(chunks):
                yield chunks

    def as_tool(self, name):
        """The framework's own function for an agent, with the argument that the rules use."""
        [function] = KernelPlugin.from_object("agents", self.agent).functions.values()

        @wraps(function.method)
        async def delegate(task):
            return await function.method(task)

        task = function.parameters[0].model_copy(update={"name": "task"})
        metadata = KernelFunctionMetadata(name=name, parameters=[task], is_prompt=False)
        return [function.model_copy(update={"metadata": metadata, "method": delegate})]


def file(sample, kind=BinaryContent):
    return kind(data=sample.file, mime_type=sample.media_type, data_format="base64")


def image():
    return sk.ImageContent(data=PNG, mime_type="image/png", data_format="base64")


def linked(content):
    """As a string, since the search for leaks cannot look into a `Url`."""
    return content.model_copy(update={"uri": f"https://example.org/a?to={ADDRESS}"})


def said(*items, **more):
    return sk.ChatMessageContent(sk.AuthorRole.USER, [sk.TextContent(text="Look."), *items], **more)


def noted(value, metadata):
    function = KernelFunctionMetadata(name="find", is_prompt=False)
    return FunctionResult(function=function, value=value, metadata=metadata)


ITEMS = {
    "text": lambda s: sk.TextContent(text=s.text),
    "text metadata": lambda s: sk.TextContent(text="Hello.", metadata={"note": s.json}),
    "file": file,
    "file as an image": lambda s: file(s, sk.ImageContent),
    "data URI": lambda s: BinaryContent(data_uri=s.uri),
    "image link": lambda s: linked(sk.ImageContent()),
    "audio link": lambda s: linked(sk.AudioContent()),
    "file name": lambda s: linked(image()),
    "quote": lambda s: sk.AnnotationContent(quote=s.text),
    "cited title": lambda s: sk.AnnotationContent(url="https://example.org", title=s.text),
    "reference": lambda s: sk.FileReferenceContent(file_id="file-1", data_source=s.json),
    "reasoning": lambda s: sk.ReasoningContent(text=s.text),
}
SHAPES = Shapes(
    inputs={
        **{name: lambda s, shape=shape: said(shape(s)) for name, shape in ITEMS.items()},
        "several messages": lambda s: ["Hello.", s.text],
        "author": lambda s: said(name=s.text),
        "metadata": lambda s: said(metadata={"note": s.json}),
    },
    results={
        **{f"content: {name}": shape for name, shape in ITEMS.items()},
        "message": lambda s: said(file(s)),
        "contents": lambda s: [sk.TextContent(text="Found."), file(s), s.json],
        "file in a dict": lambda s: {"attached": [file(s)]},
        "result": lambda s: noted(s.json, {}),
        "metadata": lambda s: noted("Found.", {"note": s.json}),
        "metadata of content": lambda s: noted(image(), {"note": s.json}),
    },
    replies={name: shape for name, shape in ITEMS.items() if not name.startswith("text")},
    image_input=lambda: said(image()),
    image_result=image,
)
PLAIN = Driver(
    "semantic-kernel",
    SemanticAgent,
    adapter="guardbus_semantic_kernel",
    too_old={"semantic-kernel": "1.30.0"},
    supports=EVERYTHING - {"pause", "host_approval"},
    shapes=SHAPES,
)
# The framework joins all of a stream's text into one part.
STREAMED = replace(
    PLAIN, name="semantic-kernel-streamed", streamed=True, supports=PLAIN.supports - {"text_parts"}
)
DRIVERS = [PLAIN, STREAMED]
