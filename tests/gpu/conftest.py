import contextlib
import functools
import os

import pytest
from support.command import PLUGINS, Levin
from support.gpus import Gpus
from support.runner import Runner

REAL_GPUS = int(os.environ.get("LEVIN_REAL_GPUS", "0"))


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
    yield from gpu_environment(levin, REAL_GPUS)


@pytest.fixture
def standin(levin):
    yield from gpu_environment(levin, 0)


@pytest.fixture
def two_gpus(gpus):
    if gpus.count < 2:
        pytest.skip("it needs two GPUs")
    return gpus


@pytest.fixture(scope="module")
def cpu():
    with Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    """Gives a runner for a precision and a quirk of the stand-in. In the end, each must have freed everything."""
    levin = Levin(tmp_path_factory.mktemp("gpu"))
    gpus = Gpus(levin, REAL_GPUS)
    with contextlib.ExitStack() as stack:

        @functools.cache
        def runner(precision="32", quirk=""):
            return stack.enter_context(Runner("cuda", precision=precision, env=levin.env | {"STANDIN_QUIRKS": quirk}))

        yield runner
    gpus.assert_all_freed()
