from guardbus import Bus, Output, ToolCall

CALL = ToolCall("refund", {"amount": 5}, "c1")


class Tool:
    """An `invoke` that notes its calls."""

    def __init__(self, value="paid"):
        self.calls, self.value = [], value

    async def __call__(self, call):
        self.calls.append(call)
        if isinstance(self.value, BaseException):
            raise self.value
        return self.value


async def check(guards, event=None, **options):
    async with Bus(guards, **options).run() as run:
        return await run.check(event or Output("text"))


async def call(guards, invoke, subject=CALL, **options):
    async with Bus(guards, **options).run() as run:
        return await run.call(subject, invoke)
