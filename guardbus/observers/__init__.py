"""Observers for logs, traces and an audit file. Each is imported on first use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._audit_file import AuditFile
    from ._audit_reader import read_audit
    from ._line_file import LineFile
    from ._opentelemetry import OpenTelemetry
    from ._structlog import Structlog

__all__ = ["AuditFile", "LineFile", "OpenTelemetry", "Structlog", "read_audit"]

_MODULES = {
    "AuditFile": "_audit_file",
    "LineFile": "_line_file",
    "OpenTelemetry": "_opentelemetry",
    "Structlog": "_structlog",
    "read_audit": "_audit_reader",
}

if not TYPE_CHECKING:  # so that a misspelt name is still a type error

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__():
        return __all__
