"""A one-line error for an unknown keyword argument of a public method."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from catebench.core.errors import CatebenchError

Class = TypeVar("Class", bound=type)


class UnknownKeywordError(CatebenchError, TypeError):
    """A keyword argument that the method does not have. Python's convention requires a `TypeError`."""


def reject_unknown_keywords(cls: Class) -> Class:
    """Decorate `cls` so that its constructor and public methods list their parameters when given an unknown one."""
    for name, member in list(vars(cls).items()):
        is_public = name == "__init__" or not name.startswith("_")
        if is_public and inspect.isfunction(member) and not inspect.getfullargspec(member).varkw:
            setattr(cls, name, _wrap_method(member))
    return cls


def _wrap_method(method: Callable) -> Callable:
    parameter_names = list(inspect.signature(method).parameters)[1:]

    @wraps(method)
    def call_method(*args: Any, **kwargs: Any) -> Any:
        if unknown_names := [name for name in kwargs if name not in parameter_names]:
            raise UnknownKeywordError(
                f"{method.__qualname__.removesuffix('.__init__')} has no parameter {', '.join(unknown_names)}: "
                f"its parameters are {', '.join(parameter_names) or 'none'}"
            )
        return method(*args, **kwargs)

    return call_method
