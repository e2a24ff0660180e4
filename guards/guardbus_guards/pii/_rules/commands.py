"""Passwords on the command lines of common programs, labelled only by a flag such as `-p`."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import anchors, fields, labels
from guardbus_guards.pii._rules.fields import Field
from guardbus_guards.pii._view import View

_REACH = 150
_FLAG = re.compile(
    rb"""-[-upPawsk](?<=\ -.) (?:
        (?P<user> (?:(?<=u)|(?<=-)(?:proxy-)?user) [\ =]? ) (?P<quote>["'])? [\w.@+-]{0,40}+ :
      | (?: (?P<joined>(?<=p)(?!\ )) | (?P<p>(?<=p)\ ) | (?P<P>(?<=P)\ ?) | (?P<a>(?<=a)\ )
          | (?P<w>(?<=w)\ ) | (?P<named>[a-z-]{0,24}+(?<=pass|.pwd)(?=\ )) ) (?P<own>["'])?
    )""",
    re.VERBOSE,
)
_PROGRAMS = {
    "user": rb"curl",
    "joined": rb"mysql\w*|mariadb|sshpass",
    "p": rb"sshpass(?= \Z)|(?:docker|podman|az|oc|registry) login|mongo(?:sh|dump|restore)?",
    "P": rb"sqlcmd|bcp|mosquitto_[ps]ub",
    "a": rb"redis-cli",
    "w": rb"ldap[a-z]+",
}
# The program, and then the rest of its command. A backslash continues it on the next line.
_COMMANDS = {
    flag: re.compile(rb"(?:%s) (?:[^\n|;\\]++|\\\n?)*+\Z" % programs)
    for flag, programs in _PROGRAMS.items()
}


def find(view: View) -> list[Field]:
    data, found, named = view.data, [], []
    for flag in anchors.matches(_FLAG, data, b" -"):
        if flag["named"] is not None:  # such as --pass or -storepass, of any program
            named.append(flag.end())
            continue
        at = flag.start()
        command = next(pattern for name, pattern in _COMMANDS.items() if flag[name] is not None)
        if not command.search(data, max(at - _REACH, 0), at):
            continue
        field = Field(b"-p", labels.PASSWORD, flag.end(), "setting")
        quote = max(flag.start("quote"), flag.start("own"))
        if quote < 0 or not field.take_quoted(view, quote):
            field.take_bare(data)
        if not data.startswith(b"-", field.start):
            found.append(field)
    return [*found, *fields.at(view, named)] if named else found
