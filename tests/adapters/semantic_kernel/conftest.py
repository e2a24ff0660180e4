import pytest


def pytest_pycollect_makemodule():
    pytest.importorskip(
        "semantic_kernel",
        reason="Semantic Kernel is not installed. Its nox session runs these tests.",
    )


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["get_response", "invoke", "invoke_stream"])
def run(request):
    """Each way to run an agent to its end. It gives the last item, and all of the text."""

    async def run(agent, *positional, **named):
        started = getattr(agent, request.param)(*positional, **named)
        whole = request.param == "get_response"
        items = [await started] if whole else [item async for item in started]
        return items[-1], "".join(item.message.content for item in items)

    return run
