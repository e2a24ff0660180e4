"""Checks arguments against a tool's JSON schema. Frameworks silently drop undeclared ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from guardbus._types.errors import ConfigError
from guardbus._types.events import ModelCall, ModelResult, Tool

Schema: TypeAlias = Mapping[str, Any]


def adds_undeclared(before: Any, after: Any, schema: Schema) -> bool:
    """Whether `after` has more undeclared arguments than `before`, at any depth."""
    count = _undeclared(after, schema, schema)
    return count > 0 and count > _undeclared(before, schema, schema)


def require_fit(tool: str, args: Mapping[str, Any], schema: Schema) -> None:
    """Raise `ConfigError` unless an approver's `args` are all that `tool` needs, and no more."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # An empty registry stops the validator from fetching remote schemas.
    error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(args))
    if _undeclared(args, schema, schema):
        problem = "one of them is not among its parameters"
    elif error is None:
        return
    elif error.validator == "required":
        problem = error.message
    else:  # the library's message quotes the value
        where = ".".join(map(str, error.absolute_path)) or "args"
        problem = f"{where} must have {error.validator} {error.validator_value!r}"
    known = ", ".join(schema.get("properties", ()))
    raise ConfigError(
        f"These args do not fit {tool}: {problem}. Give all of its arguments: {known}."
    )


def require_argument(
    tool: Tool, path: Sequence[str], *, needed_by: str, types: Collection[str] = ()
) -> None:
    """Check that a tool can take an argument that a guard depends on.

    Call this from `Guard.on_tools`, to catch a misspelt argument name before any tool runs. The
    check passes unless the tool's schema rules the argument out, so a tool with no schema always
    passes.

    :param tool: The tool.
    :param path: The argument's name, followed by a key or an index for each step into its value,
        such as `["order", "total"]`.
    :param needed_by: The guard or option that needs the argument, for the error message.
    :param types: JSON schema types, such as `["number", "integer"]`. If any are given, the argument
        must allow one of them.
    :raises ConfigError: If the tool has no such argument, or the argument has another type.
    """
    root = tool.parameters
    found = _shapes([root], root)
    problem = f"{needed_by} names the argument {'.'.join(path)!r} of {tool.name!r}"
    for depth, step in enumerate(path):
        members = [member for shape in found for member in _members(shape, step)]
        if not members:
            where = repr(".".join(path[:depth])) if depth else "the tool"
            raise ConfigError(f"{problem}, but {where} {_offer(found)}. Correct the name.")
        found = _shapes(members, root)
    if types and not any(_allows(shape, kind) for shape in found for kind in types):
        raise ConfigError(f"{problem}, whose type is not {' or '.join(types)}. Name one that is.")


def _shapes(schemas: Sequence[Any], root: Schema) -> list[Schema]:
    shapes = (shape for each in schemas for shape in _alternatives(each, root, frozenset()))
    return list(shapes) or [{}]


def _allows(shape: Schema, kind: str) -> bool:
    return kind in shape.get("type", kind)


def _members(shape: Schema, step: str) -> Iterator[Any]:
    """The schemas that `step` may lead to."""
    if _allows(shape, "object"):
        if step in shape.get("properties", ()):
            yield shape["properties"][step] or {}
        elif shape.keys() & {"allOf", "anyOf", "oneOf"}:  # these may declare more properties
            yield {}
        elif (others := _others(shape)) is not False:
            yield {} if others is True else others
    if _allows(shape, "array") and step.removeprefix("-").isdecimal():
        yield from shape.get("prefixItems", ())
        items = shape.get("items")
        yield items if isinstance(items, Mapping) else {}


def _offer(shapes: Sequence[Schema]) -> str:
    if names := {name: None for shape in shapes for name in shape.get("properties", ())}:
        return f"has only {', '.join(names)}"
    if any("array" in shape.get("type", ()) for shape in shapes):
        return "is a list, whose items are numbered from 0"
    return "has no such part"


def _others(schema: Schema) -> Any:
    """The schema of the keys that are not declared, or False if there can be none."""
    # JSON Schema allows other keys by default, but a tool that lists its parameters ignores them.
    is_open = "properties" not in schema or "patternProperties" in schema
    return schema.get("additionalProperties", is_open)


def misfit_call(request: ModelCall, raw: object, checked: ModelResult) -> str | None:
    """The name of a tool whose call in a reply got an undeclared argument from a guard."""
    sent = {call.id: call.args for call in getattr(raw, "tool_calls", ())}
    schemas = {tool.name: tool.parameters for tool in request.tools}
    for call in checked.tool_calls:
        if adds_undeclared(sent.get(call.id, {}), call.args, schemas.get(call.name, {})):
            return call.name
    return None


def _undeclared(value: Any, schema: Any, root: Schema) -> int:
    if not isinstance(value, (Mapping, list, tuple)):
        return 0
    kind = "object" if isinstance(value, Mapping) else "array"
    counts = (
        _undeclared_members(value, each, root)
        for each in _alternatives(schema, root, frozenset())
        if kind in each.get("type", kind)
    )
    return min(counts, default=0)


def _undeclared_members(value: Any, schema: Schema, root: Schema) -> int:
    if not isinstance(value, Mapping):
        return sum(_undeclared(item, schema.get("items"), root) for item in value)
    declared = schema.get("properties", {})
    others = _others(schema)
    return sum(
        _undeclared(item, declared.get(key, others), root)
        if key in declared or others is not False
        else 1
        for key, item in value.items()
    )


def _alternatives(schema: Any, root: Schema, followed: frozenset[str]) -> Iterator[Schema]:
    if not isinstance(schema, Mapping):
        return
    if (reference := schema.get("$ref")) and reference not in followed:
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step, {})
        yield from _alternatives(target, root, followed | {reference})
    elif "properties" not in schema and (options := schema.get("anyOf") or schema.get("oneOf")):
        for option in options:
            yield from _alternatives(option, root, followed)
    else:
        yield schema
