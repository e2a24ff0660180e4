import os
from importlib.util import find_spec

import pytest

if not (find_spec("llama_index") or "llamaindex" in os.environ.get("GUARDBUS_HOSTS", "")):
    collect_ignore_glob = ["test_*.py"]  # its nox session runs them


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streaming(request):
    return request.param
