"""How a type declares what a model file stores for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

StateDict = dict[str, Any]  # arrays, numbers, strings and None, in any nesting of lists and string-keyed dicts


@dataclass(frozen=True)
class StorageSchema:
    """The stored keys of one type, which it declares as its `storage_schema` class attribute.

    Stored keys are literals, so renaming an attribute changes only the right-hand side of a mapping. Changing a key or
    its meaning requires a new `version` and a migration in `catebench.persistence.migrations`.

    Parameters
    ----------
    type : str
        ``"GROUP/NAME"`` in `catebench.core.registry`. Ignored for plugins, which are stored by import path.
    version : int
        The version of this type's keys and their meaning.
    params : tuple of str
        The constructor parameters. Objects among them are stored without fitted state.
    state : mapping
        The attribute behind each key that holds plain data.
    children : mapping
        The attribute behind each key that holds fitted objects with schemas of their own.

    Notes
    -----
    On loading, an attribute of `state` or `children` is passed to the constructor if it has a parameter of that name,
    and is assigned otherwise. A property with a setter can convert between the stored and the in-memory form.
    """

    type: str
    version: int
    params: tuple[str, ...] = ()
    state: Mapping[str, str] = field(default_factory=dict)
    children: Mapping[str, str] = field(default_factory=dict)
