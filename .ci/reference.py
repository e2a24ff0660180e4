"""A griffe extension that makes the site's API reference show each class as users meet it."""

import re
from collections.abc import Iterator

import griffe

GUARD = "guardbus._guard.base.Guard"
FIELD = re.compile(r"^:ivar (\w+):.*(?:\n +.*)*", re.MULTILINE)


def classes(module: griffe.Module) -> Iterator[griffe.Class]:
    for member in module.members.values():
        if isinstance(member, griffe.Class):
            yield member
        elif isinstance(member, griffe.Module):
            yield from classes(member)


def inherit(kind: griffe.Class, base: griffe.Class) -> None:
    """Give `kind` the members of `base`, and list the fields of `base` among its own."""
    for name, member in base.members.items():
        if name not in kind.members:
            kind.members[name] = griffe.Alias(name, member, parent=kind, inherited=False)
        elif not kind.members[name].docstring:
            kind.members[name].docstring = member.docstring
    if kind.docstring and base.docstring:
        listed = FIELD.findall(kind.docstring.value)
        fields = [f[0] for f in FIELD.finditer(base.docstring.value) if f[1] not in listed]
        kind.docstring.value += ("\n" if listed else "\n\n") + "\n".join(fields)


def hide_private_constructor(kind: griffe.Class) -> None:
    """Users only receive some classes, such as `Run`. Those describe no parameter."""
    described = kind.docstring.value if kind.docstring else ""
    names = [parameter.name for parameter in kind.parameters][1:]
    if not any(re.search(rf"^:(param|ivar) {name}:", described, re.MULTILINE) for name in names):
        kind.members.pop("__init__", None)


class Reference(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for kind, bases in [(kind, kind.mro()) for kind in classes(pkg)]:
            for base in bases:
                if base.path == GUARD:
                    # Only the bus calls a guard's hooks, and `Guard` describes them once.
                    for name in (kind.members.keys() & base.members.keys()) - {"__init__"}:
                        del kind.members[name]
                else:
                    inherit(kind, base)
            kind.bases = [base for base in kind.bases if not str(base).startswith("_")]
        for kind in classes(pkg):
            hide_private_constructor(kind)
