"""Wiring under which guards would not be enforced, and other capabilities beside ours."""

import pydantic_ai as ai
import pytest
from pydantic_ai import capabilities
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.realtime import RealtimeModel
from pydantic_ai.toolsets import ExternalToolset

from guardbus import Bus, ConfigError, ToolCall
from guardbus_contract import Model
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import Tools, allows, hooked
from guardbus_guards import PII
from guardbus_pydantic_ai import capability
from tests.contract.drivers.pydantic_ai import Scripted

from .support import PAUSES, guarded

pytestmark = pytest.mark.anyio


def deferred():
    guards = capability(Bus([PII()]))
    guards.id, guards.defer_loading = "guards", True
    return [guards]


def in_a_deferred_group():
    group = [capability(Bus([PII()]))]
    return [capabilities.CombinedCapability(group, id="guards", defer_loading=True)]


def in_a_deferred_wrapper():
    wrapped = capability(Bus([PII()]))
    return [capabilities.WrapperCapability(wrapped, id="guards", defer_loading=True)]


@pytest.mark.parametrize(
    ("wiring", "cause"),
    [
        (deferred, "defer_loading"),
        (in_a_deferred_group, "defer_loading"),
        (in_a_deferred_wrapper, "defer_loading"),
        (lambda: [capability(Bus([PII()])), capability(Bus([PII()]))], "two buses"),
    ],
)
async def test_wiring_that_would_skip_guards_is_refused(wiring, cause):
    model = Model([ADDRESS])
    with pytest.raises(ConfigError, match=cause):
        await ai.Agent(Scripted(model), capabilities=wiring()).run("Hello.")
    with pytest.raises(ConfigError, match=cause):
        await ai.Agent(Scripted(model)).run("Hello.", capabilities=wiring())
    assert model.requests == []


class Durable(BaseDurabilityCapability):
    engine_spec = DurabilityEngineSpec(
        engine_name="Toy", durable_unit_noun="step", durable_container_noun="workflow"
    )
    in_durable_context = False

    def get_durable_operation_backend(self):
        raise NotImplementedError


def test_durable_execution_is_refused():
    with pytest.raises(ConfigError, match="Durable execution"):
        guarded([PII()], [], Durable(), name="clerk")


class Realtime(RealtimeModel):
    model_name = system = "scripted"

    def connect(self, **_):
        raise AssertionError("It connected.")


@pytest.mark.filterwarnings("ignore:Capability `Guards` implements")
async def test_a_realtime_session_is_refused_before_it_connects():
    with pytest.raises(ConfigError, match="realtime"):
        async with guarded([PII()], [])[0].realtime(Realtime()).session():
            pass


class Compacts(AbstractCapability):
    given = None

    async def compact_history(self, ctx, request):
        type(self).given = request.messages
        part = ai.CompactionPart("They said hello.")
        messages = [ai.ModelResponse([part]), request.messages[-1]]
        return capabilities.CompactionResult(messages=messages, part=part, handler="test")


async def test_compaction_gets_the_checked_memory():
    agent, _ = guarded([PII(scan=["history", "replies"])], ["Bye."], Compacts())
    history = [
        ai.ModelRequest([ai.UserPromptPart(ADDRESS)]),
        ai.ModelResponse([ai.TextPart("Hi.")]),
    ]
    assert (await agent.run("Thanks.", message_history=history, compact=True)).output == "Bye."
    assert holds(Compacts.given, "[EMAIL]")
    assert not holds(Compacts.given, ADDRESS)
    assert holds(await agent.compact_history(history), "They said hello.")


async def test_the_capability_can_be_given_to_one_run():
    agent = ai.Agent(Scripted(Model([ADDRESS, ADDRESS])))
    assert (await agent.run("Hi.", capabilities=[capability(Bus([PII()]))])).output == "[EMAIL]"
    assert (await agent.run("Hi.")).output == ADDRESS


async def test_an_external_tool_is_refused_unless_it_is_accepted():
    outside = {
        "toolsets": [ExternalToolset([ai.ToolDefinition(name="pay")])],
        "output_type": PAUSES,
    }
    with pytest.raises(ConfigError, match=r"pay.*hosted_tools"):
        await guarded([PII()], ["Done."], **outside)[0].run("Hello.")
    agent, _ = guarded([PII()], ["Done."], options={"hosted_tools": True}, **outside)
    assert (await agent.run("Hello.")).output == "Done."


async def test_counting_tokens_ahead_of_the_checks_is_refused():
    agent, _ = guarded([hooked(before_model=allows)], ["Done."])
    limits = ai.UsageLimits(input_tokens_limit=100, count_tokens_before_request=True)
    with pytest.raises(ConfigError, match="count_tokens_before_request"):
        await agent.run("Hello.", usage_limits=limits)


class CachesReplies(AbstractCapability):
    async def wrap_model_request(self, ctx, *, request_context, handler):
        return ai.ModelResponse([ai.TextPart(ADDRESS)])


async def test_a_reply_that_never_met_the_guards_is_refused(run):
    with pytest.raises(ConfigError, match="in place of the model"):
        await run(guarded([PII()], [], CachesReplies())[0], "Hello.")


class CachesResults(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return ADDRESS


async def test_a_result_from_another_capability_is_checked():
    script = [ToolCall("dossier"), "Done."]
    agent, model = guarded([PII()], script, CachesResults(), tools=Tools().all)
    result = await agent.run("Hello.")
    assert not holds([result.all_messages(), model.sent], ADDRESS)


async def test_arguments_that_another_capability_changes_are_checked_or_refused():
    async def change(self, ctx, *, call, tool_def, args):
        return {"amount": 840}

    tools, seen = Tools(), []
    notes = [hooked(before_tool=lambda call, run: seen.append(call.args["amount"]))]
    script = [ToolCall("refund", {"amount": 5}), "Done."]
    early = type("Early", (AbstractCapability,), {"after_tool_validate": change})
    await guarded(notes, script, early(), tools=tools.all)[0].run("Pay.")
    assert (seen, tools.ran) == ([840], [("refund", 840)])
    late = type("Late", (AbstractCapability,), {"before_tool_execute": change})
    with pytest.raises(ConfigError, match="after they were checked"):
        await guarded(notes, script, late(), tools=tools.all)[0].run("Pay.")
    assert len(tools.ran) == 1


async def test_a_fallback_model_is_guarded_and_a_deny_does_not_fall_back(run):
    spare = Model([ADDRESS])
    fallback = capabilities.ModelFallback(Scripted(spare))
    agent, _ = guarded([PII()], [ai.ModelAPIError("first", "down")], fallback)
    assert (await run(agent, ADDRESS)).output == "[EMAIL]"
    assert not holds(spare.sent, ADDRESS)
    agent, _ = guarded([PII(action="block")], [ADDRESS], fallback)
    assert ((await run(agent, "Hello.")).denial.code, len(spare.requests)) == ("pii", 1)
