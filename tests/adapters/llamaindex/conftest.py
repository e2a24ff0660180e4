import pytest


def pytest_pycollect_makemodule():
    pytest.importorskip(
        "llama_index", reason="LlamaIndex is not installed. Its nox session runs these tests."
    )


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streaming(request):
    return request.param
