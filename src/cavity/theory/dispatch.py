"""Functions that users can extend to models of their own."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ByModel(Generic[Arguments, Result]):
    """`functools.singledispatch` on `model`, which may also be given by keyword.

    The decorated function serves every class that has not been registered.
    """

    def __init__(self, built_in: Callable[Arguments, Result]) -> None:
        self._function = functools.singledispatch(built_in)
        functools.update_wrapper(self, built_in)

    def register(self, kind: type) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
        """A decorator that makes a function the implementation for models of this class."""
        return self._function.register(kind)

    def is_registered(self, model: object) -> bool:
        return self._function.dispatch(type(model)) is not self._function.registry[object]

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not arguments and "model" in keywords:
            model: Any = keywords.pop("model")
            return self._function(model, **keywords)
        return self._function(*arguments, **keywords)
