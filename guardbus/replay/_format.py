"""The file that `Recorder` writes: one root run to a line. Unknown keys are ignored."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, Field

from guardbus._formats.damage import LineFormat
from guardbus._formats.files import parse_line, validated
from guardbus._types.errors import ConfigError
from guardbus._types.events import Outcome
from guardbus._types.records import RecordVerdict

from ._values import revived, revived_arguments

VERSION = 1

_YEAR_3000 = 32_503_680_000
_LONGEST_LINE = 64_000_000

#: When something happened: microseconds of real time, which give the order, and the bus's clock.
Moment: TypeAlias = tuple[
    Annotated[int, Field(ge=0, lt=2**63)], Annotated[float, Field(ge=0, lt=_YEAR_3000)]
]
#: A guard's name, a hash of its settings, and whether it has an around hook.
Fingerprint: TypeAlias = tuple[str, str, bool]
_Count: TypeAlias = Annotated[int, Field(ge=0, le=2**30)]
_Arguments: TypeAlias = Annotated[dict[str, Any], AfterValidator(revived_arguments)]
# A constraint on its length would refuse a string with a lone surrogate.
_Name: TypeAlias = Annotated[str | None, AfterValidator(lambda name: name or None)]
_Amount: TypeAlias = Annotated[Decimal, Field(ge=0, max_digits=200)]


class Verdict(BaseModel):
    """One guard's verdict. `basis` is set if the file lacks what led to the verdict.

    "original" means that the guard saw text which was rewritten before it reached the recorder.
    "revealed" means that the guard saw or restored real values. "timeout" means that it timed out.
    """

    hook: str
    guard: str
    verdict: RecordVerdict
    code: str | None = None
    basis: Literal["original", "revealed", "timeout"] | None = None


class Call(BaseModel):
    name: str
    id: str = ""
    args: _Arguments | None = None  # None if it was withheld


class Quoted(BaseModel):
    id: str
    text: str


class Message(BaseModel):
    role: str = ""
    parts: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    results: tuple[Quoted, ...] = ()
    reasoning: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    media: tuple[str, ...] = ()
    retrieved: bool = False


class Error(BaseModel):
    type: Annotated[str, Field(pattern=r"^[^\x00]{1,200}$")]
    message: str = ""
    code: str | None = None  # of a `Fail`
    status: int | None = None
    refused: bool = False


class Usage(BaseModel):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    total_tokens: int | None = None
    details: dict[str, int] = Field(default_factory=dict)
    service_tier: str | None = None


class Attempt(BaseModel):
    """The status "refused" means that a `reserve` hook denied the attempt or asked about it."""

    status: Literal["refused", "not_started", "done", "failed", "unknown"] = "unknown"
    start: Moment | None = None
    end: Moment | None = None
    size: _Count | None = None
    model: str | None = None
    served_by: str | None = None
    usage: Usage | None = None
    finish_reason: str | None = None
    error: Error | None = None
    charged: dict[str, _Amount] | None = None
    runs: tuple[Turn, ...] = ()


class _Step(BaseModel):
    at: Moment
    verdicts: tuple[Verdict, ...] = ()
    #: A guard stopped the event before it reached the recorder, so it has no content.
    withheld: bool = False


class Repeats(BaseModel):
    run: str
    count: _Count


class InputStep(_Step):
    kind: Literal["input"]
    messages: tuple[Message, ...] = ()
    repeats: Repeats | None = None


class History(BaseModel):
    length: _Count = 0
    results_of: tuple[str, ...] = ()
    retrieved: tuple[Message, ...] = ()


class MemoryStep(_Step):
    kind: Literal["memory"]
    history: History = Field(default_factory=History)


class Words(BaseModel):
    text: str = ""
    reasoning: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    media: tuple[str, ...] = ()


class OutputStep(_Step, Words):
    kind: Literal["output"]
    final: bool = True


class Request(BaseModel):
    tools: tuple[str, ...] | None = None  # None stands for those of the run
    model: str | None = None
    max_tokens: int | None = None
    instructions: _Count = 0  # their length
    provider: str | None = None
    base_url: str | None = None
    service_tier: str | None = None


class Reply(Words):
    at: Moment
    withheld: bool = False
    calls: tuple[Call, ...] = ()


class _CallStep(_Step):
    #: False for an event that was only checked, as by `run.check`.
    called: bool = False
    attempts: tuple[Attempt, ...] = ()


class ModelStep(_CallStep):
    kind: Literal["model"]
    request: Request | None = None
    reply: Reply | None = None


class Answer(BaseModel):
    approved: bool
    args: dict[str, Any] | None = None


class Returned(BaseModel):
    at: Moment
    withheld: bool = False
    value: Annotated[Any, AfterValidator(lambda value: revived(value))] = None
    error: Error | None = None
    extras: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    media: tuple[str, ...] = ()


class ToolStep(_CallStep, Call):
    kind: Literal["tool"]
    delegates: bool = False
    answers: tuple[Answer, ...] = ()
    paused: bool = False
    result: Returned | None = None


Step: TypeAlias = InputStep | MemoryStep | OutputStep | ModelStep | ToolStep


def given_by(step: Step) -> Reply | Returned | None:
    """What the model or the tool gave, if `step` is a call that got so far."""
    return step.reply if step.kind == "model" else step.result if step.kind == "tool" else None


class Turn(BaseModel):
    """`verdicts` are those that start or halt the run as a whole."""

    run: str
    at: Moment
    end: Moment
    outcome: Outcome
    chain: tuple[Fingerprint, ...]
    session: _Name = None
    namespace: _Name = None
    tags: dict[str, str] = Field(default_factory=dict)
    tools: tuple[str, ...] = ()
    resumed: bool = False
    can_ask: bool = False
    verdicts: tuple[Verdict, ...] = ()
    steps: tuple[Annotated[Step, Field(discriminator="kind")], ...]

    def attempts(self) -> Iterator[tuple[Turn, ModelStep | ToolStep, Attempt]]:
        """Every attempt of this turn and of its sub-agents."""
        for step in self.steps:
            if isinstance(step, ModelStep | ToolStep):
                for attempt in step.attempts:
                    yield self, step, attempt
                    for run in attempt.runs:
                        yield from run.attempts()


class Line(Turn):
    version: Annotated[int, Field(ge=1, le=VERSION)]
    sample: Annotated[float, Field(gt=0, le=1)] = 1


class NewerFormat(ConfigError):
    pass


def line_of(value: Any) -> Line:
    """Raises `Malformed`, or `NewerFormat`: skipping such lines would give a wrong answer."""
    found = value.get("version") if isinstance(value, dict) else None
    if isinstance(found, int) and found > VERSION:
        raise NewerFormat(
            f"has version {found} of the format, and this guardbus reads version {VERSION}. "
            "Upgrade guardbus."
        )
    return validated(Line, value, version=VERSION)


RECORDING = LineFormat(
    noun="turn",
    writer="Recorder",
    start=r'\{"version":\d+,"run":',
    longest=_LONGEST_LINE,
    read=lambda text: (line_of(parse_line(text)), text),
)
