import re
from itertools import pairwise

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardbus import Bus, ConfigError, GuardFailed, HoldBack, ModelCall, PassThrough
from guardbus.adapter import Turn
from guardbus_contract.support import allows, crashes, hooked

WORD = re.compile(r"\bab{1,3}\b")
TEXTS = st.text("ab x", max_size=40)
CUTS = st.sets(st.integers(0, 40))


def released(gate, text, cuts):
    edges = [0, *sorted(cuts), 40]
    return "".join(gate.feed(text[start:end]) for start, end in pairwise(edges))


@given(TEXTS, CUTS)
def test_a_replacing_gate_releases_the_start_of_the_substitution_and_keeps_up(text, cuts):
    shown = released(HoldBack(WORD, longest=4, replace=r"<\g<0>>"), text, cuts)
    whole = WORD.sub(r"<\g<0>>", text)
    assert whole.startswith(shown)
    assert len(whole) - len(shown) <= 4 + 4


@given(TEXTS, CUTS)
def test_a_plain_gate_never_releases_any_part_of_the_phrase(text, cuts):
    shown = released(HoldBack("ab a"), text, cuts)
    assert text.partition("ab a")[0].startswith(shown)
    assert "ab a" in text or len(shown) >= len(text) - 4


def test_a_match_longer_than_stated_is_a_failure():
    with pytest.raises(GuardFailed, match="longest=2"):
        HoldBack(re.compile("a+"), longest=2, replace=lambda match: "x").feed("aaaa and more")


@pytest.mark.parametrize(
    "make",
    [
        lambda: HoldBack(""),
        lambda: HoldBack(r"\d+", longest=9),
        lambda: HoldBack(r"ORC\w{3}"),
        lambda: HoldBack(re.compile(r"\d+")),
        lambda: HoldBack(re.compile(r"\d(?= euros)")),
        lambda: HoldBack(re.compile(r"VIP-\d{8}"), longest=8),
        lambda: HoldBack(re.compile(r"VIP-\d+"), longest=4),
    ],
)
def test_a_gate_that_could_not_work_is_refused(make):
    with pytest.raises(ConfigError):
        make()


async def streamed(*gates, **options):
    """What is released early of three chunks."""
    turn = Turn(Bus([hooked(on_output=allows, gate=gate).using(**options) for gate in gates]))
    release, shown = turn.release(), []

    async def invoke(call):
        shown.extend([await release.feed(chunk) for chunk in "abc"])
        return "abc"

    await turn.model(ModelCall(), invoke, release)
    return shown


class OneBehind:
    held = ""

    async def feed(self, text):
        await anyio.lowlevel.checkpoint()
        text, self.held = self.held, text
        return text


@pytest.mark.anyio
async def test_gates_may_be_async_and_each_gets_what_the_one_before_released():
    assert await streamed(lambda run: OneBehind(), lambda run: OneBehind()) == ["", "", "a"]


@pytest.mark.anyio
async def test_a_guard_may_choose_to_buffer_one_reply():
    assert await streamed(lambda run: PassThrough(), allows) == ["", "", ""]


def feeding(feed):
    return lambda run: type("Gate", (), {"feed": staticmethod(feed)})()


@pytest.mark.anyio
@pytest.mark.parametrize(
    "gate",
    [crashes, lambda run: 7, feeding(crashes), feeding(allows), feeding(lambda _: anyio.sleep(9))],
)
async def test_a_broken_gate_fails_the_run_or_holds_the_reply_back(gate):
    with pytest.raises(GuardFailed, match="gate"):
        await streamed(gate, timeout=0.05)
    assert await streamed(gate, timeout=0.05, fail_open=True) == ["", "", ""]
