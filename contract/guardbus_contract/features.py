"""The names that `Driver.supports` holds."""

from typing import Any

from guardbus import Bus, ConfigError
from guardbus.adapter import Host, Options, Turn

MODEL_HOOKS = frozenset({"on_memory", "before_model", "around_model", "after_model", "on_output"})
"""The hooks that an adapter can run only if its framework lets it intercept model calls."""

HOOKS = MODEL_HOOKS | {
    *("on_start", "on_input", "on_error", "on_end", "reserve", "settle"),
    *("before_batch", "before_tool", "around_tool", "after_tool", "after_batch"),
}

EVERYTHING = HOOKS | {
    *("incremental", "pause", "host_approval", "tool_retry", "sub_agents", "sessions"),
    *("text_parts", "history_edits", "lax_arguments", "one_process"),
}
"""Every feature that `Driver.supports` can hold: the name of each hook except `gate`, and these.

- `"incremental"`: a stream shows text while the model is still writing.
- `"pause"`: a run can pause and resume, for `approver="pause"`.
- `"host_approval"`: the framework can ask a person about a tool, without any guard.
- `"tool_retry"`: `around_tool` can run a tool a second time.
- `"sub_agents"`: an agent can be another agent's tool.
- `"sessions"`: a conversation has an id, and its later runs see the earlier ones.
- `"text_parts"`: a reply can have several text parts.
- `"history_edits"`: a stopped run can remove a prompt or a result that the framework has stored.
- `"lax_arguments"`: the framework accepts `"yes"` for True and `"1.5"` for 1.5, at any depth.
- `"one_process"`: the agent runs in the caller's event loop, and not in another program.
"""


def needed_by(bus: Bus) -> set[str]:
    """The features without which an adapter must refuse `bus`."""
    turn = Turn(bus)
    needed = {hook for hook in HOOKS if turn.guards_on(hook)}
    if _refused(bus, lacks=["before_model"]):  # a cap on model calls needs it, without defining it
        needed.add("before_model")
    if _refused(bus, can_pause=False):
        needed.add("pause")
    return needed


def _refused(bus: Bus, **host: Any) -> bool:
    try:
        Options(bus, host=Host("any host", **host))
    except ConfigError:
        return True
    return False
