import pytest
from agents import SessionSettings, SQLiteSession

from guardbus import Guard
from guardbus_guards import Retry

from .support import (
    SECRET,
    Ends,
    Session,
    Shop,
    call,
    code,
    denies,
    go,
    holds,
    is_paired,
    outputs,
    redacts,
    runner,
    shown,
)

pytestmark = pytest.mark.anyio


async def test_a_real_session_stores_only_what_the_guards_left(tmp_path, streamed):
    session = SQLiteSession("s-1", tmp_path / "chat.db")
    guarded = runner(redacts("on_input"), redacts("after_model"))

    await go(guarded, Shop(f"Got {SECRET}.").agent, SECRET, streamed=streamed, session=session)

    user, reply = await session.get_items()
    session.close()
    assert (user["content"], reply["content"][0]["text"]) == ("[X]", "Got [X].")
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_later_deny_stores_the_last_results_as_withheld(streamed):
    shop = Shop(call("refund", amount=1), call("refund", amount=777), "Next.")
    session = Session()
    guarded = runner(denies("before_model", lambda event: "refunded 777" in event.text))

    result = await go(guarded, shop.agent, streamed=streamed, session=session)

    first, last = outputs(session.items)
    assert (first, code(last)) == ("refunded 1", "result_withheld")
    assert not holds("refunded 777", session.written, shown(result))
    assert is_paired(session.items)
    assert (await go(guarded, shop.agent, session=session)).final_output == "Next."


async def test_results_are_stored_before_the_next_model_call_is_made(streamed):
    session, stored = Session(), []

    class Looks(Guard):
        async def around_model(self, call, proceed, run):
            result = await proceed(call)
            stored.append(outputs(session.items))
            return result

    shop = Shop(call("refund", amount=1), "Done.")

    await go(runner(Looks()), shop.agent, streamed=streamed, session=session)

    assert stored == [[], ["refunded 1"]]


async def test_a_session_that_cannot_be_written_fails_the_run_even_under_retry(streamed):
    class Full(Session):
        async def add_items(self, items):
            self.add_items = super().add_items
            raise ConnectionError("disk full")

    shop, ends = Shop("Never."), Ends()

    with pytest.raises(ConnectionError, match="disk full"):
        await go(runner(Retry(backoff=0), ends), shop.agent, streamed=streamed, session=Full())

    assert (shop.model.calls, ends.outcomes) == ((), ["failed"])


async def test_a_sessions_own_limit_applies():
    shop, session = Shop("Hi."), Session([{"role": "user", "content": str(n)} for n in range(5)])
    session.session_settings = SessionSettings(limit=2)

    await go(runner(), shop.agent, session=session)

    assert [item["content"] for item in shop.model.last_call.input] == ["3", "4", "Hi"]


async def test_a_session_that_takes_the_context_gets_it():
    seen = set()

    class PerTenant(Session):
        async def get_items(self, limit=None, *, wrapper=None):
            seen.add(("get", wrapper.context))
            return []

        async def add_items(self, items, *, wrapper=None):
            seen.add(("add", wrapper.context))

        async def pop_item(self, *, wrapper=None): ...

        async def clear_session(self, *, wrapper=None): ...

    await go(runner(), Shop("Hi.").agent, session=PerTenant(), context="acme")

    assert seen == {("get", "acme"), ("add", "acme")}
