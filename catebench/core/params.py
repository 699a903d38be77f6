"""scikit-learn's parameter convention, without the cost of importing scikit-learn."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError

T = TypeVar("T")


def _inspect_param_names(cls: type) -> tuple[str, ...]:
    parameters = inspect.signature(cls).parameters.values()
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return tuple(parameter.name for parameter in parameters if parameter.kind not in variadic_kinds)


# The names of a class's explicit constructor parameters.
get_param_names: Callable[[type], tuple[str, ...]] = cache(_inspect_param_names)


class Parameterized:
    """An object whose constructor only stores each parameter in the attribute of the same name.

    Attributes
    ----------
    parameter_constraints : mapping
        A constraint per parameter name, in the syntax of `catebench.core.constraints`.
    """

    parameter_constraints: ClassVar[Mapping[str, str]] = {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters by name. `deep` exists for scikit-learn, and has no effect."""
        return {name: getattr(self, name) for name in get_param_names(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters, and return `self`."""
        names = get_param_names(type(self))
        for name, value in params.items():
            if name not in names:
                raise CatebenchError(f"{type(self).__name__} has no setting {name!r}: choose from {', '.join(names)}")
            setattr(self, name, value)
        return self

    def validate_params(self, prefix: str = "") -> None:
        """Raise `CatebenchError` if a parameter violates its constraint. `prefix` precedes its name in the message."""
        validate_constraints(self.get_params(), self.parameter_constraints, prefix)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({arguments})"


def clone(instance: T, **params: Any) -> T:
    """Create an unfitted copy of `instance`.

    Parameters
    ----------
    instance : Parameterized
        The object to copy. Parameters that are `Parameterized` are cloned too.
    **params
        Parameters to replace.
    """
    if not isinstance(instance, Parameterized):
        return copy(instance)
    current = {
        name: clone(value) if isinstance(value, Parameterized) else value
        for name, value in instance.get_params(deep=False).items()
    }
    return type(instance)(**current | params)
