"""The tests that every guardbus adapter must pass. One file of your own runs them:

from guardbus_contract import suite

TestContract = suite([MyDriver(streamed=False), MyDriver(streamed=True)])
"""

from guardbus_contract._suite import suite
from guardbus_contract.driver import NEXT_PART, Agent, Conversation, Driver, Entry, Reply
from guardbus_contract.leaks import holds

__all__ = ["NEXT_PART", "Agent", "Conversation", "Driver", "Entry", "Reply", "holds", "suite"]
