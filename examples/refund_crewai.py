"""A refund crew on CrewAI, with a cap for each customer, and redaction.

The model is a class of ours, so this runs offline. For a real one, give the agent its name instead.
"""

import json
import os
import re
import shutil
import tempfile

# CrewAI reads these when it is imported. It then reports to nobody, and keeps nothing.
STORAGE = tempfile.mkdtemp(prefix="crewai-")
os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true")
os.environ.update(CREWAI_TRACING_ENABLED="false", CREWAI_TESTING="true")
os.environ.setdefault("CREWAI_STORAGE_DIR", STORAGE)

from crewai import Agent, BaseLLM, Crew, Task  # noqa: E402
from crewai.tools import tool  # noqa: E402

from guardbus import Bus  # noqa: E402
from guardbus_crewai import guarded  # noqa: E402
from guardbus_guards import PII, SpendCap, ToolAmount  # noqa: E402


@tool
def issue_refund(amount: int) -> str:
    """Refund an amount in dollars."""
    print(f"    issue_refund ran: ${amount} paid")
    return f"I refunded ${amount}. The receipt went to mira@example.org."


class Clerk(BaseLLM):
    def supports_function_calling(self) -> bool:
        return True

    def call(self, messages, **unused):
        last = messages[-1]["content"]
        if messages[-1]["role"] == "tool":
            return "Sorry, that is over your limit." if "spend_cap" in last else last
        arguments = json.dumps({"amount": int(re.findall(r"\d+", last)[0])})
        return [{"id": "1", "function": {"name": "issue_refund", "arguments": arguments}}]


def main() -> None:
    clerk = Agent(
        role="Refund clerk",
        goal="Settle refunds",
        backstory="You work for a shop.",
        llm=Clerk(model="clerk"),
        tools=[issue_refund],
    )
    task = Task(description="{request}", expected_output="One sentence.", agent=clerk)
    cap = SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer")
    crew = guarded(
        Crew(agents=[clerk], tasks=[task]),
        Bus([PII(), cap], store=":memory:"),
        tags=lambda inputs: {"customer": inputs["customer"]},
    )
    for amount in (840, 420, 420):
        request = f"Please refund ${amount}."
        print(f"\nc-17: {request}")
        print(f"crew: {crew.kickoff({'request': request, 'customer': 'c-17'})}")


if __name__ == "__main__":
    try:
        main()
    finally:
        shutil.rmtree(STORAGE)
