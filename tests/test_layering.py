"""The rules of structure that import-linter cannot state."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = sorted(ROOT.glob("[ga]*/guardbus_*"))
EVERY_PACKAGE = [ROOT / "guardbus", *PACKAGES, ROOT / "contract/guardbus_contract"]
PUBLIC_CORE = {
    "guardbus",
    "guardbus.adapter",
    "guardbus.observers",
    "guardbus.replay",
    "guardbus.stores",
}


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
        "from guardbus._engine.context import RunContext",
        "from guardbus.cli import main",
        "import a._b",
        "run._context",
    ],
)
def test_the_check_notices_a_trespass(source):
    assert list(trespasses(source))


def syntax_trees(package):
    return {path: ast.parse(path.read_text(encoding="utf-8")) for path in package.rglob("*.py")}


@pytest.mark.parametrize("package", [*EVERY_PACKAGE, ROOT / "benchmarks"], ids=lambda p: p.name)
def test_no_import_goes_in_a_circle(package):
    """Type-only imports and those inside functions count too."""
    graph = grimp.build_graph(package.name, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as circle:
        pytest.fail(" <- ".join(circle.args[1]))


def foreign_private_attributes(tree):
    """Uses of `other._name`, where no class in the same module has that attribute."""
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    is_own = lambda node: ast.unparse(node.value) in ("self", "cls", "super()")  # noqa: E731
    own = {node.attr for node in attributes if is_own(node)} | {"_asdict", "_replace", "_fields"}
    own |= {n.name for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    private = [node for node in attributes if re.fullmatch(r"_[a-z]\w*", node.attr)]
    return [ast.unparse(node) for node in private if node.attr not in own]


@pytest.mark.parametrize("package", EVERY_PACKAGE, ids=lambda package: package.name)
def test_no_module_reaches_into_the_private_attributes_of_another(package):
    found = {p.name: foreign_private_attributes(tree) for p, tree in syntax_trees(package).items()}
    assert {name: uses for name, uses in found.items() if uses} == {}
    assert foreign_private_attributes(ast.parse("turn._context.stop")) == ["turn._context"]


def test_the_state_of_a_run_changes_in_one_place():
    assigned = {
        f"{path.name}: {ast.unparse(node)}"
        for path, tree in syntax_trees(ROOT / "guardbus").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if re.search(r"(context|batch)$", ast.unparse(node.value))
    }
    assert assigned == set()
