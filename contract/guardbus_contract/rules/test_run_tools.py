from guardbus import Bus, ToolCall
from guardbus_contract.support import Tools, hooked


async def test_the_run_knows_its_tools_by_the_first_model_call(host):
    seen = []
    guard = hooked(before_model=lambda call, run: seen.append(run.tools))
    await host.agent(Bus([guard]), ["Done."], Tools().all).run("hello")
    assert seen == [("lookup", "refund", "dossier", "broken")]


async def test_guards_are_told_why_each_reply_ended(host):
    seen = []
    guard = hooked(after_model=lambda reply, run: seen.append(reply.finish_reason))
    await host.agent(Bus([guard]), [ToolCall("dossier"), "Done."], Tools().all).run("hello")
    assert seen == ["tool_calls", "stop"]
