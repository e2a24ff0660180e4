from functools import partial

import anyio
import pytest

from guardbus import Bus, Denied, GuardFailed, Input, Output, Question
from guardbus_contract.support import NO, hooked
from tests.core.support import CALL, Tool

pytestmark = pytest.mark.anyio

ECHO = hooked(on_output=lambda event, run: run.emit(event.text))


async def values(listener):
    listener.close()
    return [notice.value async for notice in listener]


async def test_a_listener_hears_the_bus_a_session_or_a_run_with_its_sub_runs():
    async def delegate(call):
        async with bus.run() as child:
            await child.check(Output("child"))

    bus = Bus([ECHO])
    everything, one_session = bus.listen(), bus.listen(session="b")
    async with bus.run(session="a") as run:
        one_run = run.listen()
        await run.check(Output("a"))
        await run.call(CALL, delegate)
        async with bus.run(session="b") as other:
            await other.check(Output("b"))
    assert [notice.value async for notice in one_run] == ["a", "child"]
    assert [notice async for notice in run.listen()] == []
    assert (await values(everything), await values(one_session)) == (["a", "child", "b"], ["b"])


async def test_a_slow_listener_keeps_the_newest_notices_only():
    bus = Bus([ECHO])
    with bus.listen(buffer=2) as listener:
        async with bus.run() as run:
            for number in range(5):
                await run.check(Output(str(number)))
    assert (await values(listener), listener.dropped) == (["3", "4"], 3)


def asks(*, then=None, **options):
    async def on_output(event, run):
        answer = await run.ask("may I?", **options)
        if then:
            await then()
        return None if answer == "yes" else NO

    return hooked(on_output=on_output).using(timeout=0.1)


async def answered_slowly(guard):
    async def application(listener):
        question = await anext(listener)
        assert (type(question), question.value) == (Question, "may I?")
        await anyio.sleep(0.2)
        assert (question.answer("yes"), question.answer("no")) == (True, False)

    bus = Bus([guard])
    with bus.listen() as listener:
        async with anyio.create_task_group() as tasks, bus.run() as run:
            tasks.start_soon(application, listener)
            try:
                return await run.check(Output("text"))
            except GuardFailed as failure:
                return failure


async def test_the_wait_for_an_answer_is_not_the_guards_time():
    assert await answered_slowly(asks()) == Output("text")


async def test_the_guards_own_limit_runs_on_after_the_answer():
    assert isinstance(await answered_slowly(asks(then=anyio.sleep_forever)), GuardFailed)


async def test_an_unanswered_question_gives_its_default():
    bus = Bus([asks(timeout=0.01, default="yes")])
    with bus.listen() as listener:
        async with bus.run() as run:
            assert await run.check(Output("text"))
        assert not (await anext(listener)).answer("no")


async def test_with_no_listener_nobody_is_waited_for():
    with pytest.raises(Denied):
        async with Bus([asks(timeout=3600)]).run() as run:
            await run.check(Output("text"))


async def test_the_application_can_ask_outside_any_hook():
    bus = Bus([ECHO])
    with bus.listen():
        async with bus.run() as run:
            assert await run.ask("anyone?", timeout=0.001, default="nobody") == "nobody"


@pytest.mark.parametrize("hook", ["before_tool", "reserve"])
async def test_no_wait_counts_however_many_questions_a_guard_has_open(hook):
    async def inquisitive(event, run):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(run.ask, "brief", timeout=0.001))
            tasks.start_soon(partial(run.ask, "long", timeout=0.15))
        await run.ask("last", timeout=0.001)
        await anyio.lowlevel.checkpoint()

    bus = Bus([hooked(**{hook: inquisitive}).using(timeout=0.1)])
    with bus.listen():
        async with bus.run() as run:
            assert (await run.call(CALL, Tool())).value == "paid"


async def test_a_guard_that_has_checked_something_itself_may_still_wait_for_an_answer():
    async def instant(event, run):
        return None

    async def on_output(event, run):
        await run.check(Input("inner"))
        await run.ask("may I?", timeout=0.15)

    bus = Bus([hooked(on_input=instant, on_output=on_output).using(timeout=0.1)])
    with bus.listen():
        async with bus.run() as run:
            assert await run.check(Output("text"))


async def test_a_question_stops_a_clock_that_is_already_running():
    async def on_output(event, run):
        await anyio.lowlevel.checkpoint()
        await run.ask("may I?", timeout=0.15)

    bus = Bus([hooked(on_output=on_output).using(timeout=0.1)])
    with bus.listen():
        async with bus.run() as run:
            assert await run.check(Output("text"))


async def test_a_task_that_a_hook_leaves_behind_can_still_ask():
    async def asks_later(run):
        await checked.wait()
        answers.append(await run.ask("may I?", timeout=0.001, default="no"))

    async def on_output(event, run):
        tasks.start_soon(asks_later, run)
        await anyio.lowlevel.checkpoint()

    bus, checked, answers = Bus([hooked(on_output=on_output)]), anyio.Event(), []
    with bus.listen():
        async with bus.run() as run, anyio.create_task_group() as tasks:
            await run.check(Output("text"))
            checked.set()
    assert answers == ["no"]
