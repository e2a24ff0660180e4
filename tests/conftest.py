import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import settings

# The frameworks under test must not report to anyone.
os.environ.update(
    LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1"
)
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
os.environ.update(
    PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1", LOGFIRE_SEND_TO_LOGFIRE="false"
)
os.environ.update(AZURE_TELEMETRY_DISABLED="true")  # Semantic Kernel reads this one
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",  # or its first run collects a trace, and asks whether to send it
    CREWAI_STORAGE_DIR=tempfile.mkdtemp(prefix="crewai-"),
)
atexit.register(shutil.rmtree, os.environ["CREWAI_STORAGE_DIR"], ignore_errors=True)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
