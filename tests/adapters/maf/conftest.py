import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["per-run", "per-call"])
def per_call(request):
    return request.param
