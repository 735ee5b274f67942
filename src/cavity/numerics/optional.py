"""Recognising the objects of libraries that may not be installed."""

import sys


def is_instance(x: object, module: str, name: str) -> bool:
    """`isinstance` without the import: an instance exists only once its library is loaded."""
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ()))
