"""Test guards with no model and no framework.

In a plain test, `check`, `converse` and `every_chunking` return their result directly. In an async
test, await them.
"""

from ._check import Checked, check
from ._chunking import every_chunking
from ._conversation import Transcript, converse
from ._trial import assert_fired

__all__ = ["Checked", "Transcript", "assert_fired", "check", "converse", "every_chunking"]
