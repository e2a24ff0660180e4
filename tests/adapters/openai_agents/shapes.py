"""Every way in which the SDK's items can carry a string, for the contract suite."""

import base64
import json

from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from openai.types import responses as api
from openai.types.responses import response_output_item as output

from guardbus_contract.shapes import PNG, Shapes

PIXELS = base64.b64encode(PNG).decode()
IMAGE = f"data:image/png;base64,{PIXELS}"


def text(words="Look.", kind="input_text", **fields):
    return {"type": kind, "text": words, **fields}


def answered(**fields):
    part = text("See there.", "output_text", **{"annotations": [], **fields})
    return {"type": "message", "id": "m", "role": "assistant", "content": [part]}


def cited(kind, **fields):
    return answered(annotations=[{"type": kind, **fields}])


def thought(**fields):
    return {"type": "reasoning", "id": "rs_1", "summary": [], **fields}


def hosted(kind, **fields):
    return {"type": kind, "id": "h1", "status": "completed", **fields}


def mcp(kind="mcp_call", **fields):
    return hosted(kind, **{"name": "find", "server_label": "crm", "arguments": "{}", **fields})


PARTS = {
    "file": lambda s: {"type": "input_file", "file_data": s.uri, "filename": "a.csv"},
    "bare base64": lambda s: {"type": "input_file", "file_data": s.base64, "filename": "a.csv"},
    "file as a link": lambda s: {"type": "input_file", "file_url": s.uri},
    "file as an image": lambda s: {"type": "input_image", "image_url": s.uri},
    "file's name": lambda s: {"type": "input_file", "file_id": "file-1", "filename": s.text},
    "file's link": lambda s: {"type": "input_file", "file_url": f"https://x.example/{s.text}"},
    "image's link": lambda s: {"type": "input_image", "image_url": f"https://x.example/{s.text}"},
    "chat file": lambda s: {"type": "file", "file": {"file_data": s.uri}},
    "chat image": lambda s: {"type": "image_url", "image_url": {"url": f"https://x/{s.text}"}},
    "transcript": lambda s: {"type": "input_audio", "input_audio": {"transcript": s.text}},
    "chat text": lambda s: text(s.text, "text"),
    "text's unknown field": lambda s: text(note=s.json),
    "unknown part": lambda s: {"type": "hologram", "depth_map": s.json},
}

#: What a model can give, with the class that its client makes of each.
ITEMS = {
    "citation": (api.ResponseOutputMessage, lambda s: cited("url_citation", title=s.text, url="u")),
    "cited file": (api.ResponseOutputMessage, lambda s: cited("file_citation", filename=s.text)),
    "logprobs": (api.ResponseOutputMessage, lambda s: answered(logprobs=[{"token": s.text}])),
    "message's unknown field": (api.ResponseOutputMessage, lambda s: {**answered(), "x": s.json}),
    "provider's data": (
        api.ResponseOutputMessage,
        lambda s: {**answered(), "provider_data": {"note": s.json}},
    ),
    "summary": (
        api.ResponseReasoningItem,
        lambda s: thought(summary=[text(s.text, "summary_text")]),
    ),
    "reasoning": (
        api.ResponseReasoningItem,
        lambda s: thought(content=[text(s.text, "reasoning_text")], encrypted_content="c2VhbA=="),
    ),
    "thinking block": (
        api.ResponseReasoningItem,
        lambda s: thought(
            provider_data={"thinking_blocks": [{"type": "thinking", "thinking": s.text}]}
        ),
    ),
    "web search": (
        api.ResponseFunctionWebSearch,
        lambda s: hosted("web_search_call", action={"type": "search", "query": s.text}),
    ),
    "file search": (
        api.ResponseFileSearchToolCall,
        lambda s: hosted(
            "file_search_call", queries=["q"], results=[{"attributes": {"id": s.text}}]
        ),
    ),
    "code": (
        api.ResponseCodeInterpreterToolCall,
        lambda s: hosted("code_interpreter_call", outputs=[{"type": "logs", "logs": s.text}]),
    ),
    "image's prompt": (
        output.ImageGenerationCall,
        lambda s: hosted("image_generation_call", result=PIXELS, revised_prompt=s.text),
    ),
    "mcp call": (output.McpCall, lambda s: mcp(arguments=json.dumps(s.json))),
    "mcp result": (output.McpCall, lambda s: mcp(output=s.text)),
    "mcp error": (
        output.McpCall,
        lambda s: mcp(error={"type": "http_error", "code": 500, "message": s.text}),
    ),
    "mcp tool's schema": (
        output.McpListTools,
        lambda s: mcp(
            "mcp_list_tools", tools=[{"name": "find", "input_schema": {"description": s.text}}]
        ),
    ),
}


def exchange(result="Found.", arguments="{}", **fields):
    call = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": arguments}
    return [call | fields, {"type": "function_call_output", "call_id": "c1", "output": result}]


def said(*parts, **fields):
    return [{"role": "user", "content": [text(), *parts], **fields}]


def replied(kind, shape):
    return lambda sample: kind.model_construct(**shape(sample))


EARLIER = {
    "arguments": lambda s: exchange(arguments=json.dumps(s.json)),
    "call's unknown field": lambda s: exchange(note=s.json),
    "call's provider data": lambda s: exchange(provider_data={"note": s.text}),
    "result's parts": lambda s: exchange([text(), text(s.text)]),
    "result's file": lambda s: exchange([text(), PARTS["file"](s)]),
    "refusal": lambda s: [
        {"role": "assistant", "content": [{"type": "refusal", "refusal": s.text}]}
    ],
    "instructions": lambda s: [{"role": "developer", "content": s.text}],
    "shell": lambda s: [
        hosted("shell_call", call_id="s1", action={"commands": ["ls"]}),
        hosted("shell_call_output", call_id="s1", output=[{"stdout": "", "stderr": s.text}]),
    ],
    "computer": lambda s: [
        hosted("computer_call", call_id="k1", action={"type": "type", "text": s.text}),
        hosted("computer_call_output", call_id="k1", output={"image_url": IMAGE}),
    ],
    "custom tool": lambda s: [
        hosted("custom_tool_call", call_id="t1", name="sql", input="SELECT"),
        hosted("custom_tool_call_output", call_id="t1", output=[PARTS["file"](s)]),
    ],
    "unknown item": lambda s: [hosted("hologram", depth_map=s.json)],
} | {name: lambda s, shape=shape: [shape(s), answered()] for name, (_, shape) in ITEMS.items()}

SHAPES = Shapes(
    inputs={name: lambda s, shape=shape: said(shape(s)) for name, shape in PARTS.items()}
    | {name: lambda s, shape=shape: shape(s) + said() for name, shape in EARLIER.items()}
    | {"author": lambda s: said(name=s.text), "metadata": lambda s: said(metadata=s.json)},
    results={
        "text part": lambda s: ToolOutputText(text=s.text),
        "parts": lambda s: [
            text(kind="text"),
            ToolOutputImage(image_url=IMAGE),
            text(s.text, "text"),
        ],
        "part's unknown field": lambda s: text(kind="text", note=s.json),
        "file": lambda s: ToolOutputFileContent(file_data=s.uri, filename="a.csv"),
        "bare base64": lambda s: ({"type": "file", "file_data": s.base64},),
        "file's name": lambda s: ToolOutputFileContent(file_id="file-1", filename=s.text),
        "link": lambda s: ToolOutputImage(image_url=f"https://x.example/{s.text}"),
        "part beside data": lambda s: [ToolOutputText(text="Page 1"), s.json],
        "bytes": lambda s: s.text.encode(),
        "printed binary data": lambda s: {"scan": PNG + s.text.encode()},
    },
    replies={name: replied(kind, shape) for name, (kind, shape) in ITEMS.items()},
    image_input=lambda: said({"type": "input_image", "image_url": IMAGE}),
    image_result=lambda: ToolOutputImage(image_url=IMAGE),
)
