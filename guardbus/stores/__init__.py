"""Where state that outlives a run is kept: sessions, ledgers, grants and vaults."""

from ._open import open_store
from ._protocol import Store

__all__ = ["Store", "open_store"]
