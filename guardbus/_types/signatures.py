"""Reads the signature of a user's function."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Get a function's signature, even if its annotations name something that is not defined.

    From Python 3.14, an annotation needs no quotes to name a class that is defined later, or that
    is imported only for type checking. `inspect.signature` raises `NameError` for such a function.
    This function returns the annotations as strings instead.

    :param function: Any callable.
    :return: The signature.
    :raises TypeError: If `function` is not callable.
    :raises ValueError: If `function` has no signature, as with some built-ins.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.signature(function)
        except NameError:
            return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)
