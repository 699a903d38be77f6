import re
from pathlib import Path

from catebench.nn.hardware import TrainerConfig

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text()


def test_callback_snippet_records_both_phases():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    assert {phase for phase, _, _ in namespace["history"].rows} == {"mu0 mu1", "tau0 tau1"}


def test_page_lists_every_setting():
    assert all(f"| `{name}` |" in PAGE for name in TrainerConfig().get_params())
