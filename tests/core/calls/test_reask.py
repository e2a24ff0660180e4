import pytest

from guardbus import Bus, ConfigError, Denied, GuardFailed, ModelCall, ModelResult, Output, Reask
from guardbus.testing import converse
from guardbus_contract.support import SECRET, hooked, redacts_secret
from tests.core.support import CALL, check


def polite(event, run):
    return Reask("rude", "Say please.") if "please" not in event.text else None


@pytest.mark.anyio
@pytest.mark.parametrize("hook", ["after_model", "on_output"])
async def test_the_model_sees_its_reply_as_earlier_guards_left_it(hook):
    sent, reserved = [], []
    first = hooked(
        after_model=redacts_secret, reserve=lambda attempt, run: reserved.append(attempt.id)
    )

    async def model(call):
        sent.append([(m.role, m.text, m.tool_calls) for m in call.messages])
        return "please" if len(sent) > 1 else ModelResult(call, f"Pay {SECRET}", [CALL])

    async with Bus([first, hooked(**{hook: polite})]).run() as run:
        assert (await run.call(ModelCall(), model)).text == "please"
    rejected, result, reason = sent[1]
    assert (rejected, reason) == (("assistant", "Pay [X]", (CALL,)), ("user", "Say please.", ()))
    assert (result[0], len(reserved)) == ("tool", 2)


def test_past_the_limit_it_is_a_deny_without_the_message():
    seen = converse(hooked(on_output=polite), "hi", ["a", "b", "c", "please"])
    assert (seen.denial.code, "please" in seen.denial.message) == ("rude", False)
    verdicts = [record.verdict for record in seen.records if record.hook == "on_output"]
    assert verdicts == ["reask", "reask", "deny"]


def test_a_shadow_only_records_it():
    seen = converse(hooked(on_output=polite).using(shadow=True), "hi", ["a"])
    assert [hop.verdict for record in seen.records for hop in record.hops] == ["reask"]


@pytest.mark.anyio
async def test_with_no_model_to_ask_it_is_a_deny_and_on_other_hooks_a_failure():
    with pytest.raises(Denied, match="rude"):
        await check([hooked(on_output=polite)], Output("no"))
    with pytest.raises(GuardFailed, match="returned Reask"):
        await check([hooked(before_tool=lambda call, run: Reask("a", "b"))], CALL)
    with pytest.raises(ConfigError, match="limit="):
        Reask("a", "b", limit=-1)
