"""The conformance kit that ships inside the agent-hooks SDK, run through the real adapter."""

import pytest
from agent_hooks.ctk import load_vectors, run_vector

from guardbus_contract.leaks import holds
from guardbus_guards import AgentHooks

from .harness import Harness, ListHarness, is_incremental

pytestmark = pytest.mark.anyio

VECTORS = load_vectors()
NEEDS_AN_EMITTER = {
    "composition",
    "host_declaration",
    "identity_provider",
    "redact_for_approval",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def each_vector(keep=lambda vector: True):
    return pytest.mark.parametrize("vector", list(filter(keep, VECTORS)), ids=lambda v: v["id"])


def fits_a_list(vector):
    # A list may not be empty, and 030 expects an approval to skip the remaining interceptors.
    usual = vector.get("interceptor_scripts") != [] and vector["id"] != "AH-CTK-030"
    return usual and not NEEDS_AN_EMITTER & vector.keys()


async def assert_passes(harness, vector):
    result = await run_vector(harness, vector)
    assert result.status == "pass", (result.detail, result.failures)


def test_the_kit_is_the_one_that_the_docs_count():
    assert len(VECTORS) == 75


@each_vector()
async def test_a_streamed_run_passes(vector):
    await assert_passes(Harness(vector, streamed=True), vector)


@each_vector(lambda vector: not is_incremental(vector))
async def test_an_unstreamed_run_passes(vector):
    await assert_passes(Harness(vector, streamed=False), vector)


@each_vector(fits_a_list)
async def test_a_plain_list_of_interceptors_passes(vector):
    await assert_passes(ListHarness(vector, streamed=True), vector)


@each_vector(is_incremental)
async def test_what_is_released_and_stored_is_as_the_vector_says(vector):
    """The vectors state both, but the kit's runner checks neither."""
    harness = Harness(vector, streamed=True)
    await assert_passes(harness, vector)

    chunks = [update.text for update in harness.updates if update.text]
    if harness.denial:
        assert chunks.pop() == harness.denial.message
    assert "".join(chunks) == vector["expect"]["released_output"]
    for text in vector["expect"].get("persisted_must_not_contain", ()):
        assert not holds((harness.session, harness.updates), text)


@pytest.mark.parametrize(
    ("hook", "number"), [("on_input", 11), ("before_tool", 10), ("on_output", 12)]
)
async def test_the_harness_fails_when_a_deny_is_not_obeyed(hook, number, monkeypatch):
    check = getattr(AgentHooks, hook)

    async def unheeded(self, event, run):
        await check(self, event, run)

    monkeypatch.setattr(AgentHooks, hook, unheeded)
    (vector,) = (each for each in VECTORS if each["id"] == f"AH-CTK-{number:03}")

    assert (await run_vector(Harness(vector, streamed=False), vector)).status == "fail"
