"""Every way in which MAF's objects can carry a string, for the contract suite."""

import json

from agent_framework import Content, Message

from guardbus_contract.shapes import PNG, Shapes


def cited(**fields):
    return Content.from_text("See there.", annotations=[{"type": "citation", **fields}])


def image(**fields):
    return Content.from_data(PNG, "image/png", **fields)


def file(sample):
    return Content.from_data(sample.file, sample.media_type)


def raw(sample):
    return Content.from_text("Hi.", raw_representation=sample.json)


def extended(sample):
    content = Content("hologram")
    content.depth_map = sample.json
    return content


def hosted_call(sample):
    return Content.from_function_call("h1", "search", arguments=sample.json, hosted=True)


CONTENTS = {
    "file": file,
    "file with no media type": lambda s: Content("data", uri=s.uri),
    "file as a link": lambda s: Content.from_uri(s.uri),
    "file's name": lambda s: image(name=s.text),
    "file's metadata": lambda s: image(additional_properties={"filename": s.text}),
    "media type": lambda s: Content.from_data(b"Hi.", f"text/plain;name={s.text}"),
    "link": lambda s: Content.from_uri(f"https://example.org/?to={s.text}", media_type="image/png"),
    "hosted file": lambda s: Content.from_hosted_file("file-1", name=s.text),
    "citation": lambda s: cited(title="Plans", snippet=s.text),
    "citation's metadata": lambda s: cited(additional_properties={"hit": s.json}),
    "metadata": lambda s: Content.from_text("Hi.", additional_properties={"note": s.json}),
    "underscored metadata": lambda s: Content.from_text(
        "Hi.", additional_properties={"_x": s.text}
    ),
    "metadata like an id": lambda s: image(additional_properties={"id": s.text, "user_id": s.text}),
    "provider's metadata": lambda s: image(additional_properties={"openai": {"note": s.json}}),
    "reasoning": lambda s: Content.from_text_reasoning(text=s.text),
    "open reasoning": lambda s: Content.from_text_reasoning(
        protected_data=json.dumps([{"type": "reasoning.novel", "steps": [s.text]}])
    ),
    "error": lambda s: Content.from_error(message=s.text),
    "error's code": lambda s: Content.from_error(message="Failed.", error_code=s.text),
    "error's details": lambda s: Content.from_error(message="Failed.", error_details=s.text),
    "code": lambda s: Content("code_interpreter_tool_call", inputs=[Content.from_text(s.text)]),
    "code's file": lambda s: Content("code_interpreter_tool_result", outputs=[file(s)]),
    "generated image": lambda s: Content(
        "image_generation_tool_result", outputs=image(name=s.text)
    ),
    "mcp call": lambda s: Content.from_mcp_server_tool_call("h1", "find", arguments=s.json),
    "mcp result": lambda s: Content.from_mcp_server_tool_result("h1", output={"data": s.json}),
    "search": lambda s: Content.from_search_tool_call("h1", tool_name="web", arguments=s.text),
    "search result": lambda s: Content("search_tool_result", result={"hits": [{"page": s.text}]}),
    "search items": lambda s: Content("search_tool_result", items=[cited(url=s.text)]),
    "shell command": lambda s: Content("shell_tool_call", commands=["ls", s.text]),
    "shell output": lambda s: Content(
        "shell_tool_result", outputs=[Content.from_shell_command_output(stderr=s.text)]
    ),
    "computer action": lambda s: Content(
        "computer_tool_call", actions=[{"type": "type", "text": s.text}], informational_only=True
    ),
    "screenshot": lambda s: Content("computer_tool_result", screenshot=image(name=s.text)),
    "safety check": lambda s: Content(
        "computer_tool_result", acknowledged_safety_checks=[{"id": "c1", "message": s.text}]
    ),
    "consent link": lambda s: Content("oauth_consent_request", consent_link=f"https://x/{s.text}"),
    "unknown type": lambda s: Content("hologram", text=s.text),
    "unknown field": extended,
}


def exchange(**fields):
    call = Message("assistant", [Content.from_function_call("c1", "find")])
    result = Message("tool", [Content("function_result", call_id="c1", **fields)])
    return [call, result, Message("user", ["Well?"])]


def said(shape):
    return lambda sample: Message("user", ["Look.", shape(sample)])


SHAPES = Shapes(
    inputs={name: said(shape) for name, shape in CONTENTS.items()}
    | {
        "raw payload": said(raw),
        "author": lambda s: Message("user", ["Hi."], author_name=s.text),
        "message's metadata": lambda s: Message("user", ["Hi."], additional_properties=s.json),
        "message's raw payload": lambda s: Message("user", ["Hi."], raw_representation=s.text),
        "result as data": lambda s: exchange(result=s.json),
        "result's file": lambda s: exchange(result="", items=[file(s)]),
        "result beside its items": lambda s: exchange(result=s.text, items=[image()]),
        "result's exception": lambda s: exchange(result="Failed.", exception=s.text),
        "result's metadata": lambda s: exchange(
            result="One match.", additional_properties={"_meta": s.json}
        ),
    },
    results=CONTENTS
    | {"raw payload": raw, "list": lambda s: [Content.from_text("Page 1"), image(), s.json]},
    replies=CONTENTS
    | {
        "approval request": lambda s: Content.from_function_approval_request("a1", hosted_call(s)),
    },
    image_input=lambda: Message("user", ["Look.", image()]),
    image_result=image,
)
