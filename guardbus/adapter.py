"""What an adapter builds on. Applications and guards need none of it."""

from ._approvals import Paused
from ._attempts import NotStarted
from ._declared import DeclaredArguments
from ._flow import checked_tags
from ._messages import Messages
from ._options import Options, Tags
from ._release import Release
from ._returns import serialised_returns
from ._text_parts import TextParts
from ._turn import WITHHELD, Turn
from ._values import map_strings, thaw

__all__ = [
    "WITHHELD",
    "DeclaredArguments",
    "Messages",
    "NotStarted",
    "Options",
    "Paused",
    "Release",
    "Tags",
    "TextParts",
    "Turn",
    "checked_tags",
    "map_strings",
    "serialised_returns",
    "thaw",
]
