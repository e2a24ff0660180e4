"""Guards and adapters use only public API, of the core and of their frameworks."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PUBLIC_CORE = {"guardbus", "guardbus.adapter", "guardbus.stores"}


def trespasses(source):
    own_attributes = set(re.findall(r"(?:self\.|def )(_\w+)", source))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level == 0:
            paths = [f"{node.module}.{alias.name}" for alias in node.names]
            if node.module.partition(".")[0] == "guardbus" and node.module not in PUBLIC_CORE:
                yield node.module
        elif isinstance(node, ast.Import):
            paths = [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute) and node.attr not in own_attributes:
            paths = [node.attr]
        else:
            continue
        for path in paths:
            own = path.startswith("guardbus_")
            if not own and any(p.startswith("_") and not p.endswith("__") for p in path.split(".")):
                yield path


@pytest.mark.parametrize("folder", ["guards", "adapters", "examples"])
def test_nothing_private_is_used(folder):
    found = {
        f"{path.relative_to(ROOT)}: {name}"
        for path in (ROOT / folder).rglob("*.py")
        for name in trespasses(path.read_text(encoding="utf-8"))
        if not name.startswith(("_model.", "re."))  # the examples' helper; re's only syntax tree
    }
    assert found == set(), sorted(found)


@pytest.mark.parametrize(
    "source",
    [
        "from guardbus._flow import Flow",
        "from guardbus.cli import main",
        "import a._b",
        "run._flow",
    ],
)
def test_the_check_notices_a_trespass(source):
    assert list(trespasses(source))
