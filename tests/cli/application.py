"""Runs the command in a folder that holds a user's module."""

import sys
from textwrap import dedent
from typing import NamedTuple

import pytest

from guardbus.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(*arguments, files=()):
        for name, source in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(source), encoding="utf-8")
        try:
            status = main(arguments)
        except SystemExit as usage:
            status = usage.code
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
                del sys.modules[name]
        return Done(status, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return run
