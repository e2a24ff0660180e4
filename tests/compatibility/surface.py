"""Lists the public API. Run it as a module to add what is new to api.txt."""

import argparse
import dataclasses
import dis
import importlib
import inspect
import re
from itertools import pairwise
from pathlib import Path

from guardbus import ConfigError

SNAPSHOT = Path(__file__).with_name("api.txt")
MODULES = [
    "guardbus",
    "guardbus.adapter",
    "guardbus.bench",
    "guardbus.replay",
    "guardbus.observers",
    "guardbus.stores",
    "guardbus.testing",
    "guardbus_claude_agent",
    "guardbus_claude_agent.testing",
    "guardbus_contract",
    "guardbus_crewai",
    "guardbus_guards",
    "guardbus_guards.aiceberg.standin",
    "guardbus_guards.pii",
    "guardbus_guards.retry",
    "guardbus_guards.spend",
    "guardbus_langchain",
    "guardbus_langchain.testing",
    "guardbus_llamaindex",
    "guardbus_maf",
    "guardbus_maf.testing",
    "guardbus_openai_agents",
    "guardbus_pydantic_ai",
    "guardbus_semantic_kernel",
]
# Users are handed these, and never build one, so their constructors are free to change.
HANDED_OUT = {
    *("Account", "Balance", "BusMiddleware", "Checked", "GuardedStream", "Hold", "Listener"),
    *("Approvals", "Closing", "Forgotten", "Model", "PendingTool", "Sample", "Visitor"),
    *("Notice", "Question", "Release", "Run", "Transcript"),
}


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("guardbus")


def signature(function):
    """Names, kinds and defaults. How annotations print differs between Python versions."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter.default))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


class Elided:
    def __repr__(self):
        return "..."


def shown(default):
    plain = default in (inspect.Parameter.empty, None, ()) or isinstance(default, (str, int, float))
    return default if plain else Elided()


def declared(kind):
    yield from (*vars(kind), *inspect.get_annotations(kind))
    if inspect.isfunction(initialiser := vars(kind).get("__init__")):
        for load, store in pairwise(dis.get_instructions(initialiser)):
            if store.opname == "STORE_ATTR" and load.argrepr.endswith("self"):
                yield store.argval


def members(name, kind):
    """What `kind` defines or inherits from our own classes, less the hooks of a guard."""
    from guardbus import Guard

    inherited = set(dir(Guard)) if issubclass(kind, Guard) and kind is not Guard else set()
    owners = [owner for owner in kind.__mro__ if is_ours(owner)]
    names = {member for owner in owners for member in declared(owner)}
    for member in sorted(names - inherited):
        if not member.startswith("_"):
            value = getattr(kind, member, None)
            if inspect.isroutine(value) and is_ours(value):
                yield described(f"{name}.{member}", value)
            else:
                yield f"{name}.{member}"


def described(name, function):
    return f"{name}{signature(function)}{' async' * inspect.iscoroutinefunction(function)}"


def commands(parser):
    options = [
        "/".join(action.option_strings) or action.dest
        for action in parser._actions
        if not isinstance(action, (argparse._HelpAction, argparse._SubParsersAction))
    ]
    yield " ".join(["$", parser.prog, *options])
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)


def installed():
    """The modules, less each adapter whose framework is absent. Its nox session checks that one."""
    for name in MODULES:
        try:
            yield importlib.import_module(name)
        except ConfigError as error:
            if "not installed" not in str(error):
                raise


def surface():
    from guardbus.cli import _parser

    seen = {}
    for module in installed():
        for export in sorted(module.__all__):
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            if not (is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value))):
                yield name
            elif seen.setdefault(value, name) != name:
                yield f"{name} = {seen[value]}"
            elif inspect.isfunction(value):
                yield described(name, value)
            else:
                builds = is_ours(value.__init__) or dataclasses.is_dataclass(value)
                yield f"{name}{signature(value)}" if builds and export not in HANDED_OUT else name
                yield from members(name, value)
    yield from commands(_parser())


def name_of(line):
    """A command's name ends at its first option."""
    return re.match(r"\$[\w ]*|[\w.]+", line)[0].strip()


def recorded():
    return SNAPSHOT.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    lines, place = recorded(), 0
    for line in surface():
        if line not in lines:
            namesakes = [at for at, old in enumerate(lines) if name_of(old) == name_of(line)]
            lines.insert(namesakes[-1] + 1 if namesakes else place, line)
        place = lines.index(line) + 1
    SNAPSHOT.write_text("\n".join(lines) + "\n", encoding="utf-8")
