"""What a `Recorder` wrote replays through the same chain with no change, whatever happened."""

import asyncio
import random
from dataclasses import replace

import pytest

from guardbus import Approval, Ask, Bus, Fail, Flag, Reask, Rewrite, ToolCall
from guardbus.replay import replay
from guardbus_contract.features import MODEL_HOOKS
from guardbus_contract.support import NO, SECRET, Tools, blocks_secret, flows, hooked, texts
from guardbus_guards import (
    PII,
    CircuitBreaker,
    ErrorLimit,
    Provenance,
    Recorder,
    Retry,
    SpendCap,
    Timeout,
    Tokens,
    ToolAmount,
)

ADDRESS = "jane.roe@example.org"
WORDS = ["Hello.", "Refund me.", f"I am {ADDRESS}.", "That is odd.", f"Is it {SECRET}?"]


class Shop:
    """One random application: its chain, its tools, its approver and its model."""

    def __init__(self, host, seed, folder):
        self.host, self.folder, self.random = host, folder, random.Random(seed)
        self.has = host.supports.__contains__
        self.remembers = self.has("sessions") and host.supports >= MODEL_HOOKS
        self.pauses = self.has("pause") and seed % 2 == 1
        self.place, self.now, self.paid = seed // 2 % 3, 1_800_000_000.0, []

    def guards(self):
        def checks_call(call, run):
            if call.name == "refund" and call.args["amount"] > 300:
                return Ask("large")
            return blocks_secret(call, run)

        def takes_fee(call, run):  # a rewrite that must not be made twice
            if call.name == "refund" and call.args["amount"] % 50 == 0:
                return Rewrite(replace(call, args={"amount": call.args["amount"] - 50}))

        def checks_reply(event, run):
            return Reask("odd", "Again.", 1) if "odd" in event.text else blocks_secret(event, run)

        pii = PII(action="pseudonymize") if self.remembers else PII()
        first = [hooked("fee", before_tool=takes_fee)]
        rest = [
            hooked("input", on_input=lambda e, run: Flag("odd") if "odd" in e.text else None),
            hooked("secrets", on_input=blocks_secret, after_tool=blocks_secret),
            hooked("calls", before_tool=checks_call),
            SpendCap(900, ToolAmount("refund", "amount"), "customer", "1d", ask_above=600),
        ]
        if self.host.supports >= MODEL_HOOKS:
            first.insert(0, pii)
            rest += [hooked("replies", on_output=checks_reply), CircuitBreaker(2), ErrorLimit(2)]
            rest += [Retry(tools=["lookup"] * self.has("tool_retry"), backoff=0), Timeout(30)]
            rest += [SpendCap(2400, Tokens(), "customer", "1d")]
        if self.remembers:
            rest.insert(
                0, Provenance(reads=["dossier"], trusted=["lookup"], targets={"mail": ["to"]})
            )
            rest.append(pii.reveal(tools=["mail"]))
        guards = [*first, *rest]
        at = [0, len(first), len(guards) - self.remembers][self.place]
        return [*guards[:at], Recorder(self.folder / "traffic.jsonl"), *guards[at:]]

    def bus(self, *, pauses):
        approver = "pause" if pauses else lambda request: self.answer(request.call.name)
        store = self.folder / "bus.db"
        return Bus(self.guards(), store=store, approver=approver, clock=lambda: self.now)

    def answer(self, tool):
        edit = {"refund": {"amount": 120}, "mail": {"to": ADDRESS}}.get(tool)
        answers = [Approval(True), Approval(True, args=edit), Approval(False, note=f"{ADDRESS}!")]
        return self.random.choice(answers)

    def tools(self):
        pick = self.random.random

        async def lookup(query: str) -> str:
            """Look something up."""
            await asyncio.sleep(0)
            if pick() < 0.4:
                raise ConnectionError(f"no route to {ADDRESS}")
            return f"found {query}"

        async def refund(amount: int) -> str:
            """Pay a refund."""
            await asyncio.sleep(0)
            if pick() < 0.2:
                raise Fail("The card has expired.")
            self.paid.append(amount)
            return "Paid."

        async def dossier() -> str:
            """Read the dossier."""
            return self.random.choice(WORDS)

        async def mail(to: str) -> str:
            """Send a mail."""
            return f"sent to {to}"

        return [lookup, refund, dossier, mail]

    def model(self, delegates):
        choose = self.random.choice

        def call():
            calls = [
                ToolCall("refund", {"amount": choose([90, 200, 350, 410])}),
                ToolCall("refund", {"amount": choose([90, 200, 350, 410])}),
                ToolCall("lookup", {"query": choose(WORDS)}),
                ToolCall("dossier"),
                ToolCall("mail", {"to": choose([ADDRESS, "[EMAIL_1]", "desk"])}),
            ]
            return choose(calls + [ToolCall("helper", {"task": choose(WORDS)})] * 2 * delegates)

        def step(entries):
            roll, self.now = self.random.random(), self.now + 1
            if roll < 0.1 and self.host.supports >= MODEL_HOOKS:
                return ConnectionError()
            if roll < 0.6 and len(texts(entries[-8:], "result")) < 4:
                return [call() for _ in range(choose([1, 1, 2, 3]))]
            return choose(WORDS)

        return step

    def agent(self):
        tools, delegates = self.tools(), self.has("sub_agents")
        if delegates:
            helper = self.host.agent(self.bus(pauses=False), self.model(False), tools)
            tools = [*tools, helper.as_tool("helper")]
        return self.host.agent(self.bus(pauses=self.pauses), self.model(delegates), tools)

    async def converse(self, agent):
        conversation = agent.conversation(customer=self.random.choice("ab"))
        for _ in range(3):
            self.now += self.random.choice([60, 60, 50_000])
            try:
                reply = await agent.run(self.random.choice(WORDS), conversation)
                while reply.pending:
                    args = agent.arguments_of(reply.pending[0])
                    tool = "refund" if "amount" in args else "mail" if "to" in args else ""
                    answer = self.answer(tool if len(reply.pending) == 1 else "").to_dict()
                    reply = await agent.resume(conversation, reply.pending, **answer)
            except ConnectionError:
                return


@pytest.mark.parametrize("seed", range(6))
async def test_the_same_chain_replays_random_conversations_with_no_change(host, tmp_path, seed):
    shop = Shop(host, seed, tmp_path)
    agent = shop.agent()
    for _ in range(2):
        await asyncio.gather(shop.converse(agent), shop.converse(agent))
    path = tmp_path / "traffic.jsonl"
    recorded, paid = path.read_text(), len(shop.paid)

    result = await replay(shop.bus(pauses=shop.pauses), path)

    assert (result.changes, result.damage, result.breaches()) == ([], [], [])
    assert "may also differ" not in str(result)
    assert result.turns == recorded.count("\n") >= 4
    assert [each for each in result.spending if each.before != each.after] == []
    assert (path.read_text(), len(shop.paid)) == (recorded, paid)
    if shop.place and host.supports >= MODEL_HOOKS:
        assert ADDRESS not in recorded
    strict = Bus([hooked(on_input=lambda event, run: NO)])
    assert {each.after for each in (await replay(strict, path)).changes} == {"deny"}


async def test_a_new_cap_would_have_denied_four_of_five_refunds(host, tmp_path):
    path, tools = tmp_path / "traffic.jsonl", Tools()
    script = [ToolCall("refund", {"amount": 400}), "Done."] * 5
    agent = host.agent(Bus([Recorder(path)]), script, tools.all)
    for _ in range(5):
        await agent.run("Refund me.", agent.conversation(customer="c-17"))
    cap = SpendCap(500, ToolAmount("refund", "amount"), per="customer")

    result = await replay(Bus([cap], store=":memory:"), path)

    found = [(each.tool, each.before, each.after, each.code) for each in result.changes]
    assert found == [("refund", "allow", "deny", "spend_cap")] * 4
    assert len(tools.ran) == 5


async def test_a_recorder_holds_no_stream_back(streaming_host, tmp_path):
    bus = Bus([Recorder(tmp_path / "traffic.jsonl")])
    reply = await streaming_host.agent(bus, ["One two three."]).run("Count.")
    assert len(reply.chunks) == (3 if flows(streaming_host) else 1)
    assert "One two three." in (tmp_path / "traffic.jsonl").read_text() or not flows(streaming_host)


async def test_a_history_is_not_written_again_with_each_turn(host, tmp_path):
    path = tmp_path / "traffic.jsonl"
    agent = host.agent(Bus([Recorder(path)]), lambda entries: "Noted.")
    conversation = agent.conversation()
    for number in range(4):
        await agent.run(f"Remark {number}.", conversation)
    assert [path.read_text().count(f"Remark {number}.") for number in range(4)] == [1] * 4


async def test_a_call_that_paused_leaves_its_batch_open(host, tmp_path):
    path = tmp_path / "traffic.jsonl"
    asks = hooked("asks", before_tool=lambda call, run: Ask("large"))
    strict = hooked("strict", after_batch=lambda batch, run: None if batch.all_succeeded else NO)
    bus = Bus([Recorder(path), asks, strict], store=":memory:", approver="pause")
    agent = host.agent(bus, [ToolCall("refund", {"amount": 400}), "Done."], Tools().all)
    conversation = agent.conversation()
    await agent.resume(conversation, (await agent.run("Refund me.", conversation)).pending, True)

    result = await replay(bus, path)

    assert (result.changes, result.unknown) == ([], {})
    refunds = [(each.before, each.after) for each in result.spending if each.name == "refund"]
    assert refunds == [(1, 1)]


@pytest.mark.parametrize("approved", [True, False])
async def test_a_call_that_paused_is_listed_and_charged_once(host, tmp_path, approved):
    path, asks = tmp_path / "traffic.jsonl", hooked(before_tool=lambda call, run: Ask("large"))
    bus = Bus([Recorder(path), asks], store=":memory:", approver="pause")
    agent = host.agent(bus, [ToolCall("refund", {"amount": 400}), "Done."], Tools().all)
    conversation = agent.conversation()
    await agent.resume(
        conversation, (await agent.run("Refund me.", conversation)).pending, approved
    )

    for limit, after, charged in [(500, "allow", 400), (300, "deny", 0)]:
        cap = SpendCap(limit, ToolAmount("refund", "amount"))
        result = await replay(Bus([cap], store=":memory:"), path)
        assert [(each.before, each.after) for each in result.changes] == [("ask", after)]
        assert sum(each.after for each in result.spending if each.kind == "ledger") == charged


async def test_a_call_that_was_denied_after_its_approval_can_be_let_through(host, tmp_path):
    def bus(limit, *guards):
        cap = SpendCap(limit, ToolAmount("refund", "amount"))
        return Bus([*guards, asks, cap], store=":memory:", approver="pause")

    path, asks = tmp_path / "traffic.jsonl", hooked(before_tool=lambda call, run: Ask("large"))
    script = [ToolCall("refund", {"amount": 400}), "Done."]
    agent = host.agent(bus(300, Recorder(path)), script, Tools().all)
    conversation = agent.conversation()
    await agent.resume(conversation, (await agent.run("Refund me.", conversation)).pending, True)

    for against in (None, bus(300)):
        result = await replay(bus(500), path, against=against)
        assert [(each.effect, each.code) for each in result.changes] == [
            ("let_through", "spend_cap")
        ]
        assert sum(each.after for each in result.spending if each.kind == "ledger") == 400
