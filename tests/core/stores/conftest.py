from .fixtures import durable, postgres, store

__all__ = ["durable", "postgres", "store"]
