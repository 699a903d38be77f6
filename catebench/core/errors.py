"""Errors whose message is written for the user. The command line prints each as one line."""


class CatebenchError(ValueError):
    """Invalid input or an impossible request."""


class IncompatibleConfigError(CatebenchError):
    """A learner, transfer method and data set that cannot be combined. A sweep skips the job."""


class DivergedError(CatebenchError):
    """A fit whose losses or predictions are not finite."""


class NotSerializableError(CatebenchError):
    """A model whose parameters or fitted state cannot be stored as plain data."""
