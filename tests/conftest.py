import copy
import gc

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from workbench.core import registry
from workbench.support.process import GC_THRESHOLD

# Each example compiles or runs a program, so there are few, and no time goes to shrinking.
settings.register_profile(
    "workbench",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("workbench")
torch.set_num_threads(1)
gc.set_threshold(GC_THRESHOLD)


@pytest.fixture(autouse=True)
def pristine_registry(monkeypatch):
    """What a test registers ends with the test."""
    copies = {entry.op: copy.copy(entry) for entry in registry.entries()}
    monkeypatch.setattr(registry, "_entries", copies)
    torch.manual_seed(0)


def pytest_collection_modifyitems(items):
    """The notebooks go first, so that no core is left waiting for them at the end."""
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")
