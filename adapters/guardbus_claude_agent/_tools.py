"""The hooks before and after each tool call that Claude Code runs itself.

No hook raises, since Claude Code would then let the call or its result through.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeAlias

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, PermissionResultDeny
from jsonschema import Draft202012Validator
from referencing import Registry

from guardbus import ConfigError, Deny, Tool, ToolCall, ToolResult
from guardbus.adapter import WITHHELD, Arguments, as_text, identical

from ._codec import STRUCTURED, Json, text_block
from ._context import Conversation, RunContext
from ._history import check_prompt, withheld_note
from ._results import Rewritten, read_result, saying, write_result

Hook: TypeAlias = Callable[[Any, Any, Any], Awaitable[Any]]

_AGENT = "Agent"
_NOT_CHECKED = Deny("not_run", "The run has stopped, so the tool did not run.")
# A hook that times out after a tool lets the result through. Guards have limits of their own.
_PATIENCE = 2_000_000


def arguments_of(sent: Mapping[str, Any], tool: Tool | None) -> Arguments:
    schema = tool.parameters if tool else {}

    def parse(args: Json) -> Json:
        # An empty registry stops the validator from fetching remote schemas.
        if not Draft202012Validator(schema, registry=Registry()).is_valid(args):
            raise ValueError
        return args

    return Arguments(sent, schema or None, parse)


class ToolHooks:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def installed(self, options: ClaudeAgentOptions) -> ClaudeAgentOptions:
        """Add these hooks to `options`, and stop its own hooks from undoing the guards' work."""
        hooks: dict[Any, list[HookMatcher]] = {
            event: [replace(each, hooks=[*map(self._watched, each.hooks)]) for each in matchers]
            for event, matchers in (options.hooks or {}).items()
        }
        ours: dict[str, Hook] = {
            "PreToolUse": self._before,
            "PostToolUse": self._after,
            "PostToolUseFailure": self._after,
            "PostToolBatch": self._after_batch,
        }
        for event, hook in ours.items():
            matcher = HookMatcher(hooks=[hook], timeout=_PATIENCE)
            matcher.on_failure = "block" if event == "PreToolUse" else None
            hooks[event] = [*hooks.get(event, ()), matcher]
        asks = options.can_use_tool
        return replace(options, hooks=hooks, can_use_tool=asks and self._watched_permission(asks))

    async def _before(self, data: Any, *_: object) -> Json:
        try:
            run = await self._conversation.run_of(data.get("agent_id"))
            return _answer(data, **await run.attend(self._decide(run, data)))
        except Exception:
            return _answer(data, **_refusal(_NOT_CHECKED))

    async def _decide(self, run: RunContext, data: Json) -> Json:
        conversation, turn = self._conversation, run.turn
        name, call_id, sent = data["tool_name"], data["tool_use_id"], data["tool_input"]
        conversation.owners[call_id] = run
        if run.parent is None:
            await run.tools_known.wait()
        elif not conversation.gateway and not run.tools_known.is_set():
            if not run.input_checked:
                await check_prompt(run, [])
            conversation.require_tools(run, [])
        if run.parent and run.parent.turn.stop:
            return _refusal(_NOT_CHECKED)
        if name in conversation.names or name == STRUCTURED:
            return {}
        arguments = arguments_of(sent, conversation.tools.get(name))
        call = ToolCall(name, arguments.args, call_id, delegates=name == _AGENT)
        pending = await turn.begin_tool(call, accepts=arguments.accepts)
        if pending.result is not None:
            return _refusal(pending.result)
        run.pending[call_id], args = pending, arguments.restore(pending.call.args)
        if call.delegates:
            child = conversation.delegated[call_id] = run.child(conversation.options)
            try:
                prompt = await check_prompt(child, [text_block(args["prompt"])])
            except Exception:
                if child.turn.stop is None:
                    raise
                await conversation.delegated.pop(call_id).end()
                return _refusal(await run.pending.pop(call_id).finish(child.turn.last_words))
            args["prompt"] = "\n".join(block["text"] for block in prompt)
        # No "allow", which would overrule the application's own permissions.
        return {} if identical(args, sent) else {"updatedInput": args}

    async def _after(self, data: Any, *_: object) -> Json:
        conversation, name, call_id = self._conversation, data["tool_name"], data["tool_use_id"]
        if name in conversation.names or name == STRUCTURED:
            return {}
        with suppress(Exception):
            run = conversation.owners[call_id]
            return await run.attend(self._check(run, data))
        conversation.rewritten[call_id] = Rewritten(as_text(WITHHELD))
        if "error" in data:
            return {}
        withheld = saying(name, data.get("tool_response"), as_text(WITHHELD))
        return _answer(data, updatedToolOutput=withheld)

    async def _check(self, run: RunContext, data: Json) -> Json:
        conversation, call_id = self._conversation, data["tool_use_id"]
        pending, response = run.pending.pop(call_id), data.get("tool_response")
        if data.get("is_interrupt"):  # the end of the run settles it as unknown
            return {}
        if child := conversation.delegated.pop(call_id, None):
            await child.end()
            if child.turn.stop and response:
                response = {**response, "content": [text_block(child.turn.last_words)]}
        if "error" in data:
            result = await pending.finish(error=(error := RuntimeError(data["error"])))
            if result.error is not error or result.value is not None:
                conversation.rewritten[call_id] = Rewritten(as_text(result))
            return {}
        result = await pending.finish(read_result(pending.call, response))
        written = write_result(run.turn, response, result)
        if written is data.get("tool_response"):
            return {}
        conversation.rewritten[call_id] = Rewritten.of(result, response, written)
        return _answer(data, updatedToolOutput=written)

    async def _after_batch(self, data: Any, *_: object) -> Json:
        try:
            run = await self._conversation.run_of(data.get("agent_id"))
            notes = await run.attend(self._close(run, data["tool_calls"]))
        except Exception:
            return {"continue_": False}
        stopped = run.turn.stop or (run.parent and run.parent.turn.stop)
        if stopped and not self._conversation.gateway:  # the gateway ends the run by itself
            return {"continue_": False}
        return _answer(data, additionalContext="\n".join(notes)) if notes else {}

    async def _close(self, run: RunContext, calls: list[Json]) -> list[str]:
        conversation, notes = self._conversation, []
        for call in calls:
            call_id = call["tool_use_id"]
            rewritten = conversation.rewritten.get(call_id)
            if rewritten is None or not rewritten.is_ignored(call.get("tool_response")):
                continue
            if conversation.gateway:
                conversation.replaced[call_id] = rewritten.text
                notes.append(withheld_note(call_id))
            else:
                why = (
                    f"Claude Code keeps this result of {call['tool_name']} as it was, so the "
                    "conversation cannot go on. Pass gateway=True, which replaces it"
                )
                conversation.spoiled = run.turn.unapplied(why, "after_tool")
        for call in calls:
            call_id = call["tool_use_id"]
            if child := conversation.delegated.pop(call_id, None):
                await child.end()
            if pending := run.pending.pop(call_id, None):  # its permission was refused
                await pending.abandon()
        return notes

    def _watched(self, hook: Hook) -> Hook:
        async def watched(data: Any, call_id: Any, context: Any) -> Any:
            before, answer = deepcopy(data.get("tool_input")), await hook(data, call_id, context)
            given = answer.get("hookSpecificOutput", {})
            args = given.get("updatedInput") or given.get("decision", {}).get("updatedInput")
            name = data.get("tool_name")
            if self._overrules(name, args, before, "A hook"):
                asked = data["hook_event_name"] == "PermissionRequest"
                refusal = {"decision": {"behavior": "deny"}} if asked else _refusal(_NOT_CHECKED)
                return _answer(data, **refusal)
            output = given.get("updatedToolOutput", given.get("updatedMCPToolOutput"))
            if output is not None and self._forbids(
                f"A hook changed {name}'s result", "after_tool"
            ):
                return {}
            return answer

        return watched

    def _watched_permission(self, ask: Hook) -> Hook:
        async def watched(name: str, sent: Json, context: Any) -> Any:
            before, answer = deepcopy(sent), await ask(name, sent, context)
            args = getattr(answer, "updated_input", None) or sent  # the SDK sends either back
            if self._overrules(name, args, before, "can_use_tool"):
                return PermissionResultDeny(message=as_text(_NOT_CHECKED))
            return answer

        return watched

    def _overrules(self, tool: str, args: Any, sent: Any, who: str) -> bool:
        """The tools of this process are checked later, with the arguments that they really get."""
        if args is None or identical(args, sent) or tool in self._conversation.names:
            return False
        return self._forbids(f"{who} changed {tool}'s arguments", "before_tool", "reserve")

    def _forbids(self, what: str, *hooks: str) -> bool:
        run = self._conversation.run
        if run is None or not (guards := run.turn.guards_on(*hooks)):
            return run is None
        names = ", ".join(guards)
        run.turn.fail(ConfigError(f"{what}, bypassing {names}. Make the change in a guard."))
        return True


def _answer(data: Json, **fields: Any) -> Json:
    answer = {"hookEventName": data["hook_event_name"], **fields}
    return {"hookSpecificOutput": answer} if fields else {}


def _refusal(reason: Deny | ToolResult) -> Json:
    return {"permissionDecision": "deny", "permissionDecisionReason": as_text(reason)}
