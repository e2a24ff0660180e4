"""Events that a guard stopped before the recorder, so that the recording lacks their content.

The guards up to that guard did see the event, and may have remembered something about it.
"""

from __future__ import annotations

from collections.abc import Iterator

from guardbus._engine.chain import Link
from guardbus._engine.hook_calls import consult

from . import _events as events
from . import _format as recorded
from ._outcomes import STOPS
from ._scene import current
from ._state import RunState

_CONTENT_HOOKS = {
    "input": ("on_input",),
    "memory": ("on_memory",),
    "output": ("on_output",),
    "model": ("before_model",),
    "tool": ("before_batch", "before_tool"),
}
_RESULT_HOOKS = {"model": ("after_model", "on_output"), "tool": ("after_tool",)}


def note_uninformed(run: RunState, step: recorded.Step) -> None:
    """Note the guards that would have seen content of `step` which the recording lacks."""
    given = recorded.given_by(step)
    hooks = _CONTENT_HOOKS[step.kind] if step.withheld else ()
    if given and given.withheld:
        hooks += _RESULT_HOOKS[step.kind]
    if hooks:
        run.conversation.uninformed.update(link.name for link in _reached(run, step, hooks))


async def show_empty_result(run: RunState, step: recorded.ToolStep) -> None:
    """Let the guards learn that the tool returned, which is enough to taint a session.

    The result has no value, so a verdict on it or a crash says nothing, and is dropped.
    """
    assert step.result is not None
    await run.stage.timeline.until(step.result.at)
    last = step.attempts[-1] if step.attempts else None
    result = events.result_of(events.call_of(step), step, last)
    current.set(None)
    for link in _reached(run, step, ("after_tool",)):
        if link.covers(result):
            await consult(link, link.call, result, run.context.runs[link.slot])


def _reached(run: RunState, step: recorded.Step, hooks: tuple[str, ...]) -> Iterator[Link]:
    """The links of `hooks`, up to the one that stopped the event if the chain still has it."""
    stops = {(each.hook, each.guard) for each in step.verdicts if each.verdict in (*STOPS, "reask")}
    for hook in hooks:
        for link in run.context.links[hook]:
            yield link
            if (hook, link.name) in stops:
                return
