"""Every way in which LangChain's messages can carry a string, for the contract suite."""

import base64
import json
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    ToolMessage,
)
from langgraph.types import Command

from guardbus_contract.shapes import PNG, Shapes

PNG_64 = base64.b64encode(PNG).decode()
IMAGE = {"type": "image", "base64": PNG_64, "mime_type": "image/png"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def document(source, **fields):
    return {"type": "document", "source": source, **fields}


def plain(words):
    return {"type": "text", "media_type": "text/plain", "data": words}


STANDARD = {
    "file": lambda s: {"type": "file", "base64": s.base64, "mime_type": s.media_type},
    "file, old style": lambda s: {
        "type": "file",
        "source_type": "base64",
        "data": s.base64,
        "mime_type": s.media_type,
    },
    "file's name": lambda s: {**IMAGE, "extras": {"filename": s.text}},
    "link": lambda s: {"type": "image", "url": f"https://example.org/?to={s.text}"},
    "plain text": lambda s: {"type": "text-plain", "base64": s.base64},
    "plain text's context": lambda s: {"type": "text-plain", "text": "Hi.", "context": s.text},
    "citation": lambda s: text("See.", annotations=[{"type": "citation", "cited_text": s.text}]),
    "reasoning": lambda s: {"type": "reasoning", "reasoning": s.text},
    "server call": lambda s: {"type": "server_tool_call", "id": "s1", "name": "f", "args": s.json},
    "server result": lambda s: {"type": "server_tool_result", "id": "s1", "output": s.json},
    "non-standard": lambda s: {"type": "non_standard", "value": {"type": "memo", "body": s.json}},
    "unknown type": lambda s: {"type": "hologram", "depth": s.json},
    "text where an id belongs": lambda s: {"type": "hologram", "id": s.text},
}
OPENAI = {
    "input file": lambda s: {"type": "file", "file": {"filename": "a.txt", "file_data": s.uri}},
    "file as an image": lambda s: {"type": "image_url", "image_url": {"url": s.uri}},
    "refusal": lambda s: {"type": "refusal", "refusal": s.text},
    "summary": lambda s: {"type": "reasoning", "id": "rs_1", "summary": [text(s.text)]},
    "web search": lambda s: {"type": "web_search_call", "action": {"query": s.text}},
    "mcp call": lambda s: {"type": "mcp_call", "name": "f", "arguments": json.dumps(s.json)},
    "generated image": lambda s: {
        "type": "image_generation_call",
        "result": PNG_64,
        "revised_prompt": s.text,
    },
}
ANTHROPIC = {
    "document of blocks": lambda s: document({"type": "content", "content": [text(s.text)]}),
    "document of text": lambda s: document(plain(s.text)),
    "document's title": lambda s: document(plain("Hi."), title=s.text),
    "document in base64": lambda s: document(
        {"type": "base64", "media_type": s.media_type, "data": s.base64}
    ),
    "search result": lambda s: {"type": "search_result", "source": s.text, "content": [text("A")]},
    "thinking": lambda s: {"type": "thinking", "thinking": s.text, "signature": "c2ln"},
    "text where a seal belongs": lambda s: {"type": "redacted_thinking", "data": s.text},
    "call that is no copy": lambda s: {"type": "tool_use", "name": "f", "input": s.json},
    "json": lambda s: {"type": "json", "data": s.json},
}
GOOGLE = {
    "media": lambda s: {"type": "media", "mime_type": s.media_type, "data": s.file},
    "inline data": lambda s: {"inline_data": {"mime_type": s.media_type, "data": s.base64}},
    "code": lambda s: {"type": "executable_code", "executable_code": s.text},
}
BEDROCK = {
    "bare text": lambda s: {"text": s.text},
    "bare json": lambda s: {"json": s.json},
    "bare document": lambda s: {"document": {"format": "txt", "source": {"bytes": s.file}}},
    "guarded content": lambda s: {"guardContent": {"text": {"text": s.text}}},
    "reasoning content": lambda s: {
        "type": "reasoning_content",
        "reasoning_content": {"text": s.text, "signature": "c2ln"},
    },
}
BLOCKS = STANDARD | OPENAI | ANTHROPIC | GOOGLE | BEDROCK
# Every place walks blocks in the same way, so inputs have them all and the others have a few.
SOME = ("file", "citation", "unknown type", "document of blocks", "document's title", "json")
OF_MODELS = ("reasoning", "server result", "summary", "thinking", "call that is no copy")

FIELDS = {
    "additional_kwargs": lambda s: {"additional_kwargs": {"note": s.json}},
    "nested like reasoning": lambda s: {
        "additional_kwargs": {"step": {"type": "plan", "reasoning": s.text}}
    },
    "response_metadata": lambda s: {"response_metadata": {"note": s.json}},
    "a header": lambda s: {"response_metadata": {"headers": {"x-user": s.text}}},
}
OF_REPLIES = {
    "reasoning_content": lambda s: {"additional_kwargs": {"reasoning_content": s.text}},
    "audio": lambda s: {"additional_kwargs": {"audio": {"data": PNG_64, "transcript": s.text}}},
    "function_call": lambda s: {
        "additional_kwargs": {"function_call": {"name": "f", "arguments": json.dumps(s.json)}}
    },
}


class Annotated(HumanMessage):
    note: Any = None


@dataclass
class Answer:
    """A result that needs the id of its call. `make(id)` gives it."""

    make: Any


def answer(content="One match.", **fields):
    return Answer(lambda id: ToolMessage(content, tool_call_id=id, **fields))


def command(*messages, content="One match.", **update):
    def make(id):
        return Command(
            update={"messages": [ToolMessage(content, tool_call_id=id), *messages], **update}
        )

    return Answer(make)


def given(*messages):
    return {"messages": list(messages)}


def exchange(args=None, content="One match.", **fields):
    call = AIMessage("", tool_calls=[{"name": "find", "args": args or {}, "id": "c1"}])
    return given(call, ToolMessage(content, tool_call_id="c1", **fields), "Well?")


def each(shapes, place, names=None):
    return {name: lambda s, name=name: place(shapes[name](s)) for name in names or shapes}


INPUTS = {
    **each(BLOCKS, lambda block: given(HumanMessage([text("Look."), block]))),
    **each(FIELDS, lambda fields: given(HumanMessage("Hi.", **fields))),
    "author": lambda s: given(HumanMessage("Hi.", name=s.text)),
    "a dict with more keys": lambda s: given({"role": "user", "content": "Hi.", "about": s.json}),
    "another role": lambda s: given(ChatMessage(s.text, role="critic")),
    "undeclared field": lambda s: given(HumanMessage("Hi.", note=s.json)),
    "field of a subclass": lambda s: given(Annotated("Hi.", note=s.json)),
    "call's arguments": lambda s: exchange(args=s.json),
    "result's block": lambda s: exchange(content=[BLOCKS["file"](s)]),
    "result's artifact": lambda s: exchange(artifact=s.json),
}
RESULTS = {
    **each(
        BLOCKS, lambda block: [block], ("file", "document of blocks", "document's title", "json")
    ),
    **each(
        BLOCKS, lambda block: command(content=[block]), ("unknown type", "bare document", "media")
    ),
    **each(FIELDS, lambda fields: answer(**fields)),
    "artifact": lambda s: answer(artifact=s.json),
    "artifact of bytes": lambda s: answer(artifact=s.file),
    "artifact of blocks": lambda s: answer(artifact=[BLOCKS["file"](s)]),
    "command's message": lambda s: command({"role": "user", "content": [BLOCKS["json"](s)]}),
    "command's state": lambda s: command(notes=s.json),
}
REPLIES = {
    **each(BLOCKS, lambda block: block, (*SOME, *OF_MODELS)),
    **each(FIELDS | OF_REPLIES, lambda fields: AIMessageChunk("Hi.", **fields)),
}


def shapes(streamed):
    """A stream changes how results and replies leave, but not how an input is read."""
    return Shapes(
        inputs={} if streamed else INPUTS,
        results=RESULTS,
        replies=REPLIES,
        image_input=lambda: given(HumanMessage([text("Look."), IMAGE])),
        image_result=lambda: [IMAGE],
    )
