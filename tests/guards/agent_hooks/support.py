import json

from agent_hooks import (
    ALLOW,
    ApprovalOutcome,
    ApprovalResolution,
    Decision,
    Transform,
    Verdict,
)

SECRET = "swordfish"


class At:
    """Answers at one point, with a verdict or a function of the context, and notes all it sees."""

    def __init__(self, point=None, answer=ALLOW):
        self.point, self.answer, self.contexts = point, answer, []

    def intercept(self, context):
        self.contexts.append(context)
        if context["interception_point"] != self.point:
            return ALLOW
        return self.answer(context) if callable(self.answer) else self.answer

    def saw(self, point):
        return [context for context in self.contexts if context["interception_point"] == point]


class RefundLimit:
    def intercept(self, context):
        if context["interception_point"] == "pre_tool_call" and context["target"]["amount"] > 500:
            return Verdict.escalate(reason="refund_over_limit", message="A manager must agree.")
        return ALLOW


class Resolver:
    def __init__(self, approves):
        self.approves, self.requests = approves, []

    async def resolve(self, request):
        self.requests.append(request)
        if self.approves:
            return ApprovalResolution(ApprovalOutcome.APPROVE, request.context_identity, ALLOW)
        refusal = Verdict.deny(reason="refused")
        return ApprovalResolution(ApprovalOutcome.REJECT, request.context_identity, refusal)


def transform(path, value):
    return Verdict(Decision.TRANSFORM, reason="changed", transform=Transform(path, value))


def redact(context):
    target = json.dumps(context["target"])
    if SECRET not in target:
        return ALLOW
    return transform("$target", json.loads(target.replace(SECRET, "[gone]")))


def deny_secret(context):
    found = SECRET in json.dumps(context["target"])
    return Verdict.deny(reason="secret", message="Not that.") if found else ALLOW


def points(records):
    return [record.interception_point.value for record in records]


def refund_desk():
    """A tool, and the amounts that it has paid."""
    paid = []

    async def issue_refund(amount: int):
        paid.append(amount)
        return "refunded"

    return issue_refund, paid
