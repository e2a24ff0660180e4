"""Every line of api.txt is a promise. A signature that grows gets a further line."""

import ast

import pytest

from .surface import MODULES, installed, name_of, recorded, surface


def parameters(line):
    """The positional ones in order, and the default of each one by name."""
    arguments = ast.parse(f"def f{line[line.index('(') : line.rindex(')') + 1]}: 0").body[0].args
    positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    padding = [None] * (len(positional) - len(arguments.defaults))
    names = [*positional, *(each.arg for each in arguments.kwonlyargs)]
    defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
    by_name = {name: d and ast.unparse(d) for name, d in zip(names, defaults, strict=True)}
    stars = {star: "" for star in ("vararg", "kwarg") if getattr(arguments, star)}
    return positional, by_name | stars, len(arguments.posonlyargs)


def keeps(old, new):
    """Whether every use that the line `old` allows works with `new`."""
    if old.startswith("$"):
        return set(old.split()) <= set(new.split())
    if "(" not in old or "(" not in new or old.endswith(" async") != new.endswith(" async"):
        return old == new
    (order, defaults, unnamed), (new_order, new_defaults, new_unnamed) = map(parameters, (old, new))
    return (
        new_order[: len(order)] == order
        and new_unnamed <= unnamed
        and all(n in new_defaults and d in (None, new_defaults[n]) for n, d in defaults.items())
        and all(new_defaults[name] is not None for name in new_defaults.keys() - defaults.keys())
    )


def test_every_recorded_line_still_holds():
    current = {name_of(line): line for line in surface()}
    absent = {*MODULES} - {module.__name__ for module in installed()}
    lines = [line for line in recorded() if line.partition(".")[0] not in absent]
    assert [old for old in lines if not keeps(old, current.get(name_of(old), ""))] == []


def test_all_that_is_public_is_recorded():
    """Run `python -m tests.compatibility.surface` to add it."""
    assert set(surface()) - set(recorded()) == set()


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("f(a, b=1, *, c=None, d=2)", True),
        ("f(a, b=1, *, c=None, d)", False),
        ("f(a, d=2, b=1, *, c=None)", False),
        ("f(a, b=2, *, c=None)", False),
        ("f(a, b=1)", False),
        ("f(a, /, b=1, *, c=None)", False),
        ("f(a, b=1, *, c=None) async", False),
        ("", False),
    ],
)
def test_a_signature_may_only_grow(new, kept):
    assert keeps("f(a, b=1, *, c=None)", new) is kept
