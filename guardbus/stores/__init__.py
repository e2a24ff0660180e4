"""Where state that outlives a run is kept: sessions, ledgers, grants and vaults."""

from ._open import open_store
from ._protocol import Store
from ._views import describe_store, keys_after

__all__ = ["Store", "describe_store", "keys_after", "open_store"]
