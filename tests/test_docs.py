"""The manual's examples run, and its links lead somewhere."""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
NO_MODEL = re.compile(r"The model \S+ is not on this machine.*")
NO_FRAMEWORK = re.compile(
    r"No module named '(claude_agent_sdk|crewai|llama_index|semantic_kernel)'"
)


def read(page):
    return page.read_text(encoding="utf-8")


def run_blocks(page):
    """In order, in one namespace and on one event loop, with top-level await."""
    text, names = read(page), vars(sys.modules["__main__"])
    with asyncio.Runner() as loop:
        for block in BLOCK.finditer(text):
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(result):
                loop.run(result)


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda p: p.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    accounts = ("OPENAI_API", "OPENAI_BASE", "AICEBERG_")
    offline = {name: value for name, value in os.environ.items() if not name.startswith(accounts)}
    result = subprocess.run(
        [sys.executable, "-P", __file__, page],
        cwd=tmp_path,
        env=offline,
        capture_output=True,
        text=True,
    )
    if (missing := NO_MODEL.search(result.stderr)) and os.environ.get("CI") != "true":
        pytest.skip(missing[0])
    if (missing := NO_FRAMEWORK.search(result.stderr)) and "GUARDBUS_HOSTS" not in os.environ:
        pytest.skip(f"{missing[1]} is not installed. Its nox session runs this page.")
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


if __name__ == "__main__":
    run_blocks(Path(sys.argv[1]))
