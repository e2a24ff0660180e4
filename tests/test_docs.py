"""The manual's examples run, its links lead somewhere, and the site has every page."""

import ast
import asyncio
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]
# On these pages, each Python block is a file to save, and the console blocks run the files.
WALKTHROUGHS = [ROOT / "README.md", DOCS / "tutorial.md"]
STEP = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FENCE = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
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


def python(*arguments, folder):
    accounts = ("OPENAI_API", "OPENAI_BASE", "AICEBERG_")
    offline = {name: value for name, value in os.environ.items() if not name.startswith(accounts)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=offline, capture_output=True, text=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(read(page)) and page not in WALKTHROUGHS],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(page, tmp_path):
    result = python("-P", __file__, page, folder=tmp_path)
    if (missing := NO_MODEL.search(result.stderr)) and os.environ.get("CI") != "true":
        pytest.skip(missing[0])
    if (missing := NO_FRAMEWORK.search(result.stderr)) and "GUARDBUS_HOSTS" not in os.environ:
        pytest.skip(f"{missing[1]} is not installed. Its nox session runs this page.")
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr


def without_measurements(output):
    """Times, counts and shares differ from run to run, and the columns' widths with them."""
    output = re.sub(r"[\d.,]+ ?([num]?s\b|%)|(?<=  )[\d,]+(?=  )", "#", output)
    return "".join(f"{' '.join(line.split())}\n" for line in output.splitlines())


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=lambda page: page.name)
def test_the_commands_of_a_walkthrough_print_what_it_shows(page, tmp_path):
    """A line of "..." on the page stands for any lines."""
    steps = STEP.findall(read(page))
    assert steps[-1][0] == "console"
    for language, block in steps:
        if language == "python":
            (tmp_path / re.match(r"# (\w+\.py)\n", block)[1]).write_text(block, encoding="utf-8")
            continue
        for entry in re.split(r"(?m)^\$ ", block)[1:]:
            command, _, shown = entry.partition("\n")
            words = shlex.split(command)
            arguments = words[1:] if words[0] == "python" else ["-m", *words]
            result = python("-B", *arguments, folder=tmp_path)
            assert (result.returncode, result.stderr) == (0, ""), result.stdout
            parts = re.split(r"(?m)^\.\.\.\n", without_measurements(shown))
            pattern = r"(?:.*\n)*".join(map(re.escape, parts))
            assert re.fullmatch(pattern, without_measurements(result.stdout)), result.stdout


def test_ci_runs_the_test_command_of_the_readme():
    [command] = re.findall(r"\S+ -m pytest.*", read(ROOT / "README.md"))
    assert command in read(ROOT / ".ci" / "run").splitlines()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", read(page))):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert DOCS not in page.parents or DOCS in target.parents, f"The site lacks {target}."
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def pages_in(navigation):
    if isinstance(navigation, str):
        return [DOCS / navigation]
    entries = navigation.values() if isinstance(navigation, dict) else navigation
    return [page for entry in entries for page in pages_in(entry)]


def test_the_navigation_of_the_site_has_every_page_once():
    navigation = tomllib.loads(read(ROOT / "zensical.toml"))["project"]["nav"]
    assert sorted(pages_in(navigation)) == sorted(DOCS.rglob("*.md"))


if __name__ == "__main__":
    run_blocks(Path(sys.argv[1]))
