"""Runs the real Claude Code with a scripted model: no key, and no network beyond loopback."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from claude_agent_sdk import ClaudeAgentOptions

from guardbus import ToolCall
from guardbus.adapter import thaw

from ._codec import Json, text_block
from ._events import encoded, events_of
from ._gateway import LoopbackServer, Receive, Send
from ._model import own_reply
from ._provider import error_body

__all__ = ["ScriptedModel"]


class ScriptedModel:
    """A stand-in for Anthropic's Messages API that replies from a script.

    Each request gets the next step. A request after the last step gets an error.

    :param script: The steps. A step is a text, a `ToolCall` with the tool's full name, a content
        block, or a list of those.
    :ivar requests: The body of each request so far.
    """

    def __init__(self, script: Sequence[Any]) -> None:
        self.requests: list[Json] = []
        self._script = script

    @asynccontextmanager
    async def serving(self, options: ClaudeAgentOptions) -> AsyncIterator[ClaudeAgentOptions]:
        """Serve the script on 127.0.0.1 for the length of an `async with` block.

        Claude Code gets a dummy key and a temporary home folder. It sees this process's environment
        variables as empty, except for those in `options.env`. `os.environ` is not changed.

        :param options: The options under test, which are not changed.
        :return: A context manager that yields a copy of `options` that uses this model.
        """
        server = LoopbackServer(self)
        url = await server.start()
        try:
            with tempfile.TemporaryDirectory() as home:
                env = {
                    # The SDK passes on all of this process's variables, and cannot unset one.
                    **dict.fromkeys(os.environ.keys() - {"CLAUDE_CODE_ENTRYPOINT"}, ""),
                    "CLAUDE_CONFIG_DIR": str(Path(options.env.get("HOME", home), ".claude")),
                    **dict.fromkeys(("HOME", "TMPDIR"), home),
                    "PATH": os.defpath,
                    "ANTHROPIC_API_KEY": "dummy",
                    "ANTHROPIC_BASE_URL": url,
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                }
                yield replace(
                    options,
                    env=env | options.env,
                    cwd=options.cwd or home,
                    setting_sources=options.setting_sources or [],
                )
        finally:
            await server.close()

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        """Answer one request, as an ASGI application."""
        content, more = b"", True
        while more:
            message = await receive()
            content, more = content + message.get("body", b""), message.get("more_body", False)
        status, kind = 400, b"application/json"
        body = json.dumps(error_body("The script has no step for this request.")).encode()
        if scope["path"].endswith("/v1/messages"):
            self.requests.append(request := json.loads(content))
            if len(self.requests) <= len(self._script):
                reply = _reply(self._script[len(self.requests) - 1], request["model"])
                status, body = 200, json.dumps(reply).encode()
                if request.get("stream"):
                    kind, body = b"text/event-stream", encoded(events_of(reply))
        headers = [(b"content-type", kind)]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def _reply(step: Any, model: str) -> Json:
    blocks = [_block(piece) for piece in (step if isinstance(step, list) else [step])]
    calls = any(block["type"] == "tool_use" for block in blocks)
    return own_reply(blocks, model) | {
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def _block(piece: str | ToolCall | Json) -> Json:
    if isinstance(piece, ToolCall):
        call_id = piece.id or f"toolu_{uuid4().hex}"
        return {"type": "tool_use", "id": call_id, "name": piece.name, "input": thaw(piece.args)}
    return text_block(piece) if isinstance(piece, str) else piece
