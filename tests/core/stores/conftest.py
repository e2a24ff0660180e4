from .fixtures import durable, pooled, postgres, store

__all__ = ["durable", "pooled", "postgres", "store"]
