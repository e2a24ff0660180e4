"""Every public name is in the API reference, with its parameters and fields described.

The source is read as the site reads it, with no import, so no framework needs to be installed.
"""

import re
from pathlib import Path

import griffe
import pytest

from tests.compatibility.surface import MODULES, name_of, recorded

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def source():
    folders = [ROOT / folder for folder in (".", "guards", "adapters", "contract")]
    extensions = griffe.load_extensions(ROOT / ".ci" / "reference.py")
    loader = griffe.GriffeLoader(search_paths=folders, extensions=extensions)
    for package in MODULES:
        if "." not in package:
            loader.load(package, try_relative_path=False)
    return loader.modules_collection


def listed(owner, kind):
    text = owner.docstring.value if owner.docstring else ""
    return set(re.findall(rf"^:{kind} \**(\w+): *\S", text, re.MULTILINE))


def gaps(owner, name, *, is_built):
    """What the description of `owner`'s member lacks. `is_built` says that users call it."""
    member = owner.members.get(name)
    if member is None or not member.docstring:
        return [] if name in listed(owner, "ivar") else ["a docstring"]
    if not (member.is_function or member.is_class):
        return []
    parameters = {each.name for each in member.parameters} - {"self", "cls"}
    described = listed(member, "param")
    takes_any = any(each.kind is griffe.ParameterKind.var_keyword for each in member.parameters)
    found = [f"a parameter for :param {each}:" for each in described - parameters if not takes_any]
    if is_built:
        missing = parameters - described - listed(member, "ivar")
        found += [f":param {each}:" for each in missing]
        if member.is_class and not parameters:
            found.append("a description of its constructor")
    return sorted(found)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_has_its_page(module):
    page = (ROOT / "docs" / "api" / f"{module}.md").read_text(encoding="utf-8")
    assert f"\n::: {module}\n" in page


@pytest.mark.parametrize("module", MODULES)
def test_each_public_name_is_described(source, module):
    lines = {name_of(line): line for line in recorded() if not line.startswith("$")}
    exports = {f"{module}.{name}" for name in source[module].exports}
    names = exports | {name for name in lines if name.rpartition(".")[0] in exports}
    lacking = {}
    for name in sorted(each for each in names if not each.endswith(".model_config")):  # pydantic's
        owner, _, member = name.rpartition(".")
        is_built = bool(re.search(r"\(.+\)", lines.get(name, "")))
        if found := gaps(source[owner], member, is_built=is_built):
            lacking[name] = found
    assert source[module].docstring
    assert not lacking, "\n".join(f"{name} lacks {', '.join(f)}" for name, f in lacking.items())
