"""A session for each framework that is not in the `dev` extra, in an environment of its own."""

from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|venv"

#: By the name of its extra, what each framework's tests need besides.
HOSTS = {
    "claude-agent": [],
    "crewai": ["crewai[anthropic]"],
    # LlamaIndex's Anthropic client fails on the newest SDK.
    "llamaindex": ["llama-index-llms-openai", "llama-index-llms-anthropic", "anthropic<1"],
    "semantic-kernel": ["semantic-kernel[anthropic]", "genai-prices>=0.4,<0.5", "protobuf"],
}


@nox.session
@nox.parametrize("extra", list(HOSTS), ids=list(HOSTS))
def adapter(session: nox.Session, extra: str) -> None:
    """Check one adapter's types, and run its tests, its page and its part of the contract suite."""
    host = extra.replace("-", "_")
    session.install("-e", f".[{extra},contract]", "mypy", "pytest-xdist", "types-jsonschema")
    if HOSTS[extra]:
        session.install(*HOSTS[extra])
    sources = map(str, Path(f"adapters/guardbus_{host}").rglob("*.py"))
    session.run("mypy", "--follow-imports=silent", "--cache-dir", session.create_tmp(), *sources)
    session.run(
        *("python", "-m", "pytest", "-q", "-rfE", "-n", "auto", "--dist", "worksteal"),
        f"tests/adapters/{host}",
        "tests/contract/test_contract.py",
        "tests/compatibility/test_api.py",
        *map(str, Path("tests/compatibility").glob(f"test_{host}.py")),
        f"tests/test_docs.py::test_the_examples_of_a_page_run[{extra}.md]",
        *session.posargs,
        env={"GUARDBUS_HOSTS": host},  # so that a missing framework is a failure
    )
