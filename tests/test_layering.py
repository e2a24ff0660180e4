"""Guards and adapters use only public API, of the core and of their frameworks."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = sorted(ROOT.glob("[ga]*/guardbus_*"))
PUBLIC_CORE = {"guardbus", "guardbus.adapter", "guardbus.stores"}


def trespasses(source, own_attributes=()):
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


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_nothing_private_is_used(package):
    sources = [path.read_text(encoding="utf-8") for path in package.rglob("*.py")]
    own = set(re.findall(r"(?:self\.|def |^    )(_\w+)", "\n".join(sources), re.MULTILINE))
    found = {name for source in sources for name in trespasses(source, own)}
    assert found <= {"re._parser", "re._compiler"}  # re has no public syntax tree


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
