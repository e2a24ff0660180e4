"""The tools of this process. They are guarded where they run, so they can be retried and timed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from inspect import getclosurevars
from typing import Any

from claude_agent_sdk import McpServerConfig, SdkMcpTool, create_sdk_mcp_server
from mcp.types import CallToolRequestParams, CallToolResult

from guardbus import Fail, Ok, Tool, ToolCall, ToolResult
from guardbus.adapter import WITHHELD, NotStarted, as_text

from ._codec import CONTENT, Json, text_block
from ._context import Conversation, RunContext
from ._results import write_blocks
from ._tools import arguments_of

Handler = Callable[[Any, CallToolRequestParams], Awaitable[Any]]


@dataclass
class _Attempt:
    """What the SDK does not pass on: it turns a tool's exception into text."""

    started: bool = False
    error: Exception | None = None


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


def own_tools(config: Any) -> tuple[dict[str, SdkMcpTool[Any]], dict[str, Json]] | None:
    """The tools and schemas of a server, if `create_sdk_mcp_server` made it."""
    try:
        handler = config["instance"].get_request_handler("tools/call").handler
        found = getclosurevars(getclosurevars(handler).nonlocals["run_tool"]).nonlocals
        return found["tools_by_name"], found["schemas"]
    except (AttributeError, LookupError, TypeError):
        return None


def guarded_servers(
    servers: Mapping[str, McpServerConfig], conversation: Conversation
) -> dict[str, McpServerConfig]:
    """`servers`, with guarded copies of those that `own_tools` can read."""
    own = {key: found for key, config in servers.items() if (found := own_tools(config))}
    counts = Counter(name for tools, _ in own.values() for name in tools)
    copies: dict[str, Any] = dict(servers)
    for key, (tools, schemas) in own.items():
        names = {}
        for name, tool in tools.items():
            full = "mcp__" + "__".join(map(_as_identifier, (key, name)))
            # The names of built-in tools begin with a capital.
            names[name] = name if counts[name] == 1 and not name[:1].isupper() else full
            conversation.names[full] = names[name]
            conversation.tools[names[name]] = Tool(names[name], tool.description, schemas[name])
        original: Any = servers[key]
        watched = [_watched(tool) for tool in tools.values()]
        copy = create_sdk_mcp_server(original["name"], original["instance"].version, watched)
        copy["instance"].middleware = list(original["instance"].middleware)
        entry: Any = copy["instance"].get_request_handler("tools/call")
        handler = _Guarded(conversation, entry.handler, tools, names).handle
        copy["instance"].add_request_handler("tools/call", CallToolRequestParams, handler)
        copies[key] = {**original, "instance": copy["instance"]}
    return copies


def _as_identifier(name: str) -> str:
    return "".join(c if c.isascii() and (c.isalnum() or c == "-") else "_" for c in name)


def _watched(tool: SdkMcpTool[Any]) -> SdkMcpTool[Any]:
    async def handler(args: Any) -> Any:
        attempt = _attempt.get()
        attempt.started = True
        try:
            value: Any = await tool.handler(args)
            if isinstance(value, Fail):
                raise value
        except Exception as error:
            attempt.error = error
            return {}
        if not isinstance(value, Ok):
            return value
        is_result = isinstance(value.value, dict) and "content" in value.value
        return value.value if is_result else {"content": [text_block(as_text(value.value))]}

    return replace(tool, handler=handler)


@dataclass(eq=False, repr=False)
class _Guarded:
    conversation: Conversation
    call_tool: Handler
    tools: Mapping[str, SdkMcpTool[Any]]
    names: Mapping[str, str]

    async def handle(self, context: Any, params: CallToolRequestParams) -> CallToolResult:
        meta: Mapping[str, Any] = params.meta or {}
        call_id = meta.get("claudecode/toolUseId", "")
        try:
            run = self.conversation.owners.get(call_id) or await self.conversation.run_of(None)
            blocks, failed = await run.attend(self._call(run, call_id, context, params))
        except Exception:
            blocks, failed = [text_block(as_text(WITHHELD))], True
        return CallToolResult.model_validate({"content": blocks, "isError": failed})

    async def _call(
        self, run: RunContext, call_id: str, context: Any, params: CallToolRequestParams
    ) -> tuple[list[Json], bool]:
        name, notes = self.names[params.name], self.tools[params.name].annotations
        tools = self.conversation.tools
        given, exact = params.arguments or {}, self.conversation.arguments.get(call_id)
        arguments = arguments_of(exact if exact and exact == given else given, tools[name])
        blocks: list[Json] = []
        reported = RuntimeError("The tool reported an error.")

        async def invoke(call: ToolCall) -> ToolResult:
            sent = params.model_copy(update={"arguments": arguments.restore(call.args)})
            token = _attempt.set(attempt := _Attempt())
            try:
                raw = await self.call_tool(context, sent)
            finally:
                _attempt.reset(token)
            if attempt.error is not None:
                raise attempt.error
            if not attempt.started:
                raise NotStarted(ValueError(raw.content[0].text))
            blocks[:] = raw.model_dump(mode="json", by_alias=True, exclude_none=True)["content"]
            output = [{"role": "tool", "content": blocks}]
            return CONTENT.read_result(call, output, reported if raw.is_error else None)

        delegates = bool(getattr(notes, "delegates", False))
        call = ToolCall(name, arguments.args, call_id, delegates=delegates)
        # Every handler is async, but it may be waiting for a thread that nothing can stop.
        result = await run.turn.tool(call, invoke, blocking=True, accepts=arguments.accepts)
        if result.error in (None, reported):
            return write_blocks(run.turn, blocks, result), result.error is not None
        return [text_block(str(result.error) if result.value is None else as_text(result))], True
