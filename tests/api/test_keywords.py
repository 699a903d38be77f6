import inspect

import pytest

from catebench.api.keywords import reject_unknown_keywords
from catebench.core.errors import CatebenchError


@reject_unknown_keywords
class Model:
    def __init__(self, **options):
        self.options = options

    def fit(self, Y, *, cluster=None):
        return Y, cluster


def test_unknown_keyword_error_lists_parameters():
    with pytest.raises(CatebenchError, match=r"Model\.fit has no parameter W: its parameters are Y, cluster") as error:
        Model().fit(1, W=2)
    assert isinstance(error.value, TypeError)


def test_valid_calls_are_unchanged():
    assert Model(depth=2).options == {"depth": 2}
    assert Model().fit(Y=1, cluster=2) == (1, 2)
    assert list(inspect.signature(Model().fit).parameters) == ["Y", "cluster"]
