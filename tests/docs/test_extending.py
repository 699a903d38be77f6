import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from catebench.core import registry

PAGE_PATH = Path(__file__).parents[2] / "docs" / "extending.md"


def test_python_snippets_run(monkeypatch):
    monkeypatch.setitem(registry._REGISTRY, "learner", dict(registry._REGISTRY["learner"]))
    module = ModuleType("extending_snippets")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for snippet in re.findall(r"```python\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL):
        exec(snippet, vars(module))
    assert registry.resolve("learner", "ridge") is module.RidgeTLearner
    true_effects = 1 + module.X[:, 1]
    for model, experiment in ((module.model, "north"), (module.pooled_model, "north"), (module.offset_model, None)):
        assert np.mean((model.effect(module.X, experiment=experiment) - true_effects) ** 2) < true_effects.var()
