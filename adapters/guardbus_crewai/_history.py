"""How a stopped kickoff ends: its output, and what is kept of the task that was cut short."""

from __future__ import annotations

from typing import Any

from crewai import CrewOutput, TaskOutput
from crewai.types.streaming import CrewStreamingOutput
from pydantic import Field

from guardbus import ConfigError, Deny
from guardbus.adapter import Turn

from ._context import RunContext


class DeniedOutput(CrewOutput):
    verdict: Any = Field(exclude=True)


def denial(result: CrewOutput | CrewStreamingOutput) -> Deny | None:
    """Find out whether a guard's denial ended a kickoff.

    :param result: What the kickoff returned.
    :return: The `Deny` that ended the kickoff, or `None` if there was none.
    :raises ConfigError: If `result` is not the result of a kickoff.
    :raises RuntimeError: If `result` is a stream that has not been read to its end.
    """
    if not isinstance(result, CrewOutput | CrewStreamingOutput):
        raise ConfigError("denial() takes the result of a kickoff, as in: result = crew.kickoff().")
    output = result.result if isinstance(result, CrewStreamingOutput) else result
    return output.verdict if isinstance(output, DeniedOutput) else None


def close_task(run: RunContext, stopped: Turn) -> None:
    """Give the interrupted task an output, which shows what its tools have done."""
    closing = stopped.closing()
    if run.interrupted is None or not closing.stored:
        return
    task, messages = run.interrupted
    kept: list[Any] = []
    for message in messages:
        content = closing.results.get(message.get("tool_call_id", ""), message["content"])
        kept.append({**message, "content": content or ""})
    task.output = TaskOutput(
        name=task.name,
        description=task.description,
        expected_output=task.expected_output,
        agent=task.agent.role if task.agent else "",
        raw=closing.reply,
        messages=[*kept, {"role": "assistant", "content": closing.reply}],
    )
