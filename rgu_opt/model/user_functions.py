"""What can be told about a function of the user's."""

from inspect import signature
from typing import Any


def is_function(given: Any) -> bool:
    """An Enum and a scipy distribution can be called too."""
    return callable(given) and not any(hasattr(given, name) for name in ("__members__", "cdf"))


def takes_period(given: Any) -> bool:
    try:
        return is_function(given) and "period" in signature(given).parameters
    except (TypeError, ValueError):  # a built-in may have no signature
        return False
