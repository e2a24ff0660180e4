"""What a replay remembers between turns. A conversation's data is freed after its last turn."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from guardbus._types.errors import ConfigError
from guardbus._types.messages import Message
from guardbus.stores import Store
from guardbus.stores._memory import MemoryStore
from guardbus.stores._views import PrefixedStore, key_part

# For keys that belong to a session: the key's first part, and the index of the session id in it.
_OF_A_SESSION = {"state": 1, "session": 1, "summaries": 1, "sessions": 2, "pii": 2}
_LONGEST_HISTORY = 200  # messages
_MOST_INPUTS = 16
_MOST_BYTES = 48 * 2**20  # for the histories of all conversations
_BYTES_PER_MESSAGE = 600


class ScratchStore(MemoryStore):
    """A store in memory whose keys expire by `clock`, and that can forget a session."""

    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(clock)
        self._by_session: dict[tuple[str, str], set[str]] = {}

    async def seed(self, store: Store) -> None:
        whole = store.whole if isinstance(store, PrefixedStore) else store
        try:
            for key in await whole.keys(""):
                value = await whole.update(key, lambda stored: stored)  # which writes nothing
                self.update_nowait(key, lambda _, value=value: value)  # type: ignore[misc]
        except OSError as error:
            raise ConfigError(f"Cannot reach the store to seed from: {error}") from None

    def update_nowait(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        steps, namespace = key.split("/", 5), ""
        if steps[0] == "namespace" and len(steps) > 2:
            namespace, steps = steps[1], steps[2:]
        if 0 < (at := _OF_A_SESSION.get(steps[0], 0)) < len(steps):
            self._by_session.setdefault((namespace, steps[at]), set()).add(key)
        return super().update_nowait(key, change, ttl=ttl)

    def forget(self, namespace: str | None, session: str) -> None:
        for key in self._by_session.pop((key_part(namespace or ""), key_part(session)), ()):
            super().update_nowait(key, lambda _: None)


@dataclass(slots=True)
class Conversation:
    key: str
    turns_left: int
    #: Whether a verdict has changed, so that the model would have gone another way.
    diverged: bool = False
    #: The guards that missed a withheld event, so that their state may differ from the real one.
    uninformed: set[str] = field(default_factory=set)
    #: Whether the replay ended the run that the next one resumes.
    cut_short: bool = False
    #: The calls that paused in the recording but not in the replay, and whether each was made.
    decided: dict[tuple[str, str], bool] = field(default_factory=dict)


@dataclass(slots=True)
class Past:
    """A conversation's messages as the replay left them, and its last long inputs by run."""

    messages: list[Message] = field(default_factory=list)
    inputs: dict[str, list[Message]] = field(default_factory=dict)
    size: int = 0


class Pasts:
    """The histories of conversations. Above a size limit, the least recently used are dropped."""

    def __init__(self) -> None:
        self._pasts: OrderedDict[str, Past] = OrderedDict()
        self._size = 0

    def of(self, conversation: Conversation) -> Past:
        return self._pasts.get(conversation.key) or Past()

    def keep(self, conversation: Conversation, past: Past, added: Iterable[Message]) -> None:
        self.drop(conversation)
        past.messages += added
        del past.messages[:-_LONGEST_HISTORY]
        while len(past.inputs) > _MOST_INPUTS:
            del past.inputs[next(iter(past.inputs))]
        held = [*past.messages, *next(reversed(past.inputs.values()), ())]
        past.size = sum(_BYTES_PER_MESSAGE + len(message.text) for message in held)
        if past.size:
            self._pasts[conversation.key] = past
            self._size += past.size
        while self._size > _MOST_BYTES:
            self._size -= self._pasts.popitem(last=False)[1].size

    def drop(self, conversation: Conversation) -> None:
        if past := self._pasts.pop(conversation.key, None):
            self._size -= past.size
