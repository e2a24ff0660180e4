"""The application that wrote the stored files, on each framework. It must stay as it is."""

from dataclasses import dataclass

import agent_framework
import agents
import langchain.agents
from agents.testing import ScriptedModel as OpenAIModel

import guardbus_langchain
import guardbus_maf
from guardbus import Bus, Input, guard
from guardbus_guards import PII, SpendCap, ToolAmount
from guardbus_langchain.testing import ScriptedModel
from guardbus_maf.testing import ScriptedClient
from guardbus_openai_agents import GuardedRunner

DECADES = 50 * 365 * 86400  # nothing in the files may expire
THREAD = {"configurable": {"thread_id": "on-langchain"}}


@dataclass(frozen=True)
class Turns:
    count: int = 0


@guard
async def count_turns(event: Input, run):
    await run.session.update(Turns, lambda turns: Turns(turns.count + 1))


class Shop:
    def __init__(self, store, observers=()):
        self.paid = paid = []
        pii = PII(action="pseudonymize", ttl=DECADES)
        meter = ToolAmount("refund", "amount")
        self.cap = SpendCap(1000, meter, per="customer", window="18000d", ask_above=500)
        self.bus = Bus(
            [pii, count_turns, self.cap, pii.reveal(tools=["refund"])],
            store=store,
            observers=observers,
            approver="pause",
            approval_ttl=DECADES,
        )

        def refund(amount: int, to: str) -> str:
            """Pay a refund."""
            paid.append((amount, to))
            return "Paid."

        self._refund = refund

    def on_maf(self, script):
        guards = guardbus_maf.middleware(self.bus)
        client = ScriptedClient(script)
        return agent_framework.Agent(client=client, tools=[self._refund], middleware=[guards])

    def on_langchain(self, script, checkpointer):
        guards = guardbus_langchain.middleware(self.bus, tags={"customer": "c-2"})
        return langchain.agents.create_agent(
            ScriptedModel(script), [self._refund], middleware=[guards], checkpointer=checkpointer
        )

    def on_openai_agents(self, *items):
        model = OpenAIModel([[item] for item in items])
        agent = agents.Agent("Shop", model=model, tools=[agents.function_tool(self._refund)])
        return GuardedRunner(self.bus, tags={"customer": "c-3"}), agent
