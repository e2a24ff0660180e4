"""The built-in traffic: the support desk of a made-up shop.

Each round has the same shape and fresh numbers, so that a guard's cache gains only what it would
gain in production: on the history of a conversation.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from random import Random

from ._traffic import Conversation, Earlier, Exchange, ToolUse, Traffic

#: Raise its number with any change below, since older baselines then no longer compare.
SHOP = "built-in 1"

_INSTRUCTIONS = (
    "You are the support assistant of a furniture shop. Answer briefly, in the customer's "
    "language. Look an order up before you say anything about it, and quote the help centre "
    "rather than guess. If you cannot help, offer to pass the conversation to a colleague."
)

_HELP_CENTRE = (
    "Article {n}: an item can be returned within 30 days of delivery, in any sturdy box.",
    "Flat packs over 25 kg ship with a two-person crew, who call ahead (route {n}).",
    "Oil the oak once a year with a lint-free cloth, and let it dry overnight; see sheet {n}.",
    "The frame has a five-year warranty. Covers and cushions have two years, under plan {n}.",
    "If a part is missing, find its code on page 2 of the leaflet (such as K-{n}) and tell us.",
    "Refunds go back to the original means of payment, and take 3 to 5 working days (rule {n}).",
    "Collection points open from 08:30 to 18:00, and hold parcel {n} for a week.",
)


def shop_traffic(named_tools: Sequence[str]) -> Traffic:
    """The shop's conversations, and one more for each of `named_tools`."""

    def of_round(number: int) -> list[Conversation]:
        random = Random(number)
        scenes = [scene(random) for scene in (_small_talk, _late_order, _research, _long_thread)]
        scenes += [_errand(random, tool) for tool in named_tools]
        return [
            [each.model_copy(update={"instructions": _INSTRUCTIONS}) for each in scene]
            for scene in scenes
        ]

    return Traffic(SHOP, of_round)


def _number(random: Random) -> int:
    return random.randrange(10_000, 100_000)


def _prose(random: Random, sentences: int) -> str:
    return " ".join(
        _HELP_CENTRE[index % len(_HELP_CENTRE)].format(n=_number(random))
        for index in range(sentences)
    )


def _small_talk(random: Random) -> Conversation:
    item = _number(random)
    return [
        Exchange(
            input=f"Hi, does shelf {item} come in walnut?",
            output=f"It does. Shelf {item} comes in walnut, oak and white, 80 or 120 cm wide.",
        ),
        Exchange(
            input=f"And how do I look after {item}? Can I send it back if it doesn't fit?",
            output=_prose(random, 5),
            stream=True,
        ),
        Exchange(
            input=f"Größe für Regal {item}? Et la livraison à Genève ? 配送は何日かかりますか。",
            output=f"Regal {item} ist 80 cm breit. La livraison coûte 49 €. 配送は約5日です。",
        ),
    ]


def _late_order(random: Random) -> Conversation:
    order, address = _number(random), f"customer{_number(random)}@example.org"
    found = {
        "order": order,
        "placed_at": "2025-03-04T09:12:44Z",
        "contact": {"email": address, "phone": "+1 202-555-0143"},
        "lines": [{"sku": f"K-{_number(random)}", "count": 2, "price": 64.5} for _ in range(8)],
    }
    letter = {"to": [address], "subject": f"Order {order}", "body": _prose(random, 3)}
    return [
        Exchange(
            input=f"Order {order} is a week late. I ordered as {address}. Where is it?",
            tools=(
                ToolUse(name="get_order", args={"order_id": order}, result=json.dumps(found)),
                ToolUse(name="track_parcel", args={"order_id": order}, error="No such parcel."),
            ),
            output=f"Sorry about that. Order {order} is packed, but the carrier has not had it.",
        ),
        Exchange(
            input=f"Please confirm that about {order} by mail, or ring me on +1 202-555-0143.",
            tools=(ToolUse(name="send_email", args=letter, result="queued"),),
            output=f"I have written to {address}. Is there anything else?",
            stream=True,
        ),
    ]


def _research(random: Random) -> Conversation:
    item = _number(random)
    query = {"query": f"warranty and returns for sofa {item}", "limit": 20}
    return [
        Exchange(
            input=f"What do your terms say about the warranty on sofa {item}?",
            tools=(ToolUse(name="search_help", args=query, result=_prose(random, 200)),),
            output=_prose(random, 20),
            stream=True,
        ),
        Exchange(
            input=f"Your leaflet says this. Is it still right?\n\n{_prose(random, 25)}",
            output=f"Yes, all of that still holds for sofa {item}.",
        ),
    ]


def _long_thread(random: Random) -> Conversation:
    history = tuple(
        Earlier(role=role, text=_prose(random, sentences))
        for _ in range(20)
        for role, sentences in (("user", 1), ("assistant", 4))
    )
    case = _number(random)
    return [
        Exchange(input=f"Can you sum up case {case}?", output=_prose(random, 6), history=history),
        Exchange(input=f"Thanks, you can close {case}.", output=f"Case {case} is closed."),
    ]


def _errand(random: Random, tool: str) -> Conversation:
    order = _number(random)
    result = json.dumps({"status": "ok", "reference": f"R-{_number(random)}"})
    return [
        Exchange(
            input=f"Please go ahead with order {order}.",
            tools=(ToolUse(name=tool, args={"order_id": order}, result=result),),
            output=f"That is done for order {order}.",
        )
    ]
