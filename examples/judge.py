"""A second model judges each reply. Its calls count against the same budget as the agent's."""

import asyncio

from agent_framework import Agent, Message

import guardbus
from guardbus import Bus, Denied, Deny, ModelCall, ModelResult, Reask, Run, guard
from guardbus_guards import ModelCalls, SpendCap
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient

JUDGE = "judge-model"
RULE = "Does this reply promise a delivery date? Answer YES or NO."

judge_client = ScriptedClient(lambda messages: "YES" if "Friday" in messages[-1].text else "NO")


async def ask_judge(call: ModelCall) -> str:
    question = [Message("system", [call.instructions]), Message("user", [call.text])]
    return (await judge_client.get_response(question)).text


@guard(timeout=20, on_failure=Deny("judge_busy", "I cannot answer just now. Please try again."))
async def judge(reply: ModelResult, run: Run) -> Reask | Deny | None:
    # The judge's own replies pass through the chain too. Judging those would never end.
    if reply.call.model == JUDGE or not reply.text:
        return None
    call = ModelCall([guardbus.Message("user", reply.text)], instructions=RULE, model=JUDGE)
    try:
        verdict = await run.call(call, ask_judge)  # so that every cap counts it
    except Denied as denied:
        return denied.verdict
    if verdict.error is not None:
        raise verdict.error
    return None if verdict.text == "NO" else Reask("promise", "Do not promise a delivery date.")


async def main() -> None:
    for budget in (4, 3):
        bus = Bus([judge, SpendCap(budget, meter=ModelCalls(), per="run")])
        client = ScriptedClient(["It will arrive on Friday.", "It is on its way."])
        agent = Agent(client=client, middleware=[middleware(bus)])
        print(f"With {budget} model calls: {await agent.run('Where is my parcel?')}")


if __name__ == "__main__":
    asyncio.run(main())
