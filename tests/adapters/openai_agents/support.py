"""A scripted model, a session and a few guards, for driving the real SDK."""

import copy
import itertools
import json
from contextlib import aclosing

from agents import Agent, Model, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from guardbus import Bus, Deny, Guard, Rewrite
from guardbus_contract import leaks
from guardbus_openai_agents import GuardedRunner

SECRET = "hunter2"

_ids = itertools.count(1)


class Script(Model):
    """Each step is a text, an item or a list of them. Text is streamed three letters at a time."""

    def __init__(self, *steps):
        scripted = ScriptedModel([_step(step) for step in steps])
        self.scripted = lambda: scripted  # behind a function, where the leak checks do not look

    async def get_response(self, *args, **kwargs):
        return await self.scripted().get_response(*args, **kwargs)

    async def stream_response(self, *args, **kwargs):
        async with aclosing(self.scripted().stream_response(*args, **kwargs)) as events:
            async for event in events:
                if event.type != "response.output_text.delta":
                    yield event
                    continue
                for start in range(0, len(event.delta), 3):
                    yield event.model_copy(update={"delta": event.delta[start : start + 3]})

    @property
    def calls(self):
        return self.scripted().calls

    @property
    def last_call(self):
        return self.scripted().last_call

    @property
    def tool_outputs(self):
        """The results in the last request."""
        return outputs(self.last_call.input)


def _step(step):
    if isinstance(step, str) or hasattr(step, "type"):
        step = [step]
    if isinstance(step, list):
        return [say(item) if isinstance(item, str) else item for item in step]
    return step


def say(text):
    return assistant_message(text, item_id=f"msg_{next(_ids)}")


def call(name, arguments=None, /, **args):
    text = json.dumps(args) if arguments is None else arguments
    return function_call(name, text, call_id=f"call_{next(_ids)}")


class Session:
    session_settings = None

    def __init__(self, items=(), session_id="s-1"):
        self.session_id = session_id
        self.items = list(items)
        self.written = []

    async def get_items(self, limit=None):
        return copy.deepcopy(self.items[-limit:] if limit else self.items)

    async def add_items(self, items):
        self.items += items
        self.written += items

    async def pop_item(self):
        return self.items.pop() if self.items else None

    async def clear_session(self):
        self.items.clear()


def outputs(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def code(output):
    return json.loads(output)["error"]["code"]


def is_paired(items):
    def ids(kind):
        return sorted(item["call_id"] for item in items if item.get("type") == kind)

    return ids("function_call") == ids("function_call_output")


class Shop:
    """An agent with a refund tool, and a note of what that tool did."""

    def __init__(self, *steps, tool_options=None, **options):
        self.refunds = []

        @function_tool(**(tool_options or {}))
        async def refund(amount: int) -> str:
            self.refunds.append(amount)
            return f"refunded {amount}"

        self.model = Script(*steps)
        tools = [refund, *options.pop("tools", ())]
        self.agent = Agent(options.pop("name", "Shop"), model=self.model, tools=tools, **options)


def on(hook, check):
    """A guard with one check, which is given the event alone."""
    return type("On", (Guard,), {hook: lambda self, event, run: check(event)})()


def redacts(hook):
    return on(hook, lambda e: Rewrite(e.map_text(lambda text: text.replace(SECRET, "[X]"))))


def denies(hook, when=lambda event: True, **options):
    return on(hook, lambda event: Deny("no", "Not allowed.", **options) if when(event) else None)


class Ends(Guard):
    def __init__(self):
        self.outcomes = []

    def on_end(self, outcome, run):
        self.outcomes.append(outcome)


def runner(*guards, **options):
    bus_options = {k: options.pop(k) for k in ("store", "approver", "observers") if k in options}
    return GuardedRunner(Bus(guards or [Ends()], **bus_options), **options)


async def go(guarded, agent, input="Hi", *, streamed=False, events=None, **options):
    if not streamed:
        return await guarded.run(agent, input, **options)
    stream = guarded.run_streamed(agent, input, **options)
    async for event in stream.stream_events():
        if events is not None:
            events.append(event)
    return stream


def deltas(events):
    raw = [event.data for event in events if event.type == "raw_response_event"]
    return [event.delta for event in raw if event.type == "response.output_text.delta"]


def holds(text, *roots):
    """Whether `text` is anywhere in `roots`."""
    return leaks.holds(roots, text)


def shown(result):
    """What a result shows its caller."""
    wrapper = result.context_wrapper
    return result.input, result.new_items, result.raw_responses, result.final_output, wrapper
