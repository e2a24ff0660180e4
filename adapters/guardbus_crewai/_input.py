"""A kickoff's input: each task's text, and the `inputs` that were put into it."""

from __future__ import annotations

from crewai import Crew
from crewai.utilities.string_utils import interpolate_only

from guardbus.adapter import Turn, Visitor

from ._codec import Item, MessageCodec


class _InputCodec(MessageCodec):
    def others(self, fields: Item, visit: Visitor) -> Item:
        if not fields:
            return fields

        def walked(values: Item, visit: Visitor) -> Item:
            return {key: value and (visit.data(value) or "") for key, value in values.items()}

        return {
            "task": fields["task"],
            "expected": visit.reference(fields["expected"]) or "",
            "quoted": walked(fields["quoted"], visit),
            "unquoted": walked(fields["unquoted"], visit.labels()),
        }


async def check_input(turn: Turn, crew: Crew, inputs: Item) -> Item:
    """Give the checked `inputs`, and make the tasks say what the guards left of their text."""
    tasks = crew.tasks
    given: list[Item] = [
        {
            "role": "user",
            "content": _filled(task.description, inputs),
            "task": number,
            "expected": _filled(task.expected_output, inputs),
            "quoted": {},
            "unquoted": {},
        }
        for number, task in enumerate(tasks)
    ]
    elsewhere = _other_templates(crew)
    for key, value in inputs.items() if tasks else ():
        user = next((n for n, task in enumerate(tasks) if f"{{{key}}}" in task.description), None)
        if user is None:
            given[0]["unquoted"][key] = value
        elif f"{{{key}}}" in elsewhere:
            given[user]["quoted"][key] = value
    checked = await turn.check_input(given, _InputCodec())

    # CrewAI stores the inputs, so one that the guards have not handed back is left empty.
    said = "\n".join(message["content"] for message in checked)
    inputs = {key: value if str(value) in said else "" for key, value in inputs.items()}
    texts: list[list[str]] = [[] for _ in tasks]
    expected, number = {}, -1
    for message in checked:
        if "task" in message:
            number = message["task"]
            inputs |= message["quoted"] | message["unquoted"]
            expected[number] = message["expected"]
        elif len(checked) == len(tasks):  # it stands in place of that task's message
            number += 1
        texts[min(max(number, 0), len(tasks) - 1)].append(message["content"])
    for number, task in enumerate(tasks):
        wanted = {"description": "\n".join(texts[number]), "expected_output": expected.get(number)}
        for name, text in wanted.items():
            if text is None or text == _filled(getattr(task, name), inputs):
                continue
            if inputs:  # the text is no template, though it may have braces in it
                key = f"guardbus_{name}_{number}"
                inputs[key], text = text, f"{{{key}}}"
            setattr(task, name, text)
    return inputs


def _other_templates(crew: Crew) -> str:
    agents = [*crew.agents, crew.manager_agent, *(task.agent for task in crew.tasks)]
    personas = [(agent.role, agent.goal, agent.backstory) for agent in agents if agent]
    return repr([personas, [(task.output_file, task.artifact) for task in crew.tasks]])


def _filled(template: str, inputs: Item) -> str:
    try:
        return interpolate_only(template, inputs) if inputs else template
    except KeyError as missing:
        raise ValueError(missing.args[0]) from None  # as CrewAI does
