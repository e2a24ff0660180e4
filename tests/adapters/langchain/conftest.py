import pytest

from .support import MODES


@pytest.fixture
def anyio_backend():
    return "asyncio"  # LangGraph runs on nothing else


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture(params=["stream", "astream", "events"])
def streaming(request):
    return request.param


@pytest.fixture(params=["invoke", "ainvoke"])
def calling(request):
    return request.param
