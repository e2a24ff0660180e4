"""The actions that replace or block a value that was found."""

from __future__ import annotations

import re
from binascii import b2a_base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Literal, TypeAlias, get_args

from anyio import to_thread

from guardbus_guards.pii._edits import Edit
from guardbus_guards.pii._escapes import STYLE
from guardbus_guards.pii._values import canonical, decoded

# Least strict first. Where matches overlap, the strictest decides.
Action: TypeAlias = Literal["flag", "mask", "pseudonymize", "hash", "redact", "block"]
ACTIONS: tuple[Action, ...] = get_args(Action)

BLOCKED = ":blocked]"  # ends the placeholder of a blocked value in a stored tool call
_MOST_INLINE = 500  # edits
_SIGNS = re.compile(r"[^\w .@()+:-]|_")

# A mask keeps a value's layout.
_STARS = bytes(byte if byte in b" .@()+:-" else ord("*") for byte in range(256))
# Maps Base64 onto the Base32 alphabet, as the Base32 encoder is slow. 16 characters hold 80 bits.
_CASELESS = bytes.maketrans(
    f"{ascii_uppercase}{ascii_lowercase}{digits}+/".encode(),
    f"{ascii_lowercase}234567".encode() * 2,
)


def keyed(key: bytes) -> blake2b:
    """A keyed hash, to be copied for each value. BLAKE2 itself takes only a short key."""
    return blake2b(key=blake2b(key).digest(), digest_size=12)


def _masked(value: str) -> str:
    shown = min(4, sum(map(str.isalnum, value)) * 2 // 3)
    cut = len(value)
    while shown:
        cut -= 1
        shown -= value[cut].isalnum()
    hidden, tail = value[:cut].encode("ascii", "replace").translate(_STARS).decode(), value[cut:]
    return hidden + (tail if tail.isalnum() else _SIGNS.sub("*", tail))


@dataclass(frozen=True, slots=True, repr=False)
class Actions:
    default: Action
    by_kind: Mapping[str, Action]
    mac: blake2b  # see `keyed`

    def of(self, kind: str) -> Action:
        return self.by_kind.get(kind, self.default)

    def uses(self, action: Action) -> bool:
        return action == self.default or action in self.by_kind.values()

    def strictness(self) -> dict[str, int]:
        """How much stricter each kind's action is than the default action."""
        usual = ACTIONS.index(self.default)
        return {kind: ACTIONS.index(action) - usual for kind, action in self.by_kind.items()}

    def to_pseudonymize(self, text: str, edits: Iterable[Edit]) -> Iterator[tuple[str, str]]:
        """The kind and the text of each value that needs a pseudonym."""
        return (
            (kind, text[start:end])
            for start, end, kind, _ in edits
            if self.of(kind) == "pseudonymize"
        )

    def apply(
        self, text: str, edits: Iterable[Edit], pseudonyms: Mapping[tuple[str, str], str]
    ) -> str:
        parts: list[str] = []
        known: dict[tuple[str, str], str] = {}
        styled = "[" in text and ("\x1b" in text or "\\" in text or "^" in text)
        done = 0
        for start, end, kind, quote in edits:
            action = self.by_kind.get(kind, self.default)
            if action == "flag":
                continue
            if action == "redact":
                replacement = f"[{kind}]"
            elif (value := (kind, text[start:end])) in known:
                replacement = known[value]
            else:
                replacement = known[value] = pseudonyms.get(value) or self._replacement(
                    action, *value
                )
            if styled:  # a colour may start or end within a value, as in the output of grep
                replacement += "".join(STYLE.findall(text, start, end))
            parts += text[done:start], quote, replacement, quote
            done = end
        return "".join(parts) + text[done:] if parts else text

    async def apply_gently(
        self, text: str, edits: Sequence[Edit], pseudonyms: Mapping[tuple[str, str], str]
    ) -> str:
        """As `apply`, but many edits are made in a thread, so that other runs go on."""
        if len(edits) <= _MOST_INLINE:
            return self.apply(text, edits, pseudonyms)
        return await to_thread.run_sync(self.apply, text, edits, pseudonyms, abandon_on_cancel=True)

    def _replacement(self, action: Action, kind: str, written: str) -> str:
        if action == "mask":
            return _masked(decoded(kind, written))
        if action == "hash":
            message = f"{kind}:{canonical(kind, decoded(kind, written))}"
            mac = self.mac.copy()
            mac.update(message.encode(errors="surrogatepass"))
            return f"[{kind}:{b2a_base64(mac.digest()).translate(_CASELESS).decode()[:16]}]"
        return f"[{kind}{BLOCKED}" if action == "block" else f"[{kind}]"
