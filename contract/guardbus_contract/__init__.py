"""The tests that every guardbus adapter must pass.

Subclass `Agent` and `Conversation`, and put `TestContract = suite([Driver(...)])` in a test file.
"""

from guardbus_contract._suite import suite
from guardbus_contract.driver import Agent, Conversation, Driver, Reply
from guardbus_contract.features import EVERYTHING, MODEL_HOOKS
from guardbus_contract.model import NEXT_PART, Entry, Model, play
from guardbus_contract.shapes import PNG, Sample, Shapes

__all__ = [
    "EVERYTHING",
    "MODEL_HOOKS",
    "NEXT_PART",
    "PNG",
    "Agent",
    "Conversation",
    "Driver",
    "Entry",
    "Model",
    "Reply",
    "Sample",
    "Shapes",
    "play",
    "suite",
]
