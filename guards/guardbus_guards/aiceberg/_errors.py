"""The guard's own failures. Their messages are written here, and never quote a request or reply."""

from guardbus import GuardFailed


class ServiceError(GuardFailed):
    """A check got no verdict."""


class NotSent(ServiceError):
    """The request is known not to have reached the service."""
