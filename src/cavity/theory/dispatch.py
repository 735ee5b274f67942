"""Functions with one implementation for each kind of model."""

import functools
import importlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")
_PREDICTIONS = ("limits", "thresholds", "state_evolution")


class ByModel(Generic[Result]):
    """Like `functools.singledispatch`, but no import order can hide an implementation.

    The decorated function is the fallback. The implementation for a model in `cavity.models.NAME`
    is registered by the module NAME in the fallback's folder, such as `cavity.theory.NAME`, which
    is imported when the first such model arrives.
    """

    def __init__(self, fallback: Callable[..., Result]) -> None:
        self._function = functools.singledispatch(fallback)
        self._folder = ".".join(fallback.__module__.split(".")[:2])
        functools.update_wrapper(self, fallback)

    def register(self, kind: type) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
        """A decorator that makes a function the implementation for models of this class."""
        return self._function.register(kind)

    def serves(self, model: Any) -> bool:
        return self._implementation(model) is not self._function.registry[object]

    def __call__(self, model: Any, *arguments: Any, **options: Any) -> Result:
        return self._implementation(model)(model, *arguments, **options)

    def _implementation(self, model: Any) -> Callable[..., Result]:
        for kind in type(model).__mro__:
            _load(kind.__module__, self._folder)
        return self._function.dispatch(type(model))


@functools.cache
def _load(module: str, folder: str) -> None:
    name = module.replace("cavity.models.", "")
    for sibling in (f"{folder}.{part}{name}" for part in ("", "spiked.", "networks.")):
        if name != module and find_spec(sibling) is not None:
            importlib.import_module(sibling)


def unsupported(model: object, job: str) -> ValueError:
    package = importlib.import_module("cavity")
    functions = {name: getattr(package, name) for name in _PREDICTIONS}
    if others := [name for name, function in functions.items() if function.serves(model)]:
        return ValueError(f"{job} is not known for {model}. Use cavity.{' or '.join(others)}.")
    shown = f"an array of shape {model.shape}" if hasattr(model, "shape") else repr(model)
    return ValueError(
        f"{job} is not known for {shown}. Give a model such as "
        "cavity.SpikedWigner(priors.Rademacher(), snr=2)."
    )
