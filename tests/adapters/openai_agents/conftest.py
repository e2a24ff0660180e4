import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the SDK runs on nothing else


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param
