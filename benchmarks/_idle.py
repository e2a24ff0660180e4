"""Guards that allow everything, and conversations to show them. Their cost is the bus's own."""

from guardbus import Guard, PassThrough

SENTENCE = "The parcel left our warehouse on Monday and the courier says it is on its way. "


def prose(characters: int, start: str = "") -> str:
    return (start + SENTENCE * (characters // len(SENTENCE) + 1))[:characters]


def conversation(messages: int) -> list[tuple[str, str]]:
    """The role and text of each message. They have 200 characters, and no two are the same."""
    return [
        ("assistant" if number % 2 else "user", prose(200, f"Note {number}. "))
        for number in range(messages)
    ]


class Idle(Guard):
    """A `def` on every check, and a gate, so that streams flow."""

    def _allow(self, event, run):
        return None

    on_input = on_memory = before_model = after_model = on_output = _allow
    before_batch = before_tool = after_tool = after_batch = on_error = _allow

    def gate(self, run):
        return PassThrough()


class AsyncIdle(Idle):
    async def _allow(self, event, run):
        return None

    on_input = on_memory = before_model = after_model = on_output = _allow
    before_batch = before_tool = after_tool = after_batch = on_error = _allow


def idle(count: int, kind: type[Idle] = Idle) -> list[Guard]:
    return [kind() for _ in range(count)]


class IdleInterceptor:
    """The same for agent-hooks."""

    def __init__(self) -> None:
        from agent_hooks import ALLOW

        self._verdict = ALLOW

    def intercept(self, context):
        return self._verdict
