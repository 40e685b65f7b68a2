import pytest
from support.ranks import has_plugin


@pytest.fixture(autouse=True)
def plugin_is_built(require):
    require(has_plugin("model_pt2"), "Levin was built without libzip")
