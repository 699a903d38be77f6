"""The error and warning types of table input."""

from catebench.core.errors import CatebenchError


class AmbiguousFormatError(CatebenchError):
    """Numbers or dates that can be parsed in two ways, with different values."""


class InputWarning(UserWarning):
    """The table was read, but possibly not as intended."""
