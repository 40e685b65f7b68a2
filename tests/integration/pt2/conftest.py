import pytest
from support.ranks import has_plugin


@pytest.fixture(autouse=True)
def plugin_is_built(require):
    require(has_plugin("model_pt2"), "Levin was built without libzip")


@pytest.fixture
def torch(require):
    """PyTorch, imported only by the tests that need it."""
    import importlib.util

    require(importlib.util.find_spec("torch"), "PyTorch is missing; see build-aux/install-peers")
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch
