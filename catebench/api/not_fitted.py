"""The error of an unfitted model, in a separate module because importing scikit-learn is slow."""

from sklearn import exceptions

from catebench.core.errors import CatebenchError


class NotFittedError(CatebenchError, exceptions.NotFittedError):
    """A method that needs a fitted model was called before `fit`."""
