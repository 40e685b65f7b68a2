import os

import pytest
from support.command import PLUGINS
from support.gpus import Gpus


@pytest.fixture(autouse=True)
def built_with_cuda():
    if not (PLUGINS / "accelerator_cuda.so").exists():
        pytest.skip("this build has no CUDA")


def gpu_environment(levin, real):
    gpus = Gpus(levin, real)
    yield gpus
    gpus.assert_all_freed()


@pytest.fixture
def gpus(levin):
    """Real GPUs under tests/gpu/run, and otherwise the stand-in."""
    yield from gpu_environment(levin, int(os.environ.get("LEVIN_REAL_GPUS", "0")))


@pytest.fixture
def standin(levin):
    yield from gpu_environment(levin, 0)


@pytest.fixture
def two_gpus(gpus):
    if gpus.count < 2:
        pytest.skip("it needs two GPUs")
    return gpus
