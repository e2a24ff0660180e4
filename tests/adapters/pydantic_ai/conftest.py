import pytest

from .support import WAYS


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=WAYS)
def run(request):
    """Each way to run an agent to its end."""
    return WAYS[request.param]
